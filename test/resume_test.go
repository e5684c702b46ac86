package test

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// Each case kills the join while it waits for the answer to one request, which the other side then carries out.
func TestKilledJoinResumes(t *testing.T) {
	t.Parallel()
	type point struct {
		name string
		at   func(*http.Request) bool
	}
	points := []point{
		{"creating the agent", func(r *http.Request) bool { return r.URL.Path == "/containers/create" }},
		{"starting the agent", func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/start") }},
		{"creating the record", isCreate},
		{"storing the info", func(r *http.Request) bool {
			return r.URL.Path == "/v3/connect/config" && sim.ParamsOf(r).DockerInfo != nil
		}},
		{"handing over", func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/logs") }},
	}
	for n := range int32(4) {
		var seen atomic.Int32
		points = append(points, point{fmt.Sprint("removing container ", n+1), func(r *http.Request) bool {
			return r.Method == http.MethodDelete && seen.Add(1) == n+1
		}})
	}
	for _, p := range points {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			h, server, old := joinedHost(t, sim.Options{Backoff: 500 * time.Millisecond})
			h.settle(old)
			old.Delete()
			cluster := server.NewCluster()

			reached, killed := make(chan struct{}), make(chan struct{})
			var once sync.Once
			hold := func(r *http.Request) bool {
				if p.at(r) {
					once.Do(func() { close(reached) })
					<-killed
				}
				return false
			}
			h.Docker.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { return hold(r) })
			server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool { return hold(r) })
			first := h.startJoin(cluster, "--node-name", "n-{random}")
			select {
			case <-reached:
			case <-time.After(2 * time.Minute):
				t.Fatalf("never got there: %s", first.Stop(syscall.SIGKILL))
			}
			first.Stop(syscall.SIGKILL)
			close(killed)

			result := decode[report](t, h.join(0, cluster, "--node-name", "n-{random}"))
			h.healthyIn(cluster)
			if _, ok := cluster.Records()[result.NodeName]; !ok || len(cluster.Records()) != 1 || len(h.containers()) != 4 {
				t.Fatalf("records %v, containers %v", cluster.Records(), h.containers())
			}
			kept, _ := filepath.Glob(h.path(stateDir + "/quarantine/*/files/var/lib/etcd/member/snap/db"))
			if len(kept) != 1 {
				t.Fatalf("quarantined databases: %v", kept)
			}
		})
	}
}

func TestResumeAfterTheClusterTookOverDisturbsNothing(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	cluster.Pause(true)
	p := h.startJoin(cluster)
	h.awaitPhase("wait")
	p.Stop(syscall.SIGKILL)
	cluster.Pause(false)
	h.settle(cluster)
	// A new token would call for a new agent, and a starting agent restarts the kubelet.
	cluster.RotateToken()
	h.memberFails(4, "member-differs", cluster, "--force", "--node-name", "other")
	h.unchanged(func() { wantState(t, h.join(0, cluster, "--force"), "joining") }, stateDir)
}

// The host has a kubelet that it does not know of yet, and only the server can say that it is this cluster's.
func TestResumeOutlastsAnUnansweredLookup(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{Backoff: 500 * time.Millisecond})
	cluster := server.NewCluster()
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		node := sim.ParamsOf(r)
		return r.URL.Path == "/v3/connect/config" && node != nil && node.DockerInfo != nil && answer(w, http.StatusBadGateway, "")
	})
	p := h.startJoin(cluster)
	h.healthyIn(cluster)
	p.Stop(syscall.SIGKILL)
	server.Intercept(nil)
	h.settle(cluster)

	var failed atomic.Bool
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		node := sim.ParamsOf(r)
		return node != nil && node.DockerInfo == nil && node.RequestedHostname == "node" && !failed.Swap(true) && answer(w, http.StatusBadGateway, "")
	})
	h.unchanged(func() { wantState(t, h.join(0, cluster), "joining") }, stateDir)
}

func TestStopStatusAndWait(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	if got := h.status(); got.Phase != "none" {
		t.Fatalf("before any run: %+v", got)
	}
	kit.Contains(t, h.fails(6, "timed-out", "wait", "--timeout", "200ms").Stderr, "a join to start")

	waiter := h.Start("wait")
	cluster.Pause(true)
	p := h.startJoin(cluster)
	kit.Eventually(t, "the wait for provisioning", func() bool {
		s := h.status()
		return s.Phase == "wait" && s.Running && strings.Contains(s.WaitingFor, "provision")
	})
	// A second join waits for the first, and a command that destroys something does not.
	h.joinFails(6, "another-run", cluster, "--timeout", "1s")
	h.fails(4, "another-run", "clean", "--force", "--yes")

	if r := p.Stop(syscall.SIGTERM); r.Signal != syscall.SIGTERM {
		t.Fatalf("want death by SIGTERM, which systemd counts as clean: %s", r)
	}
	if s := h.status(); s.Running || !strings.Contains(s.LastError, "stopped while waiting") || !cluster.HasTunnel("node") {
		t.Fatalf("after the stop: %+v, tunnel %t", s, cluster.HasTunnel("node"))
	}

	cluster.Pause(false)
	wantState(t, h.join(0, cluster), "joining")
	h.expect(0, waiter.Wait())
	s := h.status()
	if _, timed := s.PhaseSeconds["register"]; s.Phase != "joined" || s.HostState != "member" || s.LastError != "" || !timed {
		t.Fatalf("after the join: %+v", s)
	}
}

