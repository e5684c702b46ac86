package engine

import (
	"os"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

// nodegate runs a command in the guest with a short settle time, checks its exit code, and returns all that it printed.
func (g testGuest) nodegate(code int, command string) string {
	g.t.Helper()
	r := g.Try("NODEGATE_SETTLE_TIME=2s nodegate " + command)
	if r.Code != code {
		g.t.Fatalf("%s: want exit %d, got %s", command, code, r)
	}
	return r.Stdout + r.Stderr
}

// text returns the content of a file on the guest's disk, or nothing.
func (g testGuest) text(name string) string {
	content, _ := os.ReadFile(g.Root + name)
	return string(content)
}

// startJoin runs join in the background, with its log in /root/join.log and, once it has ended, its exit code in /root/join.code.
func (g testGuest) startJoin(arguments string) {
	g.t.Helper()
	g.sh("rm -f /root/join.*; systemd-run --quiet sh -c 'NODEGATE_SETTLE_TIME=6s nodegate join " + arguments +
		" >/root/join.log 2>&1; echo $? >/root/join.code'")
}

// awaitJoinLog returns once the background join has logged the text. It fails the test if the join ends first.
func (g testGuest) awaitJoinLog(text string) {
	g.t.Helper()
	kit.Eventually(g.t, "join to say: "+text, func() bool {
		code, log := g.text("/root/join.code"), g.text("/root/join.log")
		if code != "" && !strings.Contains(log, text) {
			g.t.Fatalf("join exited with %s before it said %q:\n%s", code, text, log)
		}
		return strings.Contains(log, text)
	})
}

func TestKubeletCrashLoop(t *testing.T) {
	t.Parallel()
	cluster, node := newRealCluster(t, newRancher(t), "prod"), newRealNode(t, "crashing")
	node.configure(cluster)
	// The kubelet serves /healthz, then finds that it cannot set this sysctl, and exits. The file is the guest's own cover.
	node.sh("echo 0 >/run/sysctls/panic; mount -o remount,bind,ro /proc/sys/kernel/panic")
	const fatal = `"Failed to start ContainerManager" err="open /proc/sys/kernel/panic: read-only file system"`
	r := node.Try("NODEGATE_SETTLE_TIME=3s nodegate join --ignore-check all")
	if r.Code != 3 {
		t.Fatalf("want an early stop with exit 3, got %s", r)
	}
	kit.Contains(t, r.Stderr, "the node cannot come up: the kubelet is restarting, after", fatal, "/agent/logs/kubelet.log")

	node.sh("echo 10 >/run/sysctls/panic")
	kit.Contains(t, node.nodegate(0, "join --ignore-check all"), "joined as crashing")
}

func TestNodeNeverAppears(t *testing.T) {
	t.Parallel()
	cluster, node := newRealCluster(t, newRancher(t), "prod"), newRealNode(t, "cut-off")
	// Only the plan names the data directory, in which the kubelet's kubeconfig is.
	spec := cluster.Spec()
	spec.DataDirectories.Distribution = "/data/rke2"
	cluster.Configure(spec)
	node.configure(cluster)
	drop := func(verb, port string) {
		node.sh("iptables " + verb + " OUTPUT -p tcp -d " + cluster.Address + " --dport " + port + " -j DROP")
	}
	drop("-I", "6443")
	drop("-I", "9345")

	node.startJoin("--ignore-check all")
	node.awaitJoinLog("TCP to " + cluster.Address + ":9345")
	drop("-D", "9345")
	node.awaitJoinLog("waiting for the Node cut-off to appear")
	node.sh("pkill --oldest --exact nodegate")
	kit.Eventually(t, "join to end", func() bool { return node.text("/root/join.code") != "" })
	said := node.nodegate(6, "join --ignore-check all --timeout 15s")
	kit.Contains(t, said, "gave up waiting for the Node cut-off to appear", "this host's proxy for "+cluster.Address+":6443")

	drop("-D", "6443")
	kit.Contains(t, node.nodegate(0, "join --ignore-check all -o json"), `"nodeExists": {`, `"detail": "cut-off"`)
}
