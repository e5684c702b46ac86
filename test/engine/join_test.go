package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

var roles = []string{"--etcd --controlplane", "--etcd --controlplane --worker", "--etcd", "--worker"}

func joinAll(t *testing.T, hosts []*host, c *sim.Cluster, wantState string) {
	t.Helper()
	var running []*fleet.Process
	for i, h := range hosts {
		running = append(running, h.start("join", "-o", "json", "--command", commandOf(c)+" "+roles[i]))
	}
	for i, h := range hosts {
		r := h.expect(0, running[i].Wait())
		kit.Contains(t, r.Stdout, `"hostState": "`+wantState+`"`)
		if got := h.kubeletCluster(); got != c.ID || strings.Contains(r.String(), c.Token) {
			t.Fatalf("%s has a healthy kubelet in %q, not %s: %s", h.name, got, c.ID, r)
		}
	}
}

// The report that nodegate began with.
func TestHostsOfADeletedClusterJoinANewOneTogether(t *testing.T) {
	server := newServer(t, sim.Options{Seed: 1, Backoff: time.Second, Linger: time.Second})
	old := server.NewCluster()
	var hosts []*host
	for i := range roles {
		hosts = append(hosts, newHost(t, fmt.Sprintf("node-%d.example.test", i)))
	}
	// People joined the first cluster, by pasting the command.
	for i, h := range hosts {
		_, args, _ := strings.Cut(commandOf(old), stock.AgentImage)
		h.startContainer("clever_hopper", container.Config{
			Image: stock.AgentImage, Env: []string{stock.RetryVariable + "=500ms"},
			Cmd: strings.Fields(fmt.Sprintf("%s %s --address %s --node-name node-%d", args, roles[i], h.address, i)),
		}, "/var/run:/var/run")
	}
	for _, h := range hosts {
		kit.Eventually(t, h.name+" to join the first cluster", func() bool { return h.kubeletCluster() == old.ID })
		h.importImage("example/app:1")
		h.startContainer("app", container.Config{Image: "example/app:1"})
		h.startContainer("k8s_db_db-0_default_1_0", container.Config{Image: "example/app:1", Labels: map[string]string{"io.kubernetes.pod.namespace": "default"}})
		h.sh(`mkdir -p /mnt/data /opt/rke/etcd-snapshots "/var/lib/kubelet/pods/1/volumes/my data" /var/lib/kubelet/pods/1/secret
			echo precious | tee /mnt/data/canary /opt/rke/etcd-snapshots/daily.zip /etc/kubernetes/cloud-config
			mount --bind /mnt/data "/var/lib/kubelet/pods/1/volumes/my data"
			mount -t tmpfs tmpfs /var/lib/kubelet/pods/1/secret`)
	}
	app := hosts[0].containers()["app"]

	old.Delete()
	next := server.NewCluster()
	joinAll(t, hosts, next, "leftovers")

	if s := next.Stats(); s.Refused != 0 || len(s.Dropped) != 0 {
		t.Errorf("%+v", s)
	}
	for i, h := range hosts {
		if record := next.Records()[fmt.Sprint("node-", i)]; record.CustomConfig.Address != h.address || record.DockerInfo == nil {
			t.Errorf("%s: the record is %+v", h.name, record)
		}
		if got := h.sh("cat /mnt/data/canary /opt/rke/etcd-snapshots/daily.zip /etc/kubernetes/cloud-config"); strings.Count(got, "precious") != 3 {
			t.Errorf("%s lost data: %q", h.name, got)
		}
		if _, left := h.containers()["k8s_db_db-0_default_1_0"]; left || kit.Exists(h.path("/var/lib/kubelet/pods/1")) {
			t.Errorf("%s still has the old cluster's pod", h.name)
		}
	}
	if got := hosts[0].sh("cat /var/lib/nodegate/quarantine/*/files/var/lib/etcd/member/snap/db"); got != old.ID || hosts[0].containers()["app"] != app {
		t.Errorf("the quarantine has %q, and the containers are %v", got, hosts[0].containers())
	}

	// Then join again: nothing changes.
	snapshot := func() map[string]string {
		all := map[string]string{"writes on the server": fmt.Sprint(next.Stats().Writes)}
		for _, h := range hosts {
			seen := h.containers()
			// Plans start this one, and it ends by itself.
			delete(seen, "share-mnt")
			for _, dir := range []string{"/etc/kubernetes", "/var/lib/kubelet", "/var/lib/nodegate"} {
				seen[dir] = fmt.Sprint(kit.Snapshot(t, h.path(dir)))
			}
			all[h.name] = fmt.Sprint(seen)
		}
		return all
	}
	before := snapshot()
	joinAll(t, hosts, next, "member")
	kit.SameFiles(t, before, snapshot())
}

