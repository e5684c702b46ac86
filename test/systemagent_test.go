package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

const (
	rke2Version = "v1.30.4+rke2r1"
	agentPath   = "/v3/connect/agent"
	cattleID    = "etc/rancher/agent/cattle-id"
	agentDir    = "var/lib/rancher/agent/"
	interlock   = agentDir + "interlock/restart-pending"
)

func newRKE2(t *testing.T, dialect sim.Dialect) (host, *sim.Server, *sim.Cluster) {
	t.Helper()
	server := newServer(t, sim.Options{Dialect: dialect})
	return newHost(t, "node"), server, server.NewDistribution("prod", rke2Version)
}

func (h host) read(name string) string {
	content, _ := os.ReadFile(h.path(name))
	return string(content)
}

func (h host) enableAgent() {
	kit.Write(h.t, h.path("etc/systemd/system/multi-user.target.wants/rancher-system-agent.service"), "")
}

func TestTwentyHostsMakeTwentyMachines(t *testing.T) {
	t.Parallel()
	server, hosts := newServer(t, sim.Options{Dialect: sim.V215}), newHosts(t, 20)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method != http.MethodGet && r.UserAgent() != stock.AgentName {
			t.Errorf("nodegate sent %s %s", r.Method, r.URL)
		}
		return false
	})
	cluster := server.NewDistribution("prod", rke2Version)
	for _, r := range joinAll(t, hosts, cluster) {
		if got := wantState(t, r, "fresh").Outcome; got["kubeletHealthy"].State != "yes" || got["agentRunning"].State != "unknown" {
			t.Fatal(r)
		}
	}
	if machines := cluster.Machines(); len(machines) != 20 {
		t.Fatalf("%d Machines", len(machines))
	}
}

func TestInstallerGetsTheSettingsAndNoTokenInItsArguments(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V28)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if id := r.Header.Get("X-Cattle-Id"); r.URL.Path == agentPath && h.read(cattleID) != id+"\n" {
			t.Errorf("the id %q was sent before it was in its file", id)
		}
		return false
	})
	command := cluster.Command(`HTTPS_PROXY="http://proxy.invalid:3128" NO_PROXY="127.0.0.0/8" DEBUG=1`) + " --taints gpu:NoSchedule"
	kit.Contains(t, h.join(0, cluster, "--command", command).Stderr, "installer: [INFO] Using the token [redacted]")

	if m := cluster.Machines()[0]; len(m.ID) != 63 || m.NodeName != "node" || m.Labels != "cattle.io/os=linux" || m.Taints != "gpu=:NoSchedule" || !m.Etcd {
		t.Errorf("%+v", m)
	}
	arguments, environment := h.read(agentDir+"installer-arguments"), h.read(agentDir+"installer-environment")
	kit.Contains(t, arguments, "--server "+server.URL, "--ca-checksum "+server.Checksum(), "--node-name node", "--etcd")
	kit.Contains(t, environment, "CATTLE_TOKEN="+cluster.Token, "HTTPS_PROXY=http://proxy.invalid:3128", "NO_PROXY=127.0.0.1,127.0.0.0/8")
	if strings.Contains(arguments, cluster.Token) || strings.Contains(environment, "DEBUG=") {
		t.Error(arguments, environment)
	}
}

func TestWrongTokenExits5OnEveryVersion(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sim.Dialect{sim.V26, sim.V28, sim.V215} {
		h, server, cluster := newRKE2(t, dialect)
		if dialect == sim.V26 {
			// With no other way to ask, the 401 has to tell.
			server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.URL.Path == "/v3/connect/config" {
					http.NotFound(w, r)
				}
				return r.URL.Path == "/v3/connect/config"
			})
		}
		command := commandOf(cluster)
		cluster.RotateToken()
		if h.joinFails(5, "token-unknown", cluster, "--command", command); kit.Exists(h.path(cattleID)) {
			t.Errorf("%s: an id with no Machine was left", dialect)
		}
		kit.Write(t, h.path("var/lib/rancher/rke2/server/db/etcd/name"), "old")
		h.refused(5, "token-unknown", cluster, "--command", command)
		wantState(t, h.join(0, cluster), "leftovers")
	}
}

