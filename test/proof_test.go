package test

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

const (
	rke2Datastore = "var/lib/rancher/rke2/server/db/etcd/member/snap/db"
	enabledUnits  = "etc/systemd/system/multi-user.target.wants"
	// cloudNodeName is a name that RKE2 takes from cloud metadata, and that only the kubelet's certificate shows.
	cloudNodeName = "ip-10-0-0-7.ec2.internal"
	// clean gives the server two settle times to answer, which must be enough on a busy machine.
	patientClean = "NODEGATE_SETTLE_TIME=1500ms"
)

// liveNode is an RKE2 etcd node that has run Kubernetes, and whose own API server can be asked.
type liveNode struct {
	host
	server  *sim.Server
	cluster *sim.Cluster
	own     *owncluster.Server
}

func newLiveNode(t *testing.T, server *sim.Server, name string, byHand bool) liveNode {
	t.Helper()
	n := liveNode{host: newHost(t, name), server: server, own: owncluster.Start(t, cloudNodeName)}
	n.cluster = server.NewDistribution("home-of-"+name, rke2Version)
	n.join(0, n.cluster)
	n.enableUnits()
	n.own.InstallRKE2(t, n.Root)
	// The Node has the name that the cloud gave it, so later runs ask for none.
	n.Env = append(n.Env, "NODEGATE_NODE_NAME=")
	kit.Write(t, n.path(rke2Datastore), "live")
	if byHand {
		kit.Must(t, os.RemoveAll(n.path(stateDir)))
	}
	return n
}

func (n liveNode) enableUnits() {
	for _, unit := range []string{"rancher-system-agent.service", "rke2-server.service"} {
		kit.Write(n.t, n.path("etc/systemd/system/"+unit), "[Service]\n")
		kit.Write(n.t, n.path(enabledUnits+"/"+unit), "")
	}
}

func (n liveNode) disableUnits() { kit.Must(n.t, os.RemoveAll(n.path(enabledUnits))) }

// restoring answers as a Rancher whose restore has voided the credentials of every plan.
func restoring(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
	return strings.Contains(r.URL.Path, "/secrets/") && answer(w, http.StatusUnauthorized, `{"kind": "Status", "code": 401}`)
}

// emptyLists answers as a Rancher whose caches are cold.
func emptyLists(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
	isList := r.URL.Path == "/v3/clusters" || r.URL.Path == "/v3/nodes" || strings.HasPrefix(r.URL.Path, "/v1/")
	return r.Method == http.MethodGet && isList && answer(w, http.StatusOK, `{"type": "collection", "data": []}`)
}

// unvouched is the reason for which a node is spared when Rancher has not vouched for it. Only a saved join then shows a member.
func unvouched(byHand bool) string {
	if byHand {
		return "host-is-foreign"
	}
	return "host-is-member"
}

func forEachLiveNode(t *testing.T, test func(t *testing.T, n liveNode, byHand bool)) {
	t.Parallel()
	for name, byHand := range map[string]bool{"joined by nodegate": false, "joined by hand": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", byHand), byHand)
		})
	}
}

func TestDeniedPlanAloneChangesNothing(t *testing.T) {
	forEachLiveNode(t, func(t *testing.T, n liveNode, byHand bool) {
		n.server.Intercept(restoring)
		n.Env = append(n.Env, "NODEGATE_CLEANUP=force")
		for _, behaviour := range []owncluster.Behaviour{owncluster.NotReady, owncluster.Down, owncluster.Forbidden, owncluster.ProxyPage} {
			n.own.Set(behaviour)
			if byHand {
				kit.Contains(t, n.refused(4, "host-is-foreign", n.cluster), "second source", "not enough")
			} else {
				n.memberFails(6, "member-denied", n.cluster, "--timeout", "5s")
			}
			kit.Contains(t, n.cleanRefused(unvouched(byHand), "--command", commandOf(n.cluster)), "API token", "killall", "--force")
		}
		kit.Contains(t, n.refused(4, "host-is-foreign", n.cluster, "--rejoin"), "nothing else shows that the node is gone")
		n.unchanged(func() { n.fails(4, unvouched(byHand), "seal") }, stateDir)

		n.server.Intercept(nil)
		n.own.Set(owncluster.Ready)
		n.staysMember(n.cluster)
	})
}

func TestADeadlineDuringTheFirstQuestionsDoesNotBlameTheAPIServer(t *testing.T) {
	t.Parallel()
	n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", false)
	n.server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		<-r.Context().Done()
		return true
	})
	if r := n.with("NODEGATE_SETTLE_TIME=1m").join(6, n.cluster, "--timeout", "2s"); reasonOf(r) != "timed-out" {
		t.Error(r)
	}
}

