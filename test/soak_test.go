package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

// trial is one seed: two hosts that join a new cluster while faults strike.
type trial struct {
	*testing.T
	server   *sim.Server
	cluster  *sim.Cluster
	slots    *slots
	subjects []*subject
	// bystander is a live node of another cluster on the same server. No fault may change it.
	bystander liveNode
	// booting is held while the bystander runs nodegate.
	booting sync.Mutex
	// requests counts what the hosts have sent. Faults are timed by it.
	requests atomic.Int32

	mu       sync.Mutex
	meddlers map[*meddler]bool
	// allowed lists what a final error may say, given the faults that have struck.
	allowed, secrets []string
}

// subject is a host under a supervisor, which restarts nodegate as systemd does.
type subject struct {
	host
	roles  string
	paused atomic.Bool

	mu      sync.Mutex
	process *fleet.Process
	onExit  func()
	history []fleet.Result
}

func (s *subject) with(do func(*fleet.Process)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		do(s.process)
	}
}

func (s *subject) signal(signal syscall.Signal) { s.with(func(p *fleet.Process) { p.Signal(signal) }) }

func (s *subject) afterKill(do func()) {
	s.with(func(p *fleet.Process) {
		s.onExit = do
		p.Signal(syscall.SIGKILL)
	})
}

func (t *trial) allow(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.allowed = append(t.allowed, text)
}

func (t *trial) setMeddler(m *meddler, on bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meddlers[m] = on
}

func (t *trial) meddle(d time.Duration, m meddler) {
	t.setMeddler(&m, true)
	_ = retry.Sleep(t.Context(), d)
	t.setMeddler(&m, false)
}

// bootBystander runs join and clean on the bystander, while its own cluster behaves as given and the meddlers answer
// its requests. The meddlers spare the joining hosts, to which a denial that lasts means that they were deleted.
func (t *trial) bootBystander(own owncluster.Behaviour, meddlers ...meddler) {
	t.booting.Lock()
	defer t.booting.Unlock()
	n := t.bystander
	n.own.Set(own)
	machine := n.cluster.Machines()[0]
	m := func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		isBystanders := slices.Contains([]string{"Bearer " + machine.Token, "Bearer " + sim.APIToken}, r.Header.Get("Authorization"))
		return isBystanders && slices.ContainsFunc(meddlers, func(m meddler) bool { return m(w, r, next) })
	}
	t.setMeddler(&m, true)
	defer t.setMeddler(&m, false)
	for _, verb := range [][]string{{"join", "--roles", allRoles}, {"clean", "--yes"}} {
		r := n.Start(append(verb, "--command", commandOf(n.cluster), "--timeout", "10s")...).Wait()
		if n.read(rke2Datastore) != "live" || !kit.Exists(n.path(enabledUnits+"/rke2-server.service")) ||
			strings.Contains(n.read(stateDir+"/state.json"), `"left": true`) {
			t.Errorf("%s harmed a live node: %s", verb[0], r)
		}
	}
}

func (t *trial) intercept(local http.Handler) sim.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if strings.HasPrefix(r.URL.Path, "/k8s/") {
			next = local
		}
		if r.UserAgent() != stock.AgentName {
			t.requests.Add(1)
		}
		if creates(r) && t.slots != nil {
			t.checkSlots(r)
		}
		t.mu.Lock()
		active := maps.Clone(t.meddlers)
		t.mu.Unlock()
		for m, on := range active {
			if on && (*m)(w, r, next) {
				return true
			}
		}
		next.ServeHTTP(w, r)
		return true
	}
}

// checkSlots requires that whoever asks for a record holds the one registration slot, and on RKE1 the etcd slot if it needs it.
func (t *trial) checkSlots(r *http.Request) {
	name := r.Header.Get("X-Cattle-Node-Name")
	if node := sim.ParamsOf(r); node != nil {
		name = node.RequestedHostname
	}
	s := t.subjects[slices.IndexFunc(t.subjects, func(s *subject) bool { return strings.HasPrefix(name, s.Name) })]
	// The store may be restarting. The request is then held until it answers.
	var infos []lease.Info
	err := retry.Policy{First: 50 * time.Millisecond, Max: 200 * time.Millisecond, Within: time.Minute}.Do(r.Context(), func() (err error) {
		if infos, err = t.slots.store.Status(r.Context()); err != nil {
			return errors.New(err.Error())
		}
		return nil
	})
	if err != nil && r.Context().Err() == nil {
		t.Errorf("the slots could not be read: %v", err)
	}
	holds := func(kind string) bool {
		return r.Context().Err() != nil || slices.ContainsFunc(infos, func(i lease.Info) bool {
			return strings.HasPrefix(i.Name, "nodegate-"+kind) && strings.HasPrefix(i.Holder, name+"/")
		})
	}
	// No lease can stop a host that is frozen between its last look at the clock and its request.
	excused := s.paused.Load()
	s.with(func(p *fleet.Process) { excused = excused || strings.Contains(p.Log(), "without a slot") })
	if !holds("register") && !excused || isCreate(r) && strings.Contains(s.roles, "etcd") && !holds("etcd") {
		t.Errorf("%s registered while the slots were %+v", name, infos)
	}
}

