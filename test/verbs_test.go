package test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestSecondRoundOfChecksStopsBeforeTheInstaller(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.Configure(sim.Spec{Config: map[string]string{"profile": "cis"}})
	kit.Write(t, h.path("proc/sys/kernel/panic"), "0")
	kit.Contains(t, h.joinFails(3, "cis", cluster).Stderr, "registered as node", "the CIS profile needs the etcd user and group, and kernel.panic = 10")
	if kit.Exists(h.path(agentDir + "installer-arguments")) {
		t.Fatal("the installer ran")
	}
	kit.Write(t, h.path("proc/sys/kernel/panic"), "10")
	kit.Write(t, h.path("etc/passwd"), "etcd:x:9:9")
	kit.Write(t, h.path("etc/group"), "etcd:x:9")
	h.join(0, cluster)
	wantMachines(t, cluster, 1)
}

func TestDryRunShowsTheWholePlan(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V211)
	kit.Write(t, h.path("proc/sys/net/ipv4/ip_forward"), "0")
	h.Env = append(h.Env, "NODEGATE_PREFETCH=true")
	h.unchanged(func() {
		said := h.run(0, "join", "--dry-run", "--command", commandOf(cluster), "--roles", "worker", "--kubernetes-version", rke2Version).Stdout
		kit.Contains(t, said, server.URL, cluster.ID, "worker", "set net.ipv4.ip_forward = 1", runtimeImage)
	})
}

func TestCheckLeadsWithWhatIsWrongAndNeverPassesByDefault(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	kit.Write(t, h.path("proc/meminfo"), "SwapTotal: 2097152 kB")
	if said := h.run(0, "check").Stdout; !strings.HasPrefix(said, "warn") || strings.Contains(said, "architecture") {
		t.Errorf("the output is:\n%s", said)
	}
	kit.Contains(t, h.run(0, "check", "--all").Stdout, "architecture")
	kit.Contains(t, h.run(3, "check", "--strict").Stdout, "fail     swap")
	kit.Contains(t, h.run(3, "check", "--command", commandOf(cluster)).Stdout, "fail     roles")
	if r := h.Start("check", "--timeout", "1ms").Wait(); r.Code == 0 {
		t.Errorf("it passed with no time to look: %s", r)
	}
}

func TestJoinWaitsForTheLockOfAPull(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	pull := h.Start("pull", "--image", "127.0.0.1:1/rancher/rke2-runtime:v1")
	awaitLog(t, "trying again", pull)
	join := h.startJoin(cluster)
	awaitLog(t, "another nodegate on this host", join)
	pull.Stop(syscall.SIGINT)
	h.expect(0, join.Wait(), cluster)
	kit.Contains(t, h.run(0, "status", "-o", "json").Stdout, `"attempts": 1`, `"clusterName": "prod"`, `"since"`, `"version"`)
}

func TestRKE1MemberWithoutDockerIsLeftAlone(t *testing.T) {
	t.Parallel()
	h, _, cluster := joinedHost(t, sim.Options{})
	h.Env = append(h.Env, "DOCKER_HOST=")
	h.memberFails(3, "docker-missing", cluster)
}

func TestLogsCarryFields(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	p := h.startJoin(cluster, "--roles", "worker", "--log-format", "json")
	awaitLog(t, `"reason":"plan-awaited"`, p)
	p.Stop(syscall.SIGINT)
	kit.Contains(t, p.Log(), `"node":"node"`, `"cluster":"`+cluster.ID+`"`, `"phase":"handover"`)
}
