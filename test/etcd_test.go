package test

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/etcd"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// etcdRig is a cluster whose five etcd hosts get real members.
type etcdRig struct {
	t       *testing.T
	server  *sim.Server
	cluster *sim.Cluster
	members *etcd.Cluster
	hosts   []host
}

// newEtcdRig makes an RKE1 cluster if version is empty.
func newEtcdRig(t *testing.T, version string, env ...string) etcdRig {
	t.Helper()
	kit.Program(t, "etcd")
	r := etcdRig{t: t, server: newServer(t, sim.Options{Dialect: sim.V28, Backoff: time.Second}), members: etcd.New(t.TempDir()), hosts: newHosts(t, 5)}
	t.Cleanup(r.members.Close)
	r.cluster = newCluster(r.server, version)
	r.cluster.UseEtcd(r.members)
	for _, h := range r.hosts {
		h.Env = slices.Concat(h.Env, env, []string{"NODEGATE_TIMEOUT=5m", "NODEGATE_SETTLE_TIME=1s"})
	}
	return r
}

func (r etcdRig) start(hosts ...host) (running []*fleet.Process) {
	for _, h := range hosts {
		p := h.startJoin(r.cluster)
		r.t.Cleanup(func() { p.Signal(syscall.SIGKILL) })
		running = append(running, p)
	}
	return running
}

func (r etcdRig) finish(running ...*fleet.Process) {
	r.t.Helper()
	for _, p := range running {
		r.hosts[0].expect(0, p.Wait(), r.cluster)
	}
}

func (r etcdRig) voters(via string) []string {
	r.t.Helper()
	names, err := r.members.Voters(r.t.Context(), via)
	kit.Must(r.t, err)
	return names
}

// grewInOrder is the end of every case that has a lease.
func (r etcdRig) grewInOrder(s slots) {
	r.t.Helper()
	stats, voters := r.cluster.Stats(), r.voters("node-0")
	if len(voters) != 5 || stats.PeakJoining != 1 || stats.LearnersRefused != 0 || len(s.holders()) != 0 {
		r.t.Fatalf("members %v, holders %v, %+v", voters, s.holders(), stats)
	}
}

func awaitLog(t *testing.T, text string, running ...*fleet.Process) {
	t.Helper()
	for _, p := range running {
		kit.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(p.Log(), text) })
	}
}

func TestEtcdScaleUp(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	for name, test := range map[string]func(*testing.T, *kube.Cluster){
		"control: RKE1 hangs":                        stockRKE1Hangs,
		"control: RKE2 runs out of seats":            unorderedRKE2IsRefused,
		"RKE1, arriving in the first provisioning":   arrivalsDuringFirstProvisioning,
		"RKE1, with a holder killed and one cut off": func(t *testing.T, api *kube.Cluster) { holdersFail(t, api, "") },
		"RKE2, with a holder killed and one cut off": func(t *testing.T, api *kube.Cluster) { holdersFail(t, api, rke2Version) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, api)
		})
	}
}

func stockRKE1Hangs(t *testing.T, _ *kube.Cluster) {
	r := newEtcdRig(t, "")
	r.hosts[0].join(0, r.cluster)
	r.cluster.Pause(true)
	for _, h := range r.hosts[1:3] {
		kit.Must(t, h.JoinByHand(t.Context(), r.cluster.Command(""), allRoles, fastAgent))
		kit.Eventually(t, "a tunnel", func() bool { return r.cluster.HasTunnel(h.Name) })
	}
	r.cluster.Pause(false)
	kit.Eventually(t, "both to be joining", func() bool { return r.cluster.Stats().PeakJoining == 2 })
	// Longer than etcd holds a new member back.
	time.Sleep(7 * time.Second)
	if voters := r.voters("node-0"); len(voters) != 1 {
		t.Fatal(voters)
	}
	kit.Contains(t, newHost(t, "laptop").doctor(3, r.cluster), "etcd-pending", "node-1, node-2")
}

func unorderedRKE2IsRefused(t *testing.T, _ *kube.Cluster) {
	r := newEtcdRig(t, rke2Version)
	r.hosts[0].join(0, r.cluster)
	// Their members start together, however unevenly this machine runs the hosts.
	r.cluster.HoldProbes(true)
	r.start(r.hosts[1:]...)
	kit.Eventually(t, "every host to apply its plan", func() bool { return r.cluster.Applied() == len(r.hosts) })
	r.cluster.HoldProbes(false)
	kit.Eventually(t, "etcd to refuse a learner", func() bool { return r.cluster.Stats().LearnersRefused > 0 })
}