func TestPassingRefusalsKeepOneIdentity(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	refusals := make(chan [2]string, 10)
	for _, refusal := range [][2]string{
		{"401", ""}, {"503", ""}, {"500", `secrets "custom-1" already exists`}, {"500", "Operation cannot be fulfilled on machines.cluster.x-k8s.io"},
		{"500", "timeout waiting for c-m-1/custom-1 to be ready"}, {"500", "timeout waiting for plan"}, {"500", "could not start secret watch for token secret"},
		{"500", "machine not found by request"}, {"502", "<html>"}, {"200", "<html>"},
	} {
		refusals <- refusal
	}
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if r.URL.Path != agentPath || len(refusals) == 0 {
			return false
		}
		// The Machine is made all the same.
		next.ServeHTTP(httptest.NewRecorder(), r)
		refusal, status := <-refusals, 0
		_, _ = fmt.Sscan(refusal[0], &status)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, refusal[1])
		return true
	})
	if h.join(0, cluster); len(cluster.Machines()) != 1 || len(refusals) != 0 {
		t.Fatal(cluster.Machines())
	}
}

func TestPreflightMakesNoMachine(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if strings.HasPrefix(r.URL.Path, "/v3/connect/") && r.URL.Path != "/v3/connect/config" {
			t.Errorf("%s registers", r.URL)
		}
		return false
	})
	kit.Contains(t, h.check(0, "--command", commandOf(cluster)), "token=pass", "docker=skipped")
	h.unchanged(func() { h.join(0, cluster, "--dry-run") })
	h.refused(3, "hostname", cluster, "--node-name", "localhost")
}

func TestTrustAsTheInstallerDecidesIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		strict, inSystemStore bool
		checksum              string
		reason                string
	}{
		{false, true, "stale", ""}, {false, true, "none", ""}, {false, false, "stale", "ca-checksum-mismatch"}, {false, false, "none", "certificate-untrusted"},
		{true, false, "right", ""}, {true, true, "right", ""}, {true, true, "stale", "ca-checksum-mismatch"}, {true, true, "none", "strict-ca-without-checksum"},
	} {
		server, h := newServer(t, sim.Options{Dialect: sim.V211, SystemStore: !c.strict, PublicCA: c.checksum == "none"}), newHost(t, "node")
		cluster := server.NewDistribution("prod", rke2Version)
		if c.inSystemStore {
			kit.Write(t, h.path("store.pem"), server.CA)
			h.Env = append(h.Env, "SSL_CERT_FILE="+h.path("store.pem"))
		}
		command := withoutChecksum(cluster) + map[string]string{"right": " -c " + server.Checksum(), "stale": " -c " + strings.Repeat("ab", 32)}[c.checksum]
		if c.reason == "" {
			h.join(0, cluster, "--dry-run", "--command", command)
		} else {
			h.joinFails(3, c.reason, cluster, "--dry-run", "--command", command)
		}
	}
}

func TestKilledSystemAgentJoinResumes(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V28)
	kill := func(when func()) {
		p := h.startJoin(cluster, "--force")
		when()
		p.Stop(syscall.SIGKILL)
	}
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, next http.Handler) bool {
		if r.URL.Path == agentPath {
			next.ServeHTTP(httptest.NewRecorder(), r)
			<-r.Context().Done()
		}
		return r.URL.Path == agentPath
	})
	cluster.Pause(true)
	kill(func() { kit.Eventually(t, "the Machine", func() bool { return len(cluster.Machines()) == 1 }) })
	server.Intercept(nil)
	kill(func() { h.awaitPhase("handover") })
	if kit.Exists(h.path(agentDir + "installer-arguments")) {
		t.Fatal("the installer ran before there was a plan")
	}
	cluster.Pause(false)
	cluster.HoldProbes(true)
	h.Env = append(h.Env, "NODEGATE_ENV=STANDIN_BEFORE_START=exec sleep 60")
	kill(func() {
		kit.Eventually(t, "the installer", func() bool { return kit.Exists(h.path(agentDir + "installer-environment")) })
	})
	h.Env = h.Env[:len(h.Env)-1]
	kill(func() {
		kit.Eventually(t, "the probes", func() bool { return strings.Contains(h.status().WaitingFor, "calico, etcd, kube-apiserver") })
	})
	cluster.HoldProbes(false)

	wantState(t, h.join(0, cluster), "joining")
	if runs := strings.Count(h.read(agentDir+"installer-arguments"), "\n"); len(cluster.Machines()) != 1 || runs != 2 || kit.Exists(h.path(interlock)) {
		t.Fatalf("%d runs of the installer, and Machines %+v", runs, cluster.Machines())
	}
}

