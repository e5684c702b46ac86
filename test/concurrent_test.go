package test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/etcd"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// TestConcurrentMembershipChanges replaces every node of a cluster: five are asked to go while three join, with only API
// tokens to order them, and the runs are killed on the way. One host replaces a dead namesake, and a ghost is swept.
// A seed fixes the cluster, the verbs and the kills, but not the scheduler.
func TestConcurrentMembershipChanges(t *testing.T) {
	t.Parallel()
	kit.Program(t, "etcd")
	for _, seed := range seeds(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			c := newChurn(t, churnKinds[seed%uint64(len(churnKinds))])
			c.joinFirstNodes()
			c.addDeadWorkers("worker-3", "ghost")
			c.draw(rand.New(rand.NewPCG(seed, 19)))
			stopWatching := c.watchQuorum()
			c.runErrands()
			if lost := stopWatching(); lost != "" {
				t.Errorf("quorum was lost: %s", lost)
			}
			c.verify()
		})
	}
	t.Run("control: the same deletions without nodegate", func(t *testing.T) {
		t.Parallel()
		c := newChurn(t, churnKinds[1])
		for _, name := range churnFirstNodes {
			c.cluster.AddMachine(name, strings.Split(churnRoles(name), ",")...)
		}
		c.awaitFirstNodes()
		stopWatching := c.watchQuorum()
		c.cluster.Remove(churnFirstNodes...)
		kit.Eventually(t, "the deletions", func() bool { return len(c.cluster.Machines()) == 0 })
		if lost, peak := stopWatching(), c.cluster.Stats().PeakChanging; lost == "" || peak != 3 {
			t.Fatalf("want quorum lost to three changes at once, got %q and %d", lost, peak)
		}
	})
}

// churnKind is a Rancher and a Kubernetes version, which is empty for RKE1.
type churnKind struct {
	dialect sim.Dialect
	version string
}

// churnKinds are taken in turn, so the first two seeds give RKE2 and RKE1.
var churnKinds = []churnKind{{sim.V214, "v1.32.5+k3s1"}, {sim.V215, "v1.32.5+rke2r1"}, {sim.V28, ""}, {sim.V211, "v1.32.5+rke2r1"}}

var (
	churnFirstNodes = []string{"server-1", "server-2", "server-3", "worker-1", "worker-2"}
	churnNewNodes   = []string{"server-4", "server-5", "worker-3"}
)

func isChurnServer(name string) bool { return strings.HasPrefix(name, "server") }

func churnRoles(name string) string {
	if isChurnServer(name) {
		return "etcd,controlplane"
	}
	return "worker"
}

// churn is one seed's cluster, and the errands that change it.
type churn struct {
	*testing.T
	server  *sim.Server
	cluster *sim.Cluster
	members *etcd.Cluster
	hosts   map[string]host
	errands []*errand
	// requests counts what the errands have sent. Their starts are timed by it.
	requests atomic.Int32
	// joinsEnded counts the joins that have ended by themselves.
	joinsEnded atomic.Int32
}

// errand is one command, which is run again until it has done its job.
type errand struct {
	host       host
	verb, node string
	flags      []string
	// token is the errand's own API token, by which its requests are known.
	token string
	// It starts once the other errands have sent this many requests, or have all ended.
	after int32
	// first, if set, is done before the errand starts.
	first func()

	mu      sync.Mutex
	process *fleet.Process
	kills   []killPoint
	// counted is how many of this run's requests count toward its kill, and asked whether it has asked for its change.
	counted int
	asked   bool
	// grounds holds each refusal that the cluster's state would have justified at one of this run's requests.
	grounds map[string]bool
	history []fleet.Result
}

func (e *errand) String() string {
	return fmt.Sprintf("%s %s %v on %s", e.verb, e.node, e.flags, e.host.Name)
}

// killPoint is the nth request of some kind in a run. The run is killed before it has the answer.
type killPoint struct {
	kind requestKind
	nth  int
	// served means that the server carries the request out.
	served bool
}

// requestKind is a set of requests. Most requests are polls, so a draw among all of them would seldom hit the others.
type requestKind string

const (
	anyRequest  requestKind = "request"
	lockWrite   requestKind = "write to the lock"
	theChange   requestKind = "request for a change"
	afterChange requestKind = "request after a change"
)

func drawKillPoint(random *rand.Rand) killPoint {
	limits := []killPoint{{kind: anyRequest, nth: 20}, {kind: lockWrite, nth: 4}, {kind: theChange, nth: 2}, {kind: afterChange, nth: 10}}
	limit := limits[random.IntN(len(limits))]
	return killPoint{limit.kind, 1 + random.IntN(limit.nth), random.IntN(2) == 0}
}

