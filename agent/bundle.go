package agent

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/internal/doctor"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight"
)

// Bundle returns a tar.gz for a bug report, with the diagnosis, the checks, the status, the settings, the logs and a
// description of the host. It holds no secret.
// version is that of the program that makes the bundle.
func (d *Diagnosis) Bundle(s *config.Settings, version string) ([]byte, error) {
	// On a broken host the status or the settings may be unreadable. The report is still useful without them.
	status, _ := ReadStatus(s.Root)
	view, _ := s.View()
	report, err := json.MarshalIndent(struct {
		Version string `json:"version"`
		*Diagnosis
		Status *Status            `json:"status"`
		Config config.View        `json:"config"`
		Health *HealthReport      `json:"health"`
		Checks []preflight.Result `json:"checks"`
	}{version, d, status, view, d.health, d.checks}, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{"report.json": []byte(secret.Redact(string(report), s.Secrets()...))}
	if d.redact != nil {
		for name, text := range doctor.System(context.Background(), s.Root) {
			files["host/"+name+".txt"] = []byte(d.redact(text))
		}
	}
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