func TestStopEndsTheInstallersChildren(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V28)
	h.Env = append(h.Env, `NODEGATE_ENV=STANDIN_BEFORE_START=sleep 300 & echo $! >"$var/child"; wait`)
	p := h.startJoin(cluster)
	kit.Eventually(t, "the child", func() bool { return strings.HasSuffix(h.read(agentDir+"child"), "\n") })
	p.Stop(syscall.SIGTERM)
	kit.Eventually(t, "the child to end", func() bool {
		commandLine, _ := os.ReadFile("/proc/" + strings.TrimSpace(h.read(agentDir+"child")) + "/cmdline")
		return len(commandLine) == 0
	})
	if kit.Exists(h.path(interlock)) {
		t.Fatal("the interlock was left")
	}
	h.Env = append(h.Env, "NODEGATE_ENV=STANDIN_BEFORE_START=echo '[FATAL] no curl'; exit 1")
	kit.Contains(t, h.joinFails(3, "installer-failed", cluster).Stderr, "[FATAL] no curl")
}

func TestWaitForAPlanNamesTheRolesAndUndoesNothing(t *testing.T) {
	t.Parallel()
	server, etcd := newServer(t, sim.Options{}), newHost(t, "etcd")
	cluster := server.NewDistribution("edge", "v1.30.4+k3s1")
	kit.Contains(t, etcd.joinFails(6, "plan-awaited", cluster, "--roles", "etcd", "--timeout", "6s").Stderr, "is registered", "controlplane, worker")
	rest := newHost(t, "rest")
	p := rest.startJoin(cluster, "--roles", "controlplane,worker")
	// A K3s node with only the etcd role has no probes, and its kubelet is watched all the same.
	if got := wantState(t, etcd.join(0, cluster, "--roles", "etcd"), "joining").Outcome["kubeletHealthy"].State; got != "yes" || len(cluster.Machines()) != 2 {
		t.Fatal(got, cluster.Machines())
	}
	rest.expect(0, p.Wait(), cluster)
}

func TestFailedPlans(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V28)
	h.Env = append(h.Env, "NODEGATE_SETTLE_TIME=2s")
	kit.Write(t, h.path(stock.FailureFile), "joining with "+sim.PlanSecret+": etcdserver: too many learner members in cluster")
	p := h.startJoin(cluster)
	awaitLog(t, "etcd's one seat", p)
	kit.Must(t, os.Remove(h.path(stock.FailureFile)))
	kit.Contains(t, h.expect(0, p.Wait(), cluster).Stderr, "the plan failed: joining with [redacted]")

	h, _, cluster = newRKE2(t, sim.V28)
	kit.Write(t, h.path(stock.FailureFile), "Node password rejected, duplicate hostname")
	kit.Contains(t, h.joinFails(5, "node-password", cluster).Stderr, "nodegate remove")

	h, _, cluster = newRKE2(t, sim.V215)
	kit.Write(t, h.path(stock.FailureFile), "failed to get image")
	kit.Contains(t, h.joinFails(3, "plan-abandoned", cluster).Stderr, "will not try it again: failed to get image")
}

func TestAnotherMachinesAnswerIsRefused(t *testing.T) {
	t.Parallel()
	first, server, cluster := newRKE2(t, sim.V28)
	first.join(0, cluster)
	second, other := newHost(t, "second"), server.NewDistribution("other", rke2Version)
	kit.Contains(t, second.joinFails(4, "machine-of-another-host", other, "--command", other.Command("CATTLE_ID="+cluster.Machines()[0].ID)).Stderr,
		"node-name is node, not second")

	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path == agentPath {
			_, _ = io.WriteString(w, stock.ConnectionFile(server.URL, server.CA, "t", "c-abcde", "imported-1-machine-plan"))
		}
		return r.URL.Path == agentPath
	})
	kit.Contains(t, newHost(t, "third").joinFails(5, "plan-of-another-kind", other).Stderr, "imported-1")
}