func TestMemberRebootsWithTheServerDown(t *testing.T) {
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	// The CA comes from a file here, which the agent must get too.
	command, _, _ := strings.Cut(commandOf(cluster), " --ca-checksum")
	kit.Write(t, h.path("/etc/nodegate/ca.pem"), server.CA)
	kit.Write(t, h.path("/etc/nodegate/config.yaml"), "caFile: ca.pem\naddress: eth0\njoinCommand: "+command+" --all-roles --node-name $(hostname -s)")
	kit.Contains(t, h.run(0, "join").Stdout, "Kubelet healthy:  yes", h.address)
	if arguments := h.sh("cat /proc/[0-9]*/cmdline 2>/dev/null || true"); strings.Contains(arguments, cluster.Token) {
		t.Error("the token is in a process's arguments")
	}

	server.Stop()
	h.stopDocker()
	files := kit.Snapshot(t, h.path("/etc/kubernetes"))
	p := h.start("join", "--force", "--ok-if-left")
	kit.Eventually(t, "the wait for Docker", func() bool { return strings.Contains(p.Log(), "waiting for Docker") })
	h.startDocker()
	kit.Contains(t, h.expect(0, p.Wait()).Stdout, "member", "Nothing to do")
	kit.Eventually(t, "the kubelet", func() bool { return h.kubeletCluster() == cluster.ID })
	kit.SameFiles(t, files, kit.Snapshot(t, h.path("/etc/kubernetes")))
}

func TestDockerOptionsReachTheEngine(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	// Whether a privileged container starts depends on the machine, and only its creation is checked.
	p := h.start("join", "--roles", "all", "--command", cluster.Command("--name agent --ulimit nofile=512:512 --dns-search example.test -l team=infra"))
	r := p.Wait()
	agent, err := h.docker.ContainerInspect(t.Context(), "agent")
	if err != nil {
		t.Fatal(err, r)
	}
	if c := agent.HostConfig; !c.Privileged || c.NetworkMode != "host" || c.RestartPolicy.Name != "unless-stopped" || len(c.Binds) != 2 ||
		c.Ulimits[0].Hard != 512 || c.DNSSearch[0] != "example.test" || agent.Config.Labels["team"] != "infra" {
		t.Errorf("%+v", c)
	}
	if r.Code != 0 && (r.Code != 3 || len(cluster.Records()) != 0) {
		t.Errorf("an agent that cannot start must stop the join before a record exists: %s", r)
	}
}

func TestRunningKubeletOutsideDockerIsForeign(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	h.background("mkdir -p /var/lib/kubelet/pods/1; cp /bin/sh /opt/kubelet; exec /opt/kubelet -c 'touch /run/started; sleep 1000; :'")
	kit.Contains(t, h.run(4, "join", "--force", "--roles", "all", "--command", commandOf(cluster)).Stderr, "the process kubelet")
}

func TestPrivateMountNamespaceIsRefused(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	h.sh("mkdir -p /var/lib/kubelet/pods/1")
	r := fleet.Launch(h.command("unshare", "--mount", nodegate, "join", "--roles", "all", "--command", commandOf(cluster))).Wait()
	kit.Contains(t, h.expect(4, r).Stderr, "private mount namespace")
}

func TestAddressesOfARealHost(t *testing.T) {
	cluster, h := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node")
	h.sh(`ip link add eth1 type veth peer name eth1p; ip link set eth1 up; ip link set eth1p up
		ip addr add 2001:db8::9/64 dev eth1 nodad; ip addr add 2001:db8::bad/64 dev eth1 nodad preferred_lft 0`)
	resolve := func(spec string) string {
		return h.run(0, "config", "--roles", "all", "--command", commandOf(cluster), "--address", spec).Stdout
	}
	for spec, want := range map[string]string{"": h.address, "eth0": h.address, "198.18.0.0/16": h.address, "eth1": "2001:db8::9", "2001:db8::/32": "2001:db8::9"} {
		kit.Contains(t, resolve(spec), "address: "+want+"\n")
	}
	h.sh("ip addr flush dev eth0; ip -6 route add default via 2001:db8::1")
	kit.Contains(t, resolve(""), "address: 2001:db8::9\n")
}