func TestUnreadableStateIsRefused(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	for content, reason := range map[string]string{`{"format": 1, "id": "01`: "state-damaged", "": "state-damaged", `{"format": 99, "id": 7}`: "state-too-new"} {
		kit.Write(t, h.path(stateDir+"/state.json"), content)
		h.unchanged(func() { h.joinFails(4, reason, cluster) })
	}
}

// The fixtures are what format 1 looked like when it was released. They must never be edited.
func TestFormat1StillOpens(t *testing.T) {
	t.Parallel()
	h := newHost(t, "node")
	kit.Must(t, os.Remove(h.path("etc/machine-id")))
	kit.Must(t, os.CopyFS(h.Root, os.DirFS("testdata/format1")))
	if s := h.status(); s.Phase != "joined" || s.NodeName != "db-3" {
		t.Fatalf("%+v", s)
	}
	// The saved host's server is down, and its kubelet is not here.
	h.Env = append(h.Env, "NODEGATE_NODE_NAME=db-3", "NODEGATE_ADDRESS=192.0.2.7")
	h.unchanged(func() { wantState(t, h.run(0, "join", atBoot, "--timeout", "3s", "-o", "json"), "member") }, stateDir)
	if s := h.status(); s.HostState != "member" || s.NodeName != "db-3" {
		t.Fatalf("%+v", s)
	}
}

func TestSystemdNotifications(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	address := filepath.Join(filepath.Dir(h.Root), "notify")
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address})
	kit.Must(t, err)
	messages := make(chan []string)
	go func() {
		var all []string
		buffer := make([]byte, 4096)
		for n, err := socket.Read(buffer); err == nil && !strings.HasPrefix(string(buffer[:n]), "END"); n, err = socket.Read(buffer) {
			all = append(all, string(buffer[:n]))
		}
		messages <- all
	}()
	h.Env = append(h.Env, "NOTIFY_SOCKET="+address, "WATCHDOG_USEC=300000")
	kit.Contains(t, h.join(0, cluster, "--log-format", "journal").Stderr, "<6>joined as node", "<4>etcd joins")
	_, err = socket.WriteTo([]byte("END"), socket.LocalAddr())
	kit.Must(t, err)
	all := <-messages
	kit.Must(t, socket.Close())
	if ready := slices.Index(all, "READY=1"); ready < 0 || ready > slices.Index(all, "STATUS=classify") {
		t.Errorf("want READY before the server is waited for: %q", all)
	}
	kit.Contains(t, strings.Join(all, "\n"), "WATCHDOG=1", "STATUS=register", "STATUS=joined")
}

func TestWaitReportsAUnitsBadConfig(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	h.Env = append(h.Env, "NOTIFY_SOCKET="+h.path("nobody-listens"))
	h.joinFails(2, "config-invalid", cluster, "--roles", "master")
	kit.Contains(t, h.fails(2, "config-invalid", "wait").Stderr, "unknown role")
	h.join(0, cluster)
	h.run(0, "wait")
}

// killAtSave runs a join, and kills it as the state file is replaced for the nth time.
func (h host) killAtSave(n int, c *sim.Cluster) (killed bool) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	kit.Must(h.t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	kit.Must(h.t, os.MkdirAll(h.path(stateDir), 0o700))
	_, err = unix.InotifyAddWatch(fd, h.path(stateDir), unix.IN_MOVED_TO)
	kit.Must(h.t, err)

	p := h.startJoin(c, "--node-name", "n-{random}")
	go func() {
		buffer := make([]byte, 4096)
		for n > 0 {
			size, err := events.Read(buffer)
			if err != nil {
				return
			}
			n -= bytes.Count(buffer[:size], []byte("state."))
		}
		p.Signal(syscall.SIGKILL)
	}()
	result := p.Wait()
	if result.Signal != syscall.SIGKILL {
		h.expect(0, result, c)
	}
	return result.Signal == syscall.SIGKILL
}

func TestKilledAtEverySave(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		server, saves := newServer(t, sim.Options{Backoff: 200 * time.Millisecond}), 0
		for killed := true; killed; saves++ {
			h, cluster := newHost(t, "node"), newCluster(server, version)
			kit.Write(t, h.path(oldData[0]), "canary")
			killed = h.killAtSave(saves+1, cluster)
			h.join(0, cluster, "--node-name", "n-{random}")
			kept, _ := filepath.Glob(h.path(stateDir + "/quarantine/*/files/" + oldData[0]))
			if records := len(cluster.Records()) + len(cluster.Machines()); records != 1 || len(kept) != 1 {
				t.Fatalf("after save %d: %d records, and the old data is in %v", saves+1, records, kept)
			}
			h.Close()
		}
		if saves < 8 {
			t.Fatalf("only %d saves were seen", saves)
		}
	})
}