func newChurn(t *testing.T, kind churnKind) *churn {
	c := &churn{T: t, members: etcd.New(t.TempDir()), hosts: map[string]host{}}
	t.Cleanup(c.members.Close)
	c.server = newServer(t, sim.Options{Dialect: kind.dialect, Backoff: time.Second, Installer: stock.InstallerWithUnit})
	c.cluster = newCluster(c.server, kind.version)
	c.cluster.UseEtcd(c.members)
	t.Logf("%+v", kind)
	return c
}

// hostNamed returns the host of that name, which it makes on first use.
func (c *churn) hostNamed(name string) host {
	if _, made := c.hosts[name]; !made {
		h := newHost(c.T, name)
		h.Env = append(h.Env, "NODEGATE_TIMEOUT=5m", "NODEGATE_SETTLE_TIME=1s", "NODEGATE_LEASE_DURATION=6s", "NODEGATE_JOIN_COMMAND="+commandOf(c.cluster))
		c.hosts[name] = h
	}
	return c.hosts[name]
}

// joinFirstNodes builds the cluster that the errands start from. RKE1 founds its three members in one run, so provisioning
// is held until all have registered.
func (c *churn) joinFirstNodes() {
	c.cluster.Pause(true)
	running := map[string]*fleet.Process{}
	for _, name := range churnFirstNodes {
		p := c.hostNamed(name).Start("join", "--roles", churnRoles(name))
		c.Cleanup(func() { p.Signal(syscall.SIGKILL) })
		running[name] = p
	}
	kit.Eventually(c, "the first nodes to register", func() bool {
		return len(c.cluster.Machines()) == len(running) || !slices.ContainsFunc(churnFirstNodes, func(name string) bool { return !c.cluster.Registered(name) })
	})
	c.cluster.Pause(false)
	for name, p := range running {
		if c.hosts[name].expect(0, p.Wait(), c.cluster); c.cluster.Version == "" {
			c.hosts[name].settle(c.cluster)
		}
	}
	c.awaitFirstNodes()
}

func (c *churn) awaitFirstNodes() {
	kit.Eventually(c, "the first nodes", func() bool { return len(c.cluster.KubeNodes()) == len(churnFirstNodes) })
	c.cluster.ResetStats()
}

// draw decides the errands. Each first node leaves or is removed, and some are removed from two machines at once.
func (c *churn) draw(random *rand.Rand) {
	add := func(hostName, verb, node string, flags ...string) {
		e := &errand{host: c.hostNamed(hostName).withAPI(c.cluster), verb: verb, node: node, flags: flags}
		e.token = fmt.Sprintf("token-errand%d:simulatederrandtoken", len(c.errands))
		if len(c.errands) == 0 {
			// Every run sends this many requests, so no seed goes without a kill.
			e.kills = append(e.kills, killPoint{kind: anyRequest, nth: 2})
		} else if random.IntN(2) == 0 {
			e.after = random.Int32N(150)
		}
		for range 1 + random.IntN(2) {
			e.kills = append(e.kills, drawKillPoint(random))
		}
		c.Logf("%s, after %d requests, to be killed at %+v", e, e.after, e.kills)
		c.errands = append(c.errands, e)
	}
	for _, name := range churnNewNodes {
		add(name, "join", name, "--roles", churnRoles(name), "--replace")
	}
	add("sweeper", "remove", "ghost", "--gone-for=30m", "--selector=kubernetes.io/hostname=ghost", "--yes")
	for _, name := range churnFirstNodes {
		switch random.IntN(5) {
		case 0, 1:
			add(name, "leave", name, "--yes")
		case 2:
			add("desk-"+name, "remove", name, name, "--yes", "--ok-if-gone")
			fallthrough
		default:
			add("laptop-"+name, "remove", name, name, "--yes")
		}
	}
	add("patcher-1", "maintain", "server-1", "begin", "server-1")
	add("patcher-2", "maintain", "server-1", "end", "server-1")
	c.patchFirst("server-1")
}

func (c *churn) runErrands() {
	c.server.Intercept(c.intercept)
	var all sync.WaitGroup
	var active atomic.Int32
	for _, e := range slices.SortedStableFunc(slices.Values(c.errands), func(a, b *errand) int { return int(a.after - b.after) }) {
		if e.verb == "maintain" {
			continue
		}
		for c.requests.Load() < e.after && active.Load() > 0 {
			time.Sleep(time.Millisecond)
		}
		active.Add(1)
		all.Go(func() {
			defer active.Add(-1)
			if e.first != nil {
				e.first()
			}
			c.pursue(e)
		})
	}
	all.Wait()
}

