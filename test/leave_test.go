package test

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func (h host) startLeave(c *sim.Cluster, args ...string) *fleet.Process {
	return h.withAPI(c).Start(append([]string{"leave", "--yes", "--command", commandOf(c)}, args...)...)
}

func (h host) leave(code int, c *sim.Cluster, args ...string) fleet.Result {
	h.t.Helper()
	return h.expect(code, h.startLeave(c, args...).Wait(), c)
}

// joinedCluster has one host for each entry of roles.
func joinedCluster(t *testing.T, version string, roles ...string) ([]host, *sim.Server, *sim.Cluster) {
	t.Helper()
	server, hosts := newServer(t, sim.Options{Backoff: time.Second}), newHosts(t, len(roles))
	cluster := newCluster(server, version)
	joinTogether(hosts, cluster, roles...)
	return hosts, server, cluster
}

func joinTogether(hosts []host, c *sim.Cluster, roles ...string) {
	c.Pause(true)
	var running []*fleet.Process
	for i, h := range hosts {
		running = append(running, h.startJoin(c, "--roles", roles[i]))
	}
	awaitLog(hosts[0].t, "registered as", running...)
	c.Pause(false)
	for i, h := range hosts {
		if h.expect(0, running[i].Wait(), c); c.Version == "" {
			h.settle(c)
		} else {
			h.enableAgent()
		}
	}
}

// After two have left, three members should bear the loss of one more.
func TestLeaveOrder(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	fiveMembers := func(t *testing.T) (r etcdRig, leaving, staying []host) {
		t.Parallel()
		r = newEtcdRig(t, "")
		joinTogether(r.hosts, r.cluster, slices.Repeat([]string{allRoles}, 5)...)
		leader := r.members.Leader(t.Context(), "node-0")
		i := slices.IndexFunc(r.hosts, func(h host) bool { return h.Name == leader })
		hosts := slices.Concat(r.hosts[i:], r.hosts[:i])
		return r, hosts[:2], hosts[2:]
	}
	t.Run("nodegate", func(t *testing.T) {
		r, leaving, staying := fiveMembers(t)
		s := initSlots(t, api, 1)
		var running []*fleet.Process
		for _, h := range leaving {
			h.Env = append(h.Env, s.env()...)
			running = append(running, h.startLeave(r.cluster))
		}
		r.finish(running...)
		if voters := r.voters(staying[0].Name); !slices.Equal(voters, r.members.Running()) || len(voters) != 3 || len(s.holders()) != 0 {
			t.Fatalf("members %v, running %v, holders %v", voters, r.members.Running(), s.holders())
		}
		if changes := r.cluster.Stats().Changes; len(changes) != 4 || !strings.HasPrefix(changes[1], "DELETE") {
			t.Fatalf("want one to be deleted before the other is drained: %v", changes)
		}
		r.members.Kill(staying[1].Name)
		kit.Must(t, r.members.Write(t.Context(), staying[0].Name))
	})
	t.Run("control: both deleted at once", func(t *testing.T) {
		r, leaving, staying := fiveMembers(t)
		r.cluster.Remove(leaving[0].Name, leaving[1].Name)
		kit.Eventually(t, "the removal", func() bool { return len(r.cluster.Records()) == 3 })
		// The second removal went to a leader that had just been removed, so etcd still counts on that member.
		r.members.Kill(staying[1].Name)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if r.members.Write(ctx, staying[0].Name) == nil {
			t.Fatalf("quorum was kept, with the members %v", r.voters(staying[0].Name))
		}
	})
}

func TestLeaveUnderALease(t *testing.T) {
	t.Parallel()
	s, server, hosts := initSlots(t, kube.Start(t), 5), newServer(t, sim.Options{Backoff: time.Second}), newHosts(t, 6)
	cluster := server.NewCluster()
	for _, h := range hosts {
		h.Env = append(h.Env, s.env()...)
	}
	joinTogether(hosts[:3], cluster, "controlplane", "controlplane", "etcd,worker")
	hosts[3].join(0, cluster, "--roles", "etcd")
	hosts[4].join(0, cluster, "--roles", "etcd")

	// A refused delete leaves the slot free.
	hosts[4].leave(5, cluster, "--api-token-file", writeConfig(t, sim.ReadOnlyToken))
	if len(s.holders()) != 0 {
		t.Fatal(s.holders())
	}

	// A host that waits for a sick node does not keep that node from leaving.
	cluster.SetState("node-4", "unavailable")
	replacement := hosts[5].withAPI(cluster).startJoin(cluster, "--roles", "etcd")
	awaitLog(t, "the etcd node node-4", replacement)
	hosts[4].leave(0, cluster)
	hosts[5].expect(0, replacement.Wait(), cluster)

	hosts[3].Env = append(hosts[3].Env, "NODEGATE_LEASE_KUBECONFIG=")
	kit.Contains(t, hosts[3].leave(4, cluster).Stderr, "joined with a lease")

	first, second := hosts[0].startLeave(cluster), hosts[1].startLeave(cluster)
	if a, b := first.Wait(), second.Wait(); a.Code+b.Code != 4 || a.Code*b.Code != 0 {
		t.Fatalf("want just one of the last two control-plane nodes to leave: %s\n%s", a, b)
	}
}