func TestSystemAgentHostStates(t *testing.T) {
	t.Parallel()
	for _, byHand := range []bool{false, true} {
		h, server, cluster := newRKE2(t, sim.V28)
		h.join(0, cluster)
		h.enableAgent()
		kit.Write(t, h.path("etc/rancher/node/password"), "kept")
		if byHand {
			kit.Must(t, os.RemoveAll(h.path(stateDir)))
		} else {
			kit.Contains(t, h.refused(4, "host-is-foreign", server.NewDistribution("other", rke2Version)), "prod")
		}
		own := commandOf(cluster)
		h.staysMember(cluster, "--force")
		h.cleanRefused("host-is-member", "--command", own)
		h.cleanRefused(unvouched(byHand))
		h.refused(4, "host-is-foreign", server.NewCluster())
		kit.Contains(t, h.refused(4, "host-is-foreign", newServer(t, sim.Options{Seed: 2}).NewDistribution("far", rke2Version)), "another server")

		// An ingress that answers for a server that is down says nothing about the plan.
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			http.NotFound(w, r)
			return true
		})
		h.staysMember(cluster, atBoot)
		server.Intercept(nil)
		cluster.RotateToken()
		if byHand {
			// Nothing ties a token that has been deleted to this host.
			h.memberFails(6, "member-cluster-unknown", cluster, "--command", own, "--timeout", "5s")
		} else {
			h.staysMember(cluster, "--command", own)
		}
		h.staysMember(cluster)

		old := h.read(cattleID)
		cluster.DeleteMachine("node")
		if !byHand {
			h.refused(4, "host-has-left", cluster)
		}
		wantState(t, h.join(0, cluster, "--rejoin"), "leftovers")
		if h.read(cattleID) == old || h.read("etc/rancher/node/password") != "kept" {
			t.Fatal("want a new id, and the same node password")
		}
	}
}

func TestHostMovesBetweenRKE1AndRKE2(t *testing.T) {
	t.Parallel()
	h, server, rke1 := joinedHost(t, sim.Options{Dialect: sim.V28})
	h.settle(rke1)
	rke2 := server.NewDistribution("prod", rke2Version)
	h.refused(4, "host-is-foreign", rke2)
	rke1.Delete()
	if wantState(t, h.join(0, rke2), "leftovers"); len(h.containers()) != 0 {
		t.Fatal(h.containers())
	}
	h.enableAgent()
	rke2.Delete()
	wantState(t, h.join(0, server.NewCluster()), "leftovers")
}

func TestTwoClonesOfADirtyTemplateBecomeTwoMachines(t *testing.T) {
	t.Parallel()
	template, _, cluster := newRKE2(t, sim.V28)
	template.join(0, cluster)
	template.enableAgent()
	kit.Write(t, template.path("etc/rancher/node/password"), "the template's")
	original := cluster.Machines()[0]
	for _, clone := range newHosts(t, 2) {
		// The disk is put in place whole, since the host's agent starts to write to it as soon as it finds a connection file.
		disk := clone.Root + ".copy"
		kit.Must(t, os.CopyFS(disk, os.DirFS(template.Root)))
		kit.Write(t, disk+"/etc/machine-id", "machine "+clone.Name)
		kit.Must(t, os.RemoveAll(clone.Root))
		kit.Must(t, os.Rename(disk, clone.Root))
		if wantState(t, clone.join(0, cluster, "--roles", "worker"), "clone"); kit.Exists(clone.path("etc/rancher/node/password")) {
			t.Error("a clone kept the node password")
		}
	}
	if m := cluster.Machines(); len(m) != 3 || m[0].ID != original.ID || m[1].ID == m[2].ID || !cluster.Healthy("node") {
		t.Fatalf("%+v", m)
	}
}

