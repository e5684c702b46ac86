package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

// meddler sees a request, and returns true if it has answered.
type meddler = func(w http.ResponseWriter, r *http.Request, next http.Handler) bool

// A fault strikes one host of a trial, or the server. Whatever it breaks, it mends after a while.
var faults = []struct {
	name   string
	strike func(t *trial, victim *subject, random *rand.Rand)
}{
	{"kill", func(_ *trial, victim *subject, _ *rand.Rand) { victim.signal(syscall.SIGKILL) }},
	{"Docker restarts", func(t *trial, victim *subject, random *rand.Rand) {
		victim.Docker.Restart(t.Context(), upTo(random, 1500))
	}},
	{"the server restarts", func(t *trial, _ *subject, random *rand.Rand) {
		t.server.DropTunnels()
		t.meddle(upTo(random, 1500), hangUp)
		// Its cache is cold.
		t.meddle(100*time.Millisecond, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			return r.URL.Path == "/v3/connect/config" && answer(w, http.StatusInternalServerError, "cluster not found")
		})
	}},
	{"the lease store is cut off", func(t *trial, _ *subject, random *rand.Rand) {
		t.meddle(upTo(random, 5000), func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
			return strings.HasPrefix(r.URL.Path, "/k8s/") && hangUp(w, r, next)
		})
	}},
	{"connections stall", func(t *trial, _ *subject, random *rand.Rand) {
		stall := upTo(random, 4000)
		if random.IntN(8) == 0 {
			stall = 12 * time.Second
		}
		t.meddle(upTo(random, 300), func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			select {
			case <-r.Context().Done():
				return true
			case <-time.After(stall):
				return false
			}
		})
	}},
	{"replies to writes are lost", func(t *trial, victim *subject, random *rand.Rand) {
		lose := func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
			if r.Method == http.MethodGet && !creates(r) && r.Header.Get("X-API-Tunnel-Params") == "" || r.Method == http.MethodHead {
				return false
			}
			next.ServeHTTP(httptest.NewRecorder(), r)
			return hangUp(w, r, next)
		}
		victim.Docker.Meddle(lose)
		t.meddle(upTo(random, 800), lose)
		victim.Docker.Meddle(nil)
	}},
	{"a storm of errors", func(t *trial, _ *subject, random *rand.Rand) {
		status := []int{429, 500, 502, 503, 504}[random.IntN(5)]
		body := []string{"", "<html>no backend</html>", "upstream connect error"}[random.IntN(3)]
		// A balancer with some backends down fails only some requests.
		some, every := make(chan bool, 1000), random.IntN(2) == 0
		for range cap(some) {
			some <- every || random.IntN(2) == 0
		}
		t.meddle(upTo(random, 2000), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
			return len(some) > 100 && <-some && answer(w, status, body)
		})
	}},
	{"a balancer strips upgrades", func(t *trial, _ *subject, random *rand.Rand) {
		t.allow("strips websocket upgrades")
		t.meddle(upTo(random, 2000), func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			r.Header.Del("Connection")
			r.Header.Del("Upgrade")
			return false
		})
	}},
	{"the clocks part", func(t *trial, _ *subject, random *rand.Rand) {
		date := time.Now().Add(time.Duration(random.IntN(20)-10) * time.Hour).UTC().Format(http.TimeFormat)
		t.meddle(upTo(random, 1500), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
			w.Header().Set("Date", date)
			return false
		})
	}},
	{"the host is paused", func(_ *trial, victim *subject, random *rand.Rand) {
		// To the process, its clock jumps past the lease's term.
		victim.paused.Store(true)
		victim.signal(syscall.SIGSTOP)
		time.Sleep(upTo(random, 5000))
		victim.signal(syscall.SIGCONT)
	}},
	{"a dead holder has a clock from the future", func(t *trial, _ *subject, _ *rand.Rand) {
		if t.slots == nil {
			return
		}
		path := "/apis/coordination.k8s.io/v1/namespaces/" + t.slots.namespace + "/leases/nodegate-register-0"
		var lease struct {
			Metadata struct{ ResourceVersion string }
			Spec     struct{ HolderIdentity string }
		}
		if _, body := t.slots.api.Do(t.T, kube.AdminToken, "GET", path, ""); json.Unmarshal([]byte(body), &lease) == nil && lease.Spec.HolderIdentity == "" {
			t.slots.api.Do(t.T, kube.AdminToken, "PATCH", path, fmt.Sprintf(`{"metadata": {"resourceVersion": %q},
				"spec": {"holderIdentity": "dead/1", "leaseDurationSeconds": 1, "renewTime": "2999-01-01T00:00:00.000000Z"}}`, lease.Metadata.ResourceVersion))
		}
	}},
	{"the disk is full", func(_ *trial, victim *subject, random *rand.Rand) {
		size := uint64(random.IntN(300))
		victim.with(func(p *fleet.Process) {
			_ = unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: size}, nil)
		})
	}},
	{"the state file is torn", func(_ *trial, victim *subject, random *rand.Rand) {
		share, zeroed := random.Float64(), random.IntN(2) == 0
		victim.afterKill(func() {
			path := victim.path(stateDir + "/state.json")
			if saved, err := os.ReadFile(path); err == nil {
				kept := saved[:int(share*float64(len(saved)))]
				if zeroed {
					kept = append(kept, bytes.Repeat([]byte{0}, len(saved)-len(kept))...)
				}
				_ = os.WriteFile(path, kept, 0o600)
			}
		})
	}},
	{"Rancher is restored", func(t *trial, _ *subject, random *rand.Rand) {
		t.bootBystander([]owncluster.Behaviour{owncluster.Ready, owncluster.NotReady}[random.IntN(2)], restoring)
	}},
	{"the node's own API is down", func(t *trial, _ *subject, random *rand.Rand) {
		t.bootBystander([]owncluster.Behaviour{owncluster.Down, owncluster.Forbidden, owncluster.ProxyPage}[random.IntN(3)], restoring)
	}},
	{"Rancher's lists are empty", func(t *trial, _ *subject, _ *rand.Rand) {
		t.bootBystander(owncluster.Down, restoring, emptyLists, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			return strings.HasPrefix(r.URL.Path, "/v3/clusters/") && answer(w, http.StatusNotFound, `{"type": "error", "status": "404"}`)
		})
	}},
	{"the token is revoked", func(t *trial, _ *subject, _ *rand.Rand) {
		t.allow("token")
		t.mu.Lock()
		defer t.mu.Unlock()
		t.secrets = append(t.secrets, t.cluster.Token)
		t.cluster.RotateToken()
	}},
}

func upTo(random *rand.Rand, milliseconds int) time.Duration {
	return time.Duration(random.IntN(milliseconds)) * time.Millisecond
}

func hangUp(http.ResponseWriter, *http.Request, http.Handler) bool { panic(http.ErrAbortHandler) }

func answer(w http.ResponseWriter, status int, body string) bool {
	w.WriteHeader(status)
	_, _ = w.Write([]byte(body))
	return true
}

func creates(r *http.Request) bool { return isCreate(r) || r.URL.Path == agentPath }