func forEachMethod(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for name, version := range map[string]string{"RKE1": "", "RKE2": rke2Version} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func TestLeaveRefusesWhatTheClusterWouldNotSurvive(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		hosts, _, cluster := joinedCluster(t, version, "etcd,worker", "etcd", "etcd,controlplane", "worker")
		kit.Contains(t, hosts[3].fails(2, "api-token-needed", "leave", "--command", commandOf(cluster)).Stderr, "API token")
		cluster.SetState("node-0", "drained")
		kit.Contains(t, hosts[3].stays(4, "last-of-role", cluster, "--force"), "role worker")
		cluster.SetState("node-0", "")
		kit.Contains(t, hosts[2].stays(4, "last-of-role", cluster, "--force"), "role controlplane")
		for _, state := range []string{"unavailable", sim.DrainedAndDown} {
			cluster.SetState("node-1", state)
			kit.Contains(t, hosts[0].stays(4, "quorum-at-risk", cluster, "--force"), "node-1")
		}
		kit.Contains(t, hosts[1].stays(0, "", cluster, "--dry-run"), "can spare node-1")
		cluster.SetState("node-1", "registering")
		kit.Write(t, hosts[1].path("var/lib/rancher/rke2/server/db/etcd/name"), "node-1")
		hosts[1].stays(4, "etcd-member-half-joined", cluster, "--force")
		cluster.SetState("node-1", "")
		cluster.Pause(true)
		p := hosts[1].startLeave(cluster)
		awaitLog(t, "Rancher to remove the node", p)
		// The cluster still says that it is active, and the member is still in it.
		if time.Sleep(time.Second); !kit.Exists(hosts[1].path(cattleID)) && !kit.Exists(hosts[1].path("var/lib/etcd/member")) {
			t.Fatal("the host was cleaned too early")
		}
		cluster.Pause(false)
		hosts[1].expect(0, p.Wait(), cluster)
		hosts[0].stays(4, "etcd-two-members", cluster)
		hosts[0].stays(5, "api-token-refused", cluster, "--force", "--api-token-file", writeConfig(t, "token-gone:expired"))
		hosts[0].stays(5, "api-read-only", cluster, "--force", "--api-token-file", writeConfig(t, sim.ReadOnlyToken))
		cluster.SetState("node-0", sim.DrainFails)
		hosts[0].unchanged(func() { kit.Contains(t, hosts[0].leave(3, cluster, "--force").Stderr, "default/lone") }, stateDir)
		cluster.SetState("node-0", "")
		hosts[0].leave(0, cluster, "--force")
		if got, want := cluster.Stats().Changes, []string{"DELETE node-1", "POST node-0 drain", "POST node-0 drain", "DELETE node-0"}; !slices.Equal(got, want) {
			t.Fatal(got)
		}
	})
}

func TestKilledLeaveResumesAndStaysOut(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		hosts, server, cluster := joinedCluster(t, version, allRoles, allRoles, allRoles)
		h := hosts[2]
		// As if a person had joined it.
		kit.Must(t, os.RemoveAll(h.path(stateDir)))
		// killAt lets the other side carry out a request, and kills leave before it has the answer.
		killAt := func(method string, onDocker bool) {
			reached, killed := make(chan struct{}), make(chan struct{})
			hold := sync.OnceFunc(func() { close(reached); <-killed })
			server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.Method == method && !onDocker {
					hold()
				}
				return false
			})
			h.Docker.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
				if r.Method == method && onDocker {
					hold()
				}
				return false
			})
			p := h.startLeave(cluster)
			select {
			case <-reached:
			case <-time.After(time.Minute):
				t.Fatalf("never sent %s: %s", method, p.Stop(syscall.SIGKILL))
			}
			p.Stop(syscall.SIGKILL)
			close(killed)
		}
		killAt(http.MethodPost, false)
		killAt(http.MethodDelete, false)
		kit.Eventually(t, "the removal", func() bool { return len(cluster.Records())+len(cluster.Machines()) == 2 })
		if version == "" {
			killAt(http.MethodDelete, true)
		}
		h.joinFails(4, "host-has-left", cluster)

		kit.Contains(t, h.leave(0, cluster).Stdout, "node-2 has left", "Quarantine")
		if len(h.containers()) != 0 || kit.Exists(h.path(cattleID)) || kit.Exists(h.path("var/lib/etcd/member")) {
			t.Fatal("the host was not cleaned")
		}
		h.stays(0, "", cluster)
		h.refused(4, "host-has-left", cluster)
		h.join(0, cluster, "--rejoin")
	})
}

func TestLeaveDeletesOnlyItsOwnNode(t *testing.T) {
	t.Parallel()
	hosts, server, cluster := joinedCluster(t, "", allRoles, "worker")
	stranger := newHost(t, "node-1")
	stranger.stays(4, "leave-names-other-cluster", cluster)
	hosts[1].stays(4, "leave-names-other-cluster", server.NewCluster())

	successor := stock.Node{RequestedHostname: "node-1", Worker: true}
	successor.CustomConfig.Address = stranger.Address
	cluster.AddNode(successor)
	hosts[1].stays(4, "node-not-listed", cluster)
	// As if a person had joined it.
	kit.Must(t, os.RemoveAll(hosts[1].path(stateDir)))
	hosts[1].stays(4, "node-not-listed", cluster)
}

func TestLeaveWithdrawsAHostThatNeverCameUp(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		h, cluster := newHost(t, "node"), newCluster(newServer(t, sim.Options{}), version)
		p := h.startJoin(cluster, "--roles", "etcd")
		awaitLog(t, "if the cluster is new, it also needs", p)
		p.Stop(syscall.SIGTERM)
		kit.Contains(t, h.doctor(3, cluster), "missing-roles", "controlplane, worker")
		if h.leave(0, cluster); len(cluster.Records())+len(cluster.Machines()) != 0 {
			t.Fatal(cluster.Stats())
		}
	})
}