func TestTokenFileAndLookedUpCommand(t *testing.T) {
	t.Parallel()
	h, server, rke2 := newRKE2(t, sim.V215)
	kit.Write(t, h.path("token"), rke2.Token+"\n")
	h.join(0, rke2, "--command", strings.Replace(commandOf(rke2), rke2.Token, "{token}", 1), "--config", writeConfig(t, "tokenFile: "+h.path("token")))

	older := newServer(t, sim.Options{Dialect: sim.V28})
	for server, cluster := range map[*sim.Server]*sim.Cluster{server: rke2, older: older.NewCluster()} {
		h := newHost(t, "looked-up")
		// The version's images would come from a public registry, so it is hidden.
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if strings.HasPrefix(r.URL.Path, "/v1/") {
				_, _ = io.WriteString(w, `{"data": []}`)
			}
			return strings.HasPrefix(r.URL.Path, "/v1/")
		})
		kit.Write(t, h.path("etc/nodegate/config.yaml"), fmt.Sprintf("server: %s\ncaChecksum: %s\napiToken: %s\ncluster: %s\nroles: all\nenv: [%s]",
			server.URL, server.Checksum(), sim.APIToken, cluster.Name, fastAgent))
		join := func(state string) { wantState(t, h.expect(0, h.Start("join", "-o", "json").Wait(), cluster), state) }
		cluster.RotateToken()
		join("fresh")
		cluster.RotateToken()
		join("member")
		server.Stop()
		join("member")
	}
}

// The plan Secret lives on a real API server here, behind the one-Secret role that Rancher gives a Machine.
func TestPlanSecretOnARealAPIServer(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	h, server, cluster := newRKE2(t, sim.V215)
	const namespace = "/namespaces/default/"
	admin := func(method, path, body string) string {
		status, answer := api.Do(t, kube.AdminToken, method, path, body)
		if status >= http.StatusBadRequest {
			t.Fatalf("%s %s: %s", method, path, answer)
		}
		return answer
	}
	id := strings.Repeat("a", 63)
	name := sim.MachineName(id) + "-machine-plan"
	plan, err := json.Marshal(map[string][]byte{"plan": []byte(`{"instructions": [{"name": "install"}]}`)})
	kit.Must(t, err)
	admin("POST", "/api/v1"+namespace+"serviceaccounts", `{"metadata": {"name": "machine"}}`)
	admin("POST", "/api/v1"+namespace+"secrets", fmt.Sprintf(`{"metadata": {"name": %q}, "data": %s}`, name, plan))
	admin("POST", "/apis/rbac.authorization.k8s.io/v1"+namespace+"roles", fmt.Sprintf(
		`{"metadata": {"name": "machine"}, "rules": [{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [%q], "verbs": ["get", "list", "watch", "update"]}]}`, name))
	admin("POST", "/apis/rbac.authorization.k8s.io/v1"+namespace+"rolebindings",
		`{"metadata": {"name": "machine"}, "roleRef": {"kind": "Role", "name": "machine"}, "subjects": [{"kind": "ServiceAccount", "name": "machine", "namespace": "default"}]}`)
	var issued struct{ Status struct{ Token string } }
	kit.Must(t, json.Unmarshal([]byte(admin("POST", "/api/v1"+namespace+"serviceaccounts/machine/token", `{"spec": {}}`)), &issued))

	local := localCluster(t, api)
	var reads atomic.Int32
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		switch {
		case r.URL.Path == agentPath:
			_, _ = io.WriteString(w, stock.ConnectionFile(server.URL, server.CA, issued.Status.Token, "default", name))
		case strings.HasPrefix(r.URL.Path, "/api/"):
			reads.Add(1)
			r.URL.Path = "/k8s/clusters/local" + r.URL.Path
			local.ServeHTTP(w, r)
		default:
			return false
		}
		return true
	})
	h.Env = append(h.Env, "NODEGATE_ENV=CATTLE_ID="+id, "NODEGATE_SETTLE_TIME=2s")
	if r := h.join(0, cluster); strings.Contains(r.String(), issued.Status.Token) || reads.Load() == 0 {
		t.Fatal(r)
	}
	h.staysMember(cluster)
	admin("DELETE", "/api/v1"+namespace+"secrets/"+name, "")
	h.refused(4, "host-has-left", cluster)
}

