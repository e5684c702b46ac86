package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

type rehearsal struct {
	NodeName, Hostname string
	Reported           bool
}

func (h host) rehearse(code int, c *sim.Cluster, args ...string) rehearsal {
	h.t.Helper()
	args = append([]string{"check", "--report", "-o", "json", "--command", commandOf(c), "--roles", "worker"}, args...)
	return decode[rehearsal](h.t, h.expect(code, h.Start(args...).Wait(), c))
}

// wantFleet requires the exit code of fleet, and its rows.
func (h host) wantFleet(code int, want ...string) {
	h.t.Helper()
	if got := decode[fleetTable](h.t, h.run(code, "fleet", "-o", "json")).rows(); !slices.Equal(got, want) {
		h.t.Fatalf("fleet shows %q, not %q", got, want)
	}
}

// joinReports returns what a release that knows no rehearsals reads from the store.
func (s slots) joinReports() (reports []string) {
	list, err := s.store.List(s.t.Context(), meta.ListOptions{LabelSelector: "nodegate.io/report"})
	kit.Must(s.t, err)
	for _, l := range list.Items {
		if strings.HasPrefix(l.Name, "nodegate-report-") {
			reports = append(reports, l.Annotations["nodegate.io/report"])
		}
	}
	return reports
}

func TestRehearsal(t *testing.T) {
	t.Parallel()
	store, cluster := initSlots(t, kube.Start(t), 3), newServer(t, sim.Options{Dialect: sim.V211}).NewDistribution("prod", rke2Version)
	reporting := func(name string) host { return newHost(t, name).with(store.env()...) }
	a, b, old, laptop := reporting("a"), reporting("b"), reporting("old"), reporting("laptop")
	const release = "proc/sys/kernel/osrelease"
	goodKernel := old.read(release)
	kit.Write(t, old.path(release), "2.6.32")

	t.Log("A rehearsal changes nothing, and shows in the fleet.")
	a.unchanged(func() {
		if got := a.rehearse(0, cluster); got.NodeName != "a" || got.Hostname == "" || !got.Reported {
			t.Errorf("check said %+v", got)
		}
	})
	b.rehearse(0, cluster)
	old.rehearse(3, cluster)
	kit.Contains(t, laptop.run(3, "fleet").Stdout, "2 would join, 1 kernel")
	if len(cluster.Machines()) > 0 || len(store.joinReports()) > 0 {
		t.Fatalf("a rehearsal has left %d Machines, and these for an older fleet: %q", len(cluster.Machines()), store.joinReports())
	}

	t.Log("It neither counts as a join, nor ends a wait as a failed one.")
	laptop.wantReason(6, "fleet-joining", "fleet", "--wait", "1", "--timeout", "5s")
	laptop.wantReason(3, "fleet-empty", "fleet", "--name", "a")

	t.Log("A join takes its place, and no later rehearsal takes the join's.")
	a.join(0, cluster)
	old.joinFails(3, "kernel", cluster, "--roles", "worker")
	laptop.wantFleet(3, "a joined", "b would-join", "old failed kernel")
	joins := store.joinReports()
	// The store notes the time of a write in whole seconds.
	time.Sleep(time.Second)
	a.rehearse(3, cluster, "--command", strings.Replace(commandOf(cluster), cluster.Token, cluster.Token[1:]+"b", 1))
	kit.Write(t, old.path(release), goodKernel)
	old.rehearse(0, cluster)
	if now := store.joinReports(); !slices.Equal(now, joins) {
		t.Errorf("rehearsals changed %q to %q", joins, now)
	}
	laptop.wantFleet(0, "a joined", "b would-join", "old would-join")
}

func TestARehearsalFailsUnlessEveryPlaceHasIt(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	h.wantReason(2, "report-nowhere", "check", "--report")
	var last atomic.Pointer[[]byte]
	var down atomic.Bool
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			last.Store(&body)
		}
	}))
	t.Cleanup(hook.Close)
	sent := func() (report struct{ Host, State string }) {
		kit.Must(t, json.Unmarshal(*last.Load(), &report))
		return report
	}
	kit.Must(t, os.Mkdir(h.path("metrics"), 0o755))
	h.with("NODEGATE_REPORT_WEBHOOK="+hook.URL, "NODEGATE_REPORT_TEXTFILE_DIR="+h.path("metrics"))
	h.join(0, cluster)
	joined, metrics := sent(), h.read("metrics/nodegate.prom")

	h.rehearse(0, cluster, "--roles", allRoles)
	if got := sent(); got.State != "would-join" || got.Host == joined.Host || h.read("metrics/nodegate.prom") != metrics {
		t.Errorf("the rehearsal %+v has replaced the join %+v", got, joined)
	}
	kit.Contains(t, h.read("metrics/nodegate-rehearsal.prom"), `nodegate_would_join{node_name="node",reason=""} 1`)

	down.Store(true)
	if h.rehearse(6, cluster, "--roles", allRoles).Reported {
		t.Error("check says that it has reported")
	}
}

func TestAnsibleRunsTheChecksAlone(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	dir, metrics := t.TempDir(), t.TempDir()
	roles, err := filepath.Abs("../packaging/ansible/roles")
	kit.Must(t, err)
	// The play runs on this machine, where nodegate is a script that aims the real one at the host's folder.
	kit.Must(t, os.WriteFile(dir+"/nodegate", fmt.Appendf(nil, "#!/bin/sh\nexec %s --root %s \"$@\"\n", binary, h.Root), 0o755))
	kit.Write(t, dir+"/play.yml", fmt.Sprintf(`[{hosts: localhost, gather_facts: false, roles: [{role: nodegate, nodegate_state: checked,
  nodegate_command: %q, nodegate_roles: [worker], nodegate_config: {report: {textfileDir: %q}}}]}]`, commandOf(cluster), metrics))
	play := func() (out string, err error) {
		cmd := exec.CommandContext(t.Context(), kit.Program(t, "ansible-playbook"), "--diff", "-vvv", dir+"/play.yml")
		cmd.Env = append(h.Environ(), "PATH="+dir+":"+os.Getenv("PATH"), "HOME="+dir, "TMPDIR="+dir, "ANSIBLE_REMOTE_TMP="+dir+"/remote",
			"ANSIBLE_ROLES_PATH="+roles, "ANSIBLE_PIPELINING=true", "LC_ALL=C.UTF-8")
		h.unchanged(func() {
			text, failure := cmd.CombinedOutput()
			out, err = string(text), failure
		})
		if left, _ := filepath.Glob(dir + "/nodegate.*"); len(left) > 0 || strings.Contains(out, cluster.Token) || len(cluster.Machines()) > 0 {
			t.Fatalf("the play has left %q or a Machine, or has shown the token:\n%s", left, out)
		}
		return out, err
	}
	if out, err := play(); err != nil || !strings.Contains(out, "changed=0") {
		t.Fatalf("%v:\n%s", err, out)
	}
	kit.Write(t, h.path("proc/sys/kernel/osrelease"), "2.6.32")
	out, _ := play()
	kit.Contains(t, out, "failed=1", `"reason": "kernel"`)
	reported, err := os.ReadFile(metrics + "/nodegate-rehearsal.prom")
	kit.Must(t, err)
	kit.Contains(t, string(reported), `reason="kernel"} 0`)
}
