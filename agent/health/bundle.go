//go:build linux

package health

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight"
)

// bundleReport is the bundle's report.json. Its fields are listed one by one, so that a field which is added to the
// diagnosis stays out of the bundle until someone has seen to it that it is safe.
type bundleReport struct {
	Version    string             `json:"version"`
	Findings   []Finding          `json:"findings"`
	Warnings   []Finding          `json:"warnings"`
	NotChecked []string           `json:"notChecked"`
	Status     *status.Status     `json:"status"`
	Config     config.View        `json:"config"`
	Health     *Report            `json:"health"`
	Checks     []preflight.Result `json:"checks"`
}

// Bundle returns a tar.gz for a public bug report, with the diagnosis, the checks, the status, the settings, the logs and a
// description of the host. Of each text it has only what is known to be safe.
// version is that of the program that makes the bundle.
func (d *Diagnosis) Bundle(s *config.Settings, version string) ([]byte, error) {
	// On a broken host the status or the settings may be unreadable. The report is still useful without them.
	saved, _ := status.Read(s.Root)
	view, _ := s.View()
	names := []string{view.NodeName, hostOf(view.Server)}
	if saved != nil {
		names = append(names, saved.NodeName, saved.ClusterName, saved.Machine, hostOf(saved.Server))
	}
	safe := newFilter(names...)

	report := bundleReport{Version: version, Status: saved, Config: withoutValues(view)}
	report.fill(d, safe)
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{"report.json": []byte(secret.Hide(string(encoded), s.Secrets()...))}
	for name, text := range safe.System(context.Background(), s.Root) {
		files["host/"+name+".txt"] = []byte(secret.Redact(text, s.Secrets()...))
	}
	for name, text := range d.logs {
		files["logs/"+name+".log"] = []byte(safe.Log(text))
	}
	return pack(files)
}

func hostOf(server string) string {
	if u, err := url.Parse(server); err == nil {
		return u.Hostname()
	}
	return ""
}

// withoutValues leaves only the names of the variables and of Docker's options, since a site may pass anything in them.
func withoutValues(view config.View) config.View {
	for name := range view.Env {
		if !strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			view.Env[name] = secret.Mask
		}
	}
	for i, option := range view.DockerOptions {
		view.DockerOptions[i], _, _ = strings.Cut(option, "=")
	}
	return view
}

// fill copies a diagnosis into the report, and filters every message. Any of them may quote a log, a plan or a site's check.
func (r *bundleReport) fill(d *Diagnosis, f filter) {
	finding := func(x Finding) Finding {
		return Finding{
			ID: x.ID, Cause: f.Message(x.Cause), Evidence: f.Message(x.Evidence), NextStep: f.Message(x.NextStep),
			Consequences: mapped(x.Consequences, f.Message),
		}
	}
	result := func(x preflight.Result) preflight.Result {
		return preflight.Result{ID: x.ID, Status: x.Status, Observed: f.Message(x.Observed), Remedy: f.Message(x.Remedy)}
	}
	r.Findings, r.Warnings = mapped(d.Findings, finding), mapped(d.Warnings, finding)
	r.NotChecked, r.Checks = mapped(d.NotChecked, f.Message), mapped(d.checks, result)
	if h := d.health; h != nil {
		r.Health = &Report{Healthy: h.Healthy, NodeName: h.NodeName, Time: h.Time}
		r.Health.Checks = mapped(h.Checks, func(c Check) Check { return Check{Result: result(c.Result), Reason: c.Reason, Because: c.Because} })
	}
	if s := r.Status; s != nil {
		messages := []*string{&s.WaitingFor, &s.LastError, &s.Remedy}
		if o := s.Outcome; o != nil {
			messages = append(messages, &o.Registered.Detail, &o.AgentRunning.Detail, &o.KubeletHealthy.Detail, &o.NodeExists.Detail, &o.NodeReady.Detail)
		}
		for _, message := range messages {
			*message = f.Message(*message)
		}
	}
}

// mapped returns the result of change for each item. The list is never nil, so that JSON shows [].
func mapped[T any](items []T, change func(T) T) []T {
	changed := make([]T, len(items))
	for i, item := range items {
		changed[i] = change(item)
	}
	return changed
}

func pack(files map[string][]byte) ([]byte, error) {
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
	err := errors.Join(w.Close(), zipped.Close())
	return archive.Bytes(), err
}