func TestNewTokenIsNotANewClusterOn215(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V215)
	cluster.Pause(true)
	p := h.startJoin(cluster)
	h.awaitPhase("handover")
	p.Stop(syscall.SIGTERM)
	cluster.RotateToken()
	cluster.Pause(false)
	if wantState(t, h.join(0, cluster), "joining"); len(cluster.Machines()) != 1 {
		t.Fatal(cluster.Machines())
	}
	cluster.DeleteMachine("node")
	h.joinFails(4, "host-has-left", cluster)
	cluster.RotateToken()
	h.refused(4, "host-has-left", cluster)
}

// memberWithoutState is an RKE2 member of which nodegate has no record, as if a person had joined it.
func memberWithoutState(t *testing.T) (host, *sim.Server, *sim.Cluster) {
	t.Helper()
	h, server, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster)
	h.enableAgent()
	kit.Must(t, os.RemoveAll(h.path(stateDir)))
	return h, server, cluster
}

func TestMemberIsToldFromAnotherClustersByName(t *testing.T) {
	t.Parallel()
	h, server, _ := memberWithoutState(t)
	other := server.NewDistribution("other", rke2Version)
	kit.Contains(t, h.refused(4, "host-is-foreign", other), "has no node named node")
	// A node of the same name in the other cluster leaves the question open.
	other.AddMachine("node", "etcd", "controlplane", "worker")
	kit.Eventually(t, "the namesake", func() bool { return other.NodeStates()["node"] == "active" })
	if got := h.staysMember(other).Outcome["registered"].State; got != "unknown" {
		t.Errorf("registered is %s, for a cluster that does not have this host's Machine", got)
	}
	named := func(name string) string {
		return writeConfig(t, fmt.Sprintf("server: %s\ncaChecksum: %s\napiToken: %s\ncluster: %s\nroles: all", server.URL, server.Checksum(), sim.APIToken, name))
	}
	h.fails(4, "host-is-foreign", "join", "--config", named("other"))
	server.Stop()
	kit.Contains(t, h.run(0, "join", atBoot, "--config", named("prod")).Stdout, "member")
}

func TestStaleConnectionDoesNotCondemnAStandaloneCluster(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V28)
	h.join(0, cluster)
	cluster.Delete()
	kit.Write(t, h.path("etc/systemd/system/multi-user.target.wants/k3s.service"), "")
	kit.Contains(t, h.refused(4, "host-is-foreign", server.NewDistribution("next", rke2Version)), "Rancher did not set it up")
}

func TestVerdictFromAnOutageCleansNothing(t *testing.T) {
	t.Parallel()
	h, server, cluster := memberWithoutState(t)
	// The server denies the plan for as long as it cannot confirm the token, and then recovers.
	// Until then the host's own cluster seems to agree.
	var tries atomic.Int32
	own := owncluster.Start(t, "node")
	own.InstallRKE2(t, h.Root)
	own.Set(owncluster.Unauthorized)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Header.Get("X-Cattle-Nonce") != "" {
			if tries.Load() >= 1 {
				own.Set(owncluster.Ready)
			}
			return tries.Add(1) <= 2 && answer(w, http.StatusInternalServerError, "")
		}
		if tries.Load() < 2 && r.URL.Path == "/v3/connect" {
			return answer(w, http.StatusBadGateway, "")
		}
		return tries.Load() < 2 && strings.Contains(r.URL.Path, "/secrets/") && answer(w, http.StatusUnauthorized, `{"kind": "Status"}`)
	})
	h.unchanged(func() { wantState(t, h.join(0, cluster), "member") }, stateDir)
}

func TestNewHardwareDoesNotCloneAMachine(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V28)
	h.Env = append(h.Env, "NODEGATE_ADDRESS=")
	h.join(0, cluster, "--node-name", "n-{random}")
	h.enableAgent()
	kit.Write(t, h.path("etc/machine-id"), "regenerated")
	h.staysMember(cluster, "--node-name", "n-{random}")
}
