package fleet

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/kit"

	coordination "k8s.io/api/coordination/v1"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/secret"
)

const (
	rulesFile = "../../packaging/prometheus/nodegate.rules.yaml"
	awkward   = "web\"} 1\nforged 1\x1b[2J\xff\\"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(kit.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool %v: %v\n%s\n%s", args, err, out, input)
	}
}

func TestTextfilesAndAlertRules(t *testing.T) {
	dir := t.TempDir()
	r := Report{
		NodeName: awkward, State: Failed, Phase: "check", Reason: "disk-full", ExitCode: 3, PhaseSeconds: map[string]float64{"check": 1.5},
		Checks: map[string]int{"pass": 20, "fail": 1}, FailedChecks: []string{"clock"},
	}
	kit.Must(t, Textfiles(dir).Send(t.Context(), r.redacted(nil)))
	r.Health = &Health{Checks: []HealthCheck{{ID: "kubelet", Status: "fail", Reason: "unexpected"}}}
	kit.Must(t, Textfiles(dir).Send(t.Context(), r.redacted(nil)))

	var metrics string
	files, err := os.ReadDir(dir)
	kit.Must(t, err)
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(dir, file.Name()))
		kit.Must(t, err)
		metrics += string(content)
		if info, _ := file.Info(); filepath.Ext(file.Name()) != ".prom" || info.Mode().Perm() != 0o644 {
			t.Errorf("want only .prom files that node-exporter's user can read, got %v", file)
		}
	}
	kit.Contains(t, metrics, `nodegate_state{state="failed"} 1`, `nodegate_state{state="joined"} 0`, `nodegate_phase{phase="check"} 1`,
		`nodegate_reason{reason="disk-full"} 1`, `nodegate_checks{status="pass"} 20`, `nodegate_check_failed{check="clock"} 1`,
		`nodegate_phase_duration_seconds{phase="check"} 1.5`, "nodegate_healthy 0", `check="kubelet",reason="unexpected",status="fail"} 1`)
	if strings.Contains(metrics, "\nforged") {
		t.Errorf("a node's name became a metric:\n%s", metrics)
	}
	// Both files are checked as one, as node-exporter serves them, so a metric that is in both would be refused.
	promtool(t, metrics, "check", "metrics")

	rules, err := os.ReadFile(rulesFile)
	kit.Must(t, err)
	for _, name := range regexp.MustCompile(`nodegate_\w+`).FindAllString(string(rules), -1) {
		kit.Contains(t, metrics, "# TYPE "+name+" gauge")
	}
	promtool(t, "", "check", "rules", rulesFile)
	promtool(t, "", "test", "rules", "testdata/alerts.yaml")
}

func TestWebhook(t *testing.T) {
	var got Report
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/moved-key":
			http.Redirect(w, r, "/hook", http.StatusTemporaryRedirect)
		case r.Header.Get("Authorization") != "Bearer token" || json.NewDecoder(r.Body).Decode(&got) != nil:
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	hook := webhook{URL: secret.Value(server.URL + "/moved-key"), Token: "token", Transport: server.Client().Transport}
	err := hook.Send(t.Context(), Report{NodeName: "web"})
	if text := fmt.Sprint(err); !strings.Contains(text, "307") || strings.Contains(text, "moved-key") || got.NodeName != "" {
		t.Fatalf("want a redirect to fail without showing the path, got %v", err)
	}
	hook.URL = secret.Value(server.URL + "/hook")
	kit.Must(t, hook.Send(t.Context(), Report{NodeName: "web"}))
	if got.NodeName != "web" {
		t.Errorf("the webhook got %+v", got)
	}
}

func TestReportsHoldNoSecretAndStaySmall(t *testing.T) {
	const password = "a-long-registry-password"
	r := Report{NodeName: "web-" + password, Message: "denied: " + password + strings.Repeat(" word", 9000), Remedy: "Use " + password}
	content, err := json.Marshal(r.redacted([]secret.Value{password}))
	kit.Must(t, err)
	if strings.Contains(string(content), password) || len(content) > 1000 {
		t.Errorf("got %d bytes: %s", len(content), content)
	}
}

func TestAStoredReportIsNotTrusted(t *testing.T) {
	written := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	stored := func(content string) Stored {
		return decode(&coordination.Lease{ObjectMeta: meta.ObjectMeta{
			Name: namePrefix + "a", Annotations: map[string]string{reportKey: content},
			ManagedFields: []meta.ManagedFieldsEntry{{Time: &meta.Time{Time: written}}},
		}})
	}
	content, err := json.Marshal(Report{Format: Format, Host: "b", State: Joined, NodeName: awkward, Time: written.AddDate(9, 0, 0)})
	kit.Must(t, err)
	if got := stored(string(content)); got.Unreadable || got.Host != "a" || !got.Written.Equal(written) || strings.ContainsAny(got.NodeName, "\n\x1b") {
		t.Errorf("want the Lease's name, the server's time and plain text, got %+v", got)
	}
	for _, content := range []string{"", "[", `{"format": 2, "state": "joined"}`, `{"format": 1, "state": "fine"}`} {
		if got := stored(content); !got.Unreadable || got.State != "" || got.Host != "a" {
			t.Errorf("want %q to be unreadable, got %+v", content, got)
		}
	}
}
