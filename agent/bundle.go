package agent

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/config"
)

// Bundle returns a tar.gz for a bug report, with the diagnosis, the status, the settings and the logs. It holds no secret.
// version is that of the program that makes the bundle.
func (d *Diagnosis) Bundle(s *config.Settings, version string) ([]byte, error) {
	// On a broken host the status or the settings may be unreadable. The report is still useful without them.
	status, _ := ReadStatus(s.Root)
	view, _ := s.View()
	report, err := json.MarshalIndent(struct {
		Version string `json:"version"`
		*Diagnosis
		Status *Status     `json:"status"`
		Config config.View `json:"config"`
	}{version, d, status, view}, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{"report.json": report}
	for name, text := range d.Logs {
		files["logs/"+name+".log"] = []byte(text)
	}

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: "nodegate/" + name, Mode: 0o600, Size: int64(len(files[name])), ModTime: time.Now()}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err = errors.Join(w.Close(), zipped.Close())
	return archive.Bytes(), err
}