// supervise returns once the host has joined. After a final error it plays the operator, who gives it the current command.
func (t *trial) supervise(s *subject) {
	command := func() string {
		t.mu.Lock()
		defer t.mu.Unlock()
		return commandOf(t.cluster)
	}
	current := command()
	for started := time.Now(); time.Since(started) < 8*time.Minute && !t.Failed(); time.Sleep(200 * time.Millisecond) {
		// Early runs time out soon, which tests resuming. Later ones get longer, because a slow disk can use up a short timeout every time.
		timeout := max(10*time.Second, time.Since(started)/2).Round(time.Second)
		s.mu.Lock()
		p := s.Start("join", "--debug", "--log-format", "json", "--command", current, "--roles", s.roles, "--node-name", s.Name+"-{random}",
			"--timeout", timeout.String())
		s.process = p
		s.mu.Unlock()
		result := p.Wait()
		s.mu.Lock()
		if s.process, s.history = nil, append(s.history, result); s.onExit != nil {
			s.onExit()
			s.onExit = nil
		}
		s.mu.Unlock()

		if result.Code == 0 {
			return
		}
		if result.Signal != syscall.SIGKILL {
			t.checkFailure(s, result)
		}
		if result.Code == 5 {
			current = command()
		}
	}
	t.Errorf("%s never joined", s.Name)
}

func (t *trial) checkFailure(s *subject, result fleet.Result) {
	var last struct{ Msg, Remedy string }
	lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
	_ = json.Unmarshal([]byte(lines[len(lines)-1]), &last)
	t.mu.Lock()
	defer t.mu.Unlock()
	restarts := slices.Contains([]int{1, 3, 6}, result.Code)
	expected := result.Code == 5 && slices.ContainsFunc(t.allowed, func(text string) bool { return strings.Contains(last.Msg, text) })
	if last.Remedy == "" || !restarts && !expected {
		t.Errorf("%s: exit %d with %+v", s.Name, result.Code, last)
	}
}

// An earlier cluster's data must end in the quarantine, and the rest must stay where it is.
var (
	oldData  = []string{"var/lib/rancher/rke2/server/db/etcd/member/snap/db", "etc/kubernetes/ssl/kube-ca.pem"}
	canaries = []string{"opt/rke/etcd-snapshots/s.zip", "var/lib/rancher/rke2/server/db/snapshots/s", "var/lib/kubelet/mine", "etc/kubernetes/mine"}
)

func newTrial(test *testing.T, api *kube.Cluster, idle *sync.RWMutex, random *rand.Rand) *trial {
	kind := clusterKinds[random.IntN(len(clusterKinds))]
	t := &trial{T: test, server: newServer(test, sim.Options{Dialect: kind.dialect, Seed: random.Uint64(), Backoff: 500 * time.Millisecond}), meddlers: map[*meddler]bool{}}
	t.cluster = newCluster(t.server, kind.version)
	env := []string{"NODEGATE_SETTLE_TIME=1s", "NODEGATE_TIMEOUT=10s", "NODEGATE_DRAIN_TIMEOUT=2s"}
	if random.IntN(2) == 0 {
		idle.RLock()
		defer idle.RUnlock()
		t.slots = new(initSlots(test, api, 1))
		env = append(env, "NODEGATE_LEASE_TOKEN="+t.slots.token(), "NODEGATE_LEASE_NAMESPACE="+t.slots.namespace, "NODEGATE_LEASE_DURATION=3s", "NODEGATE_LEASE_STORE_TIMEOUT=3s")
		t.secrets = append(t.secrets, t.slots.token())
	}
	for i, roles := range []string{allRoles, []string{"worker", "etcd"}[random.IntN(2)]} {
		s := &subject{host: newHost(test, fmt.Sprint("host", i)), roles: roles}
		s.Env = append(s.Env, env...)
		for _, name := range slices.Concat(oldData, canaries) {
			kit.Write(t, s.path(name), "canary")
		}
		s.addContainer("bystander", container.Config{Image: "postgres:16"})
		t.subjects = append(t.subjects, s)
	}
	t.bystander = newLiveNode(test, t.server, "bystander", random.IntN(2) == 0)
	t.bystander.Env = append(t.bystander.Env, "NODEGATE_API_TOKEN="+sim.APIToken, "NODEGATE_CLEANUP=force")
	t.server.Intercept(t.intercept(localCluster(test, api)))
	t.Logf("%+v, lease %t, second host %s", kind, t.slots != nil, t.subjects[1].roles)
	return t
}