// pursue runs an errand again after each kill. After a refusal it runs it again once another node has joined, if one still will.
func (c *churn) pursue(e *errand) {
	if e.verb == "join" {
		defer c.joinsEnded.Add(1)
	}
	for {
		joined := c.joinsEnded.Load()
		result := e.run()
		if result.Signal == syscall.SIGKILL {
			continue
		}
		if refusal := c.judge(e, result); refusal == "" || refusal == "node-unknown" || int(joined) == len(churnNewNodes) {
			return
		}
		for c.joinsEnded.Load() == joined {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func (e *errand) run() fleet.Result {
	e.mu.Lock()
	e.host.Env = append(e.host.Env, "NODEGATE_API_TOKEN="+e.token)
	p := e.host.Start(append([]string{e.verb, "-o", "json", "--debug"}, e.flags...)...)
	e.process, e.counted, e.asked, e.grounds = p, 0, false, map[string]bool{}
	e.mu.Unlock()
	result := p.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.process, e.history = nil, append(e.history, result); result.Signal == syscall.SIGKILL && len(e.kills) > 0 {
		e.kills = e.kills[1:]
	}
	return result
}

// senderOf returns the errand that sent a request, or nil. A join also sends requests that carry no API token.
func (c *churn) senderOf(r *http.Request) *errand {
	token, joiner := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.Header.Get("X-Cattle-Node-Name")
	if node := sim.ParamsOf(r); node != nil {
		joiner = node.RequestedHostname
	}
	for _, m := range c.cluster.Machines() {
		if m.Token == token {
			joiner = m.NodeName
		}
	}
	for _, e := range c.errands {
		if e.token == token || e.verb == "join" && e.node == joiner && r.UserAgent() != stock.AgentName {
			return e
		}
	}
	return nil
}

func (c *churn) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
	e := c.senderOf(r)
	if e == nil {
		return false
	}
	if c.requests.Add(1); r.Header.Get("Authorization") == "Bearer "+e.token {
		r.Header.Set("Authorization", "Bearer "+sim.APIToken)
	}
	c.noteGrounds(e)
	defer c.noteGrounds(e)
	victim, served := e.dueKill(r)
	if victim == nil {
		next.ServeHTTP(w, r)
		return true
	}
	if served {
		next.ServeHTTP(httptest.NewRecorder(), r)
	}
	victim.Signal(syscall.SIGKILL)
	c.Logf("%s was killed at %s %s (served: %t), with the lock held by %q", e, r.Method, r.URL.Path, served, c.cluster.LockHolder())
	panic(http.ErrAbortHandler)
}

// dueKill counts a request, and returns the process if this is the request at which it is to be killed.
func (e *errand) dueKill(r *http.Request) (victim *fleet.Process, served bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	writes, toLock := r.Method != http.MethodGet, strings.Contains(r.URL.Path, "/leases")
	changes := writes && !toLock || r.URL.Path == "/v3/connect/agent" || r.URL.Path == "/v3/connect/register"
	is := map[requestKind]bool{anyRequest: true, lockWrite: writes && toLock, theChange: changes, afterChange: e.asked}
	e.asked = e.asked || changes
	if len(e.kills) == 0 || !is[e.kills[0].kind] {
		return nil, false
	}
	if e.counted++; e.counted != e.kills[0].nth {
		return nil, false
	}
	return e.process, e.kills[0].served
}

// noteGrounds records which refusals the cluster's state justifies now. nodegate learns of that state only by its requests.
func (c *churn) noteGrounds(e *errand) {
	nodes, changes := c.cluster.KubeNodes(), c.cluster.Stats().Changes
	var servers, peers int
	var changing bool
	listed := c.cluster.NodeStates()
	for _, name := range slices.Concat(churnFirstNodes, churnNewNodes) {
		node, hasNode := nodes[name]
		stands := hasNode && !slices.Contains(changes, "DELETE "+name)
		if name == "worker-3" {
			// This name is a dead node's until that has been replaced.
			stands = hasNode && node.Status.Conditions[0].Status == "True"
		}
		if stands && isChurnServer(name) {
			servers++
		}
		if stands && name != e.node && churnRoles(name) == churnRoles(e.node) && !node.Spec.Unschedulable {
			peers++
		}
		changing = changing || !stands && isChurnServer(name) && (hasNode || listed[name] != "")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for reason, holds := range map[string]bool{
		"etcd-two-members":           isChurnServer(e.node) && servers <= 2,
		"maintenance-needs-downtime": e.verb == "maintain" && servers <= 2,
		"quorum-at-risk":             isChurnServer(e.node) && changing,
		"last-of-role":               peers == 0,
		// A remove finds no node if its twin has removed it, or if its own earlier run was killed with nothing left to resume.
		"node-unknown": e.verb == "remove" && listed[e.node] == "" && !slices.Contains(e.flags, "--ok-if-gone"),
	} {
		e.grounds[reason] = e.grounds[reason] || holds && e.verb != "join"
	}
}

// judge requires that exit 0 is true at that moment, and that any other end is a refusal for which there were grounds.
// It returns the reason of such a refusal.
func (c *churn) judge(e *errand, result fleet.Result) (refusal string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, hasNode := c.cluster.KubeNodes()[e.node]
	isMember, state := slices.Contains(c.members.Running(), e.node), c.cluster.NodeStates()[e.node]
	switch {
	case result.Code == 0 && e.verb == "join":
		if state == "" || isMember != isChurnServer(e.node) {
			c.Errorf("%s exited 0, but: etcd member %t, state %q", e, isMember, state)
		}
	case result.Code == 0 && e.verb == "maintain":
		if begun := e.flags[0] == "begin"; !isMember || slices.Contains(inMaintenance(c.cluster), e.node) != begun {
			c.Errorf("%s exited 0, but: etcd member %t, in maintenance %v", e, isMember, inMaintenance(c.cluster))
		}
	case result.Code == 0:
		if hasNode || isMember || state != "" {
			c.Errorf("%s exited 0, but: Node %t, etcd member %t, state %q", e, hasNode, isMember, state)
		}
	default:
		for reason, holds := range e.grounds {
			if holds && result.Code == 4 && strings.Contains(result.Stdout, `"`+reason+`"`) {
				c.Logf("%s was refused: %s", e, reason)
				return reason
			}
		}
		c.Errorf("%s exited %d, with grounds for %v", e, result.Code, e.grounds)
	}
	return ""
}

// watchQuorum asks real etcd for its voters again and again, until stop is called. stop describes the first time that most
// of them were not running, or returns nothing.
func (c *churn) watchQuorum() (stop func() (lost string)) {
	ctx, cancel := context.WithCancel(c.Context())
	found := make(chan string, 1)
	go func() {
		lost := ""
		for lost == "" && retry.Sleep(ctx, 100*time.Millisecond) == nil {
			lost = c.quorumLoss()
		}
		found <- lost
	}()
	return func() string {
		cancel()
		if lost := <-found; lost != "" {
			return lost
		}
		return c.quorumLoss()
	}
}

func (c *churn) quorumLoss() string {
	via, before := c.members.LiveVoter(), c.members.Running()
	if via == "" {
		return "no voter runs"
	}
	ctx, cancel := context.WithTimeout(c.Context(), time.Second)
	defer cancel()
	// A member that does not answer in time may be the one that is being removed. The next look asks another.
	voters, err := c.members.Voters(ctx, via)
	// A member that started or stopped while etcd was asked counts as running.
	running := append(before, c.members.Running()...)
	stopped := slices.DeleteFunc(slices.Clone(voters), func(name string) bool { return slices.Contains(running, name) })
	if err == nil && 2*len(stopped) >= len(voters) {
		return fmt.Sprintf("of the voters %q, %q do not run", voters, stopped)
	}
	return ""
}

// verify requires that only the new nodes are left, in Rancher and in etcd, and that no lock is held.
func (c *churn) verify() {
	defer func() {
		for _, e := range c.errands {
			if c.Failed() {
				c.Logf("%s:\n%v", e, e.history)
			}
		}
	}()
	want, kills := map[string]string{}, 0
	for _, name := range churnNewNodes {
		want[name] = "active"
	}
	for _, e := range c.errands {
		for _, result := range e.history {
			if result.Signal == syscall.SIGKILL {
				kills++
			}
		}
	}
	if holder := c.cluster.LockHolder(); holder != "" {
		c.Errorf("the lock is still held by %s", holder)
	}
	stats, got := c.cluster.Stats(), c.cluster.NodeStates()
	if c.Logf("%d kills, and the changes %q", kills, stats.Changes); kills == 0 {
		c.Error("no run was killed")
	}
	if stats.PeakChanging != 1 || stats.LearnersRefused != 0 {
		c.Errorf("want etcd's members to change one at a time: %+v", stats)
	}
	if !maps.Equal(got, want) {
		c.Fatalf("want the nodes %v, got %v", want, got)
	}
	servers := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(name string) bool { return !isChurnServer(name) })
	voters, err := c.members.Voters(c.Context(), servers[0])
	if err != nil || !slices.Equal(voters, servers) || !slices.Equal(c.members.Running(), servers) {
		c.Fatalf("the servers are %v, etcd's voters %v, and %v run: %v", servers, voters, c.members.Running(), err)
	}
	kit.Must(c, c.members.Write(c.Context(), servers[0]))
}