func arrivalsDuringFirstProvisioning(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 2)
	r := newEtcdRig(t, "", s.env()...)
	provisioning, proceed := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	r.hosts[0].Docker.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.URL.Query().Get("name") == "etcd" {
			close(provisioning)
			<-proceed
		}
		return false
	})
	// A long grace period, so that a slow machine cannot make it give up the slot.
	r.hosts[0].Env = append(r.hosts[0].Env, "NODEGATE_SETTLE_TIME=3s")
	first := r.start(r.hosts[0])
	<-provisioning
	rest := r.start(r.hosts[1:]...)
	awaitLog(t, "the etcd slot (held by node-0)", rest...)
	// Past the grace period and the lease's term.
	if time.Sleep(7 * time.Second); len(r.cluster.Records()) != 1 {
		t.Fatal(r.cluster.Records())
	}
	release()
	r.finish(append(first, rest...)...)
	r.grewInOrder(s)
}

func holdersFail(t *testing.T, api *kube.Cluster, version string) {
	s := initSlots(t, api, 2)
	r := newEtcdRig(t, version, s.env()...)
	r.hosts[0].join(0, r.cluster)

	// This host reaches the store through Rancher, and is cut off as it is about to keep the slot.
	cutOff, local := r.hosts[1], localCluster(t, api)
	cutOff.Env = append(cutOff.Env, "NODEGATE_LEASE_KUBECONFIG=", "NODEGATE_LEASE_TOKEN="+s.token(), "NODEGATE_LEASE_STORE_TIMEOUT=2s")
	var cut atomic.Bool
	r.server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		if bytes.Contains(body, []byte("holderIdentity")) && !bytes.Contains(body, []byte("leaseDurationSeconds")) {
			cut.Store(true)
		}
		if req.Body = io.NopCloser(bytes.NewReader(body)); cut.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			local.ServeHTTP(w, req)
		}
	})))
	kit.Contains(t, cutOff.join(6, r.cluster).Stderr, "keeping the etcd slot")
	if _, registered := r.cluster.Records()[cutOff.Name]; registered || kit.Exists(cutOff.path(agentDir+"installer-arguments")) {
		t.Fatal("a holder that was cut off began to join")
	}
	r.server.Intercept(serveLocal(local))

	// Its slot expires, since it began nothing. That of a holder which has begun does not.
	killed := r.start(r.hosts[2])[0]
	kit.Eventually(t, "the member to be on its way", func() bool { return r.cluster.Stats().PeakJoining == 1 })
	r.cluster.HoldProbes(true)
	killed.Stop(syscall.SIGKILL)
	r.cluster.HoldProbes(false)
	waiting := r.start(cutOff, r.hosts[3], r.hosts[4])
	awaitLog(t, "the etcd slot (held by node-2)", waiting...)
	time.Sleep(5 * time.Second)
	s.admin.Env = s.env()
	s.admin.run(0, "lease", "release", "--all")
	kit.Contains(t, s.admin.run(0, "lease", "status").Stdout, "node-2/", "never")
	if running := r.members.Running(); len(running) > 2 {
		t.Fatal(running)
	}
	r.finish(append(r.start(r.hosts[2]), waiting...)...)
	r.grewInOrder(s)
}

func TestEtcdHostWaitsForASickMember(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", rke2Version} {
		cluster, hosts := newCluster(newServer(t, sim.Options{}), version), newHosts(t, 3)
		hosts[0].join(0, cluster)
		hosts[1].join(0, cluster)
		cluster.SetState("node-1", "unavailable")
		p := hosts[2].withAPI(cluster).startJoin(cluster)
		awaitLog(t, "the etcd node node-1, which is unavailable", p)
		if _, registered := cluster.Records()["node-2"]; registered || kit.Exists(hosts[2].path(agentDir+"installer-arguments")) {
			t.Fatal("it began to join")
		}
		cluster.SetState("node-1", "")
		hosts[2].expect(0, p.Wait(), cluster)
	}
}