func (t *trial) run(random *rand.Rand) {
	var striking, joining sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	for range 1 + random.IntN(3) {
		fault, victim, after := faults[random.IntN(len(faults))], t.subjects[random.IntN(2)], random.Int32N(40)
		own := rand.New(rand.NewPCG(random.Uint64(), 1))
		striking.Go(func() {
			for t.requests.Load() < after && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			if ctx.Err() == nil {
				t.Logf("%s, after request %d: %s", victim.Name, after, fault.name)
				fault.strike(t, victim, own)
			}
		})
	}
	for _, s := range t.subjects {
		joining.Go(func() { t.supervise(s) })
	}
	joining.Wait()
	stop()
	striking.Wait()
}

func (t *trial) verify(idle *sync.RWMutex) {
	if records := len(t.cluster.Records()) + len(t.cluster.Machines()); records != len(t.subjects) {
		t.Errorf("%d records: %v %v", records, t.cluster.Records(), t.cluster.Machines())
	}
	secrets := append(t.secrets, t.cluster.Token, t.cluster.SystemToken, sim.PlanSecret)
	for _, m := range t.cluster.Machines() {
		secrets = append(secrets, m.Token)
	}
	for _, s := range t.subjects {
		if name := s.status().NodeName; t.cluster.Version == "" {
			s.healthyIn(t.cluster)
		} else {
			// Not at once: a K3s node with only the etcd role has no probe to wait for.
			kit.Eventually(t, name+" to be healthy", func() bool { return t.cluster.Healthy(name) })
		}
		output := fmt.Sprint(s.history) + s.read(stateDir+"/state.json")
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(output, secret[len(secret)-20:]) }) {
			t.Errorf("%s showed a secret", s.Name)
		}
		for _, name := range oldData {
			if kept, _ := filepath.Glob(s.path(stateDir + "/quarantine/*/files/" + name)); len(kept) != 1 || s.read(strings.TrimPrefix(kept[0], s.Root)) != "canary" {
				t.Errorf("%s: %s is in %v", s.Name, name, kept)
			}
		}
		if _, ok := s.containers()["bystander"]; !ok || slices.ContainsFunc(canaries, func(name string) bool { return s.read(name) != "canary" }) {
			t.Errorf("%s lost a canary", s.Name)
		}
	}
	if t.slots != nil {
		idle.RLock()
		defer idle.RUnlock()
		infos, err := t.slots.store.Status(t.Context())
		if kit.Must(t, err); slices.ContainsFunc(infos, func(i lease.Info) bool { return i.Holder != "" && i.DurationSeconds == 0 }) {
			t.Errorf("a slot is held for good: %+v", infos)
		}
	}
}

// TestFaults is "make soak". A seed fixes the cluster and the faults, but not the scheduler.
func TestFaults(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	// The lease store really restarts, now and then. idle keeps that away from the test's own requests.
	var idle sync.RWMutex
	var begun atomic.Int32
	for _, seed := range seeds(24) {
		t.Run(fmt.Sprint(seed), func(test *testing.T) {
			test.Parallel()
			if begun.Add(1)%100 == 12 {
				idle.Lock()
				err := api.Restart(t.Context())
				idle.Unlock()
				kit.Must(test, err)
			}
			random := rand.New(rand.NewPCG(seed, 7))
			t := newTrial(test, api, &idle, random)
			defer func() {
				for _, s := range t.subjects {
					if t.Failed() {
						t.Logf("%s:\n%v", s.Name, s.history)
					}
				}
			}()
			if t.run(random); !t.Failed() {
				t.verify(&idle)
			}
		})
	}
}