func TestSecondSourceLetsAHostBeCleanedWithNoFlag(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		byHand bool
		prove  func(*liveNode)
		source string
	}{
		"its Node is gone":            {true, func(n *liveNode) { n.own.Set(owncluster.NodeDeleted) }, "has no Node " + cloudNodeName},
		"its credentials are refused": {true, func(n *liveNode) { n.own.Set(owncluster.Unauthorized) }, "refuses the kubelet's credentials"},
		"it is stopped and disabled":  {true, func(n *liveNode) { n.disableUnits() }, "does not start at boot"},
		"Rancher's API has no such cluster": {false, func(n *liveNode) {
			n.Env = append(n.Env, "NODEGATE_API_TOKEN="+sim.APIToken)
		}, "API has no cluster c-m-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", c.byHand)
			n.with(patientClean)
			n.own.Set(owncluster.Down)
			n.cluster.Delete()
			next := n.server.NewDistribution("next", rke2Version)
			n.refused(4, "host-is-foreign", next)

			c.prove(&n)
			kit.Contains(t, n.run(0, "clean", "--dry-run", "--command", commandOf(next)).Stdout, "Evidence:", "denies the host's plan", c.source)
			if result := wantState(t, n.join(0, next), "leftovers"); !kit.Exists(result.Quarantine + "/files/" + rke2Datastore) {
				t.Fatal("the datastore is not in the quarantine")
			}
		})
	}
}

func TestAPITokenThatCannotSeeProvesNothing(t *testing.T) {
	t.Parallel()
	n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", false)
	n.own.Set(owncluster.Down)
	n.cluster.Delete()
	next := n.server.NewDistribution("next", rke2Version)
	for _, token := range []string{sim.ReadOnlyToken, sim.StrangerToken, sim.ScopedToken} {
		n.refused(4, "host-is-foreign", next, "--api-token-file", writeConfig(t, token))
	}
	n.server.Intercept(emptyLists)
	kit.Contains(t, n.refused(4, "host-is-foreign", next, "--dry-run", "--api-token-file", writeConfig(t, sim.APIToken)), "the list of clusters is empty")
}

func TestRKE1NodeNeedsASecondSourceToo(t *testing.T) {
	forEachMember(t, func(t *testing.T, h host, server *sim.Server, old *sim.Cluster) {
		own := owncluster.Start(t, "node")
		own.Install(t, h.Root, owncluster.Login{Kubeconfig: owncluster.RKE1Kubeconfig, CommonName: "system:node"})
		old.Delete()
		next := server.NewCluster()
		kit.Contains(t, h.refused(4, "host-is-foreign", next), "still reports it Ready")
		own.Set(owncluster.Down)
		kit.Contains(t, h.refused(4, "host-is-foreign", next), "stop the cluster's containers")
		own.Set(owncluster.NodeDeleted)
		wantState(t, h.join(0, next), "leftovers")
	})
}

func TestMemberInMaintenanceIsStillAMember(t *testing.T) {
	forEachLiveNode(t, func(t *testing.T, n liveNode, byHand bool) {
		n.with(patientClean)
		n.disableUnits()
		n.own.Set(owncluster.Down)
		kit.Must(t, os.RemoveAll(n.path("var/lib/rancher/rke2/server")))
		n.cleanRefused("host-is-member", "--command", commandOf(n.cluster))
		n.cleanRefused(unvouched(byHand))
		n.unchanged(func() { n.fails(4, unvouched(byHand), "seal") }, stateDir)
		n.memberFails(6, "api-server-unreachable", n.cluster, "--timeout", "3s")
		// A connection file that cannot be parsed shows nothing about the plan.
		kit.Write(t, n.path(agentDir+"rancher2_connection_info.json"), "{")
		n.cleanRefused(unvouched(byHand), "--command", commandOf(n.cluster))
	})
}

func TestForceKeyIsNotEnoughForAMember(t *testing.T) {
	forEachLiveNode(t, func(t *testing.T, n liveNode, byHand bool) {
		n.with(patientClean)
		n.Env = append(n.Env, "NODEGATE_CLEANUP=force")
		kit.Contains(t, n.cleanRefused(unvouched(byHand)), "not enough")
		kit.Contains(t, n.cleanRefused("host-is-member", "--command", commandOf(n.cluster)), "not enough")
		// The key does take a host that is shown to be another's.
		far := newServer(t, sim.Options{Seed: 2}).NewDistribution("far", rke2Version)
		wantState(t, n.join(0, far), "foreign")
	})
}

func TestHandJoinedNodeOfAnotherClusterIsForeign(t *testing.T) {
	t.Parallel()
	n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V28}), "node", true)
	owncluster.Start(t, "node").InstallRKE2(t, n.Root)
	other := n.server.NewDistribution("other", rke2Version)
	kit.Contains(t, n.refused(4, "host-is-foreign", other, "--force"), "has no node named node", "API token")
	kit.Contains(t, n.refused(4, "host-is-foreign", other, "--api-token-file", writeConfig(t, sim.APIToken)), "the command is for the cluster other")
	n.staysMember(n.cluster)
}

// The cleanup is cut off after it has disabled the units, by a server that stops answering.
func TestResumedCleanupGathersItsProofAgain(t *testing.T) {
	t.Parallel()
	n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", true)
	n.own.Set(owncluster.Unauthorized)
	n.server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if !kit.Exists(n.path(enabledUnits + "/rke2-server.service")) {
			return answer(w, http.StatusBadGateway, "")
		}
		return restoring(w, r, next)
	})
	// Under its own name the join would stop before the cleanup, since the cluster still has that Node.
	n.joinFails(6, "cleanup-proof-missing", n.cluster, "--node-name", "anew")

	n.server.Intercept(restoring)
	n.enableUnits()
	n.own.Set(owncluster.Down)
	n.refused(4, "host-is-foreign", n.cluster)
	kit.Contains(t, n.run(3, "check", "--command", commandOf(n.cluster)).Stdout, "(plan: no)", "(own-node: unknown)", "Host state: foreign")
	n.server.Intercept(nil)
	n.disableUnits()
	n.memberFails(6, "api-server-unreachable", n.cluster, "--timeout", "3s")
	kit.Contains(t, n.read(rke2Datastore), "live")
}

func TestInterruptedCleanupOfACloneResumes(t *testing.T) {
	t.Parallel()
	_, _, cluster := joinedHost(t, sim.Options{})
	h := newHost(t, "worker")
	h.join(0, cluster, "--roles", "worker")
	h.settle(cluster)
	kit.Write(t, h.path("etc/machine-id"), "another machine")
	args := []string{"--roles", "worker", "--node-name", "copy", "--address", "192.0.2.9"}
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == http.MethodDelete && answer(w, http.StatusInternalServerError, "")
	})
	h.joinFails(3, "cleanup-docker-failed", cluster, args...)
	h.Docker.Intercept(nil)
	// The host still holds the token and the name of the original, which is a member.
	wantState(t, h.join(0, cluster, args...), "clone")
}

func TestCleanGathersItsProofAgainAfterThePrompt(t *testing.T) {
	t.Parallel()
	t.Run("Rancher has the node again", func(t *testing.T) {
		t.Parallel()
		n := newLiveNode(t, newServer(t, sim.Options{Dialect: sim.V215}), "node", true)
		n.own.Set(owncluster.Unauthorized)
		n.server.Intercept(restoring)
		session := n.onTerminal("clean", "--command", commandOf(n.cluster))
		session.awaitQuestion()
		n.server.Intercept(nil)
		n.unchanged(func() { kit.Contains(t, session.reply("y", 4), "state is now member") })
	})
	t.Run("somebody has joined the host", func(t *testing.T) {
		t.Parallel()
		h := newHost(t, "node")
		kit.Write(t, h.path("var/lib/kubelet/cpu_manager_state"), "old")
		session := h.onTerminal("clean", "--force")
		session.awaitQuestion()
		kit.Write(t, h.path(rke2Datastore), "new")
		h.addContainer("kubelet", container.Config{Image: "rancher/hyperkube:1"})
		h.unchanged(func() { session.reply("y", 4) }, stateDir)
	})
}

func TestUnconfirmedTokenDeletesNothing(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	const scratch = "var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/x/data"
	kit.Write(t, h.path(scratch), "kept")
	h.joinFails(5, "token-unknown", cluster, "--command", strings.Replace(commandOf(cluster), cluster.Token, "wrongtoken123", 1))
	kit.Contains(t, h.read(scratch), "kept")

	// A good token that nothing confirms still joins, as it would with Rancher's own command.
	var stripped atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Header.Get("X-Cattle-Nonce") != "" {
			stripped.Add(1)
			r.Header.Del("X-Cattle-Nonce")
		}
		return r.URL.Path == "/v3/connect" && answer(w, http.StatusNotFound, "")
	})
	kit.Contains(t, h.join(0, cluster).Stderr, "left in place")
	if h.read(scratch) != "kept" || stripped.Load() == 0 {
		t.Fatalf("the file holds %q after %d unsigned answers", h.read(scratch), stripped.Load())
	}
}
