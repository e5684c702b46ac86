package engine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/docker/docker/api/types/container"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

const operatorsNetwork = `
ip link add docker9 type bridge; ip link add vethkeep type veth peer name vethkeep2; ip link set vethkeep master docker9
ip link add datapath type bridge; ip link add flannel.7 type bridge
ip route add blackhole 203.0.113.0/24 proto bird
for t in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do
	$t -P FORWARD DROP; $t -N OPERATOR; $t -A OPERATOR -j ACCEPT
	$t -A INPUT -p tcp --dport 22 -m comment --comment "not -j KUBE-SERVICES" -j OPERATOR
	$t -A INPUT -p tcp --dport 4240 -m comment --comment cilium-health -j ACCEPT
	$t -A INPUT -p udp --dport 8472 -m comment --comment "flanneld vxlan" -j ACCEPT
	$t -N KUBE-API-ALLOW; $t -A KUBE-API-ALLOW -j DROP; $t -A INPUT -p tcp --dport 6443 -j KUBE-API-ALLOW
	$t -t nat -N CNI-HOSTPORT-DNAT; $t -t nat -N CNI-DN-aaaa; $t -t nat -A OUTPUT -j CNI-HOSTPORT-DNAT
	$t -t nat -A CNI-HOSTPORT-DNAT -m comment --comment 'dnat name: "podman" id: "1"' -j CNI-DN-aaaa
done`

const clustersNetwork = `
ip link add cni0 type bridge; ip addr add 10.42.7.1/24 dev cni0; ip link set cni0 up
ip link add veth1234 type veth peer name podside; ip link set veth1234 master cni0
ip link add flannel.1 type vxlan id 1 dstport 8472; ip link set flannel.1 up; ip route add 10.42.8.0/24 dev flannel.1
mkdir -p /run/flannel; printf 'FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.7.1/24\n' >/run/flannel/subnet.env
ip route add 10.42.6.0/24 via ` + gateway + `
ip link add cali0123456789a type veth peer name podside2
ip route add blackhole 10.42.9.0/26 proto 80; ip -6 route add blackhole 2001:db8:42::/122 proto 80
for t in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do
	$t -t nat -N KUBE-SERVICES; $t -t nat -N KUBE-SVC-X; $t -t nat -A KUBE-SERVICES -j KUBE-SVC-X
	$t -t nat -I OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
	$t -N cali-INPUT; $t -I INPUT -g cali-INPUT; $t -A FORWARD -m comment --comment "cali:S93hcgKJrXEqnTfs" -j ACCEPT
	$t -N FLANNEL-FWD; $t -A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
	$t -t nat -N CNI-DN-bbbb; $t -t nat -A CNI-HOSTPORT-DNAT -m comment --comment 'dnat name: "k8s-pod-network" id: "2"' -j CNI-DN-bbbb
done`

func (h *host) network() string {
	return h.sh(`ip -br link | cut -d' ' -f1; (ip route; ip -6 route) | grep -v fe80 | sed 's/ *linkdown//; s/ *$//'
		for t in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do $t-save | grep -v '^#' | sed 's/\[[0-9:]*\]//'; done`)
}

func TestOnlyTheClustersNetworkGoes(t *testing.T) {
	h := newHost(t, "node")
	kit.Program(t, "iptables-legacy")
	h.sh(operatorsNetwork)
	want := h.network()
	h.sh(clustersNetwork)
	dirty := h.network()

	// With no other sign of a cluster, the names are not proof.
	kit.Contains(t, h.run(0, "check").Stdout, "warn     cni-leftovers")
	h.run(0, "clean", "--yes")
	h.sh("mkdir -p /var/lib/cni/networks/cbr0 /mnt/image/var/lib/kubelet/pods")
	h.run(0, "clean", "--yes", "--root", "/mnt/image")
	kit.Contains(t, h.run(0, "clean", "--dry-run").Stdout, "the link cni0", "the route to 10.42.9.0/26",
		"the chain KUBE-SERVICES in ip6tables-legacy, table nat", "the rule -A INPUT -g cali-INPUT in iptables-nft, table filter")
	if h.network() != dirty {
		t.Fatalf("the network was:\n%s\nand is:\n%s", dirty, h.network())
	}
	if h.run(0, "clean", "--yes"); h.network() != want {
		t.Fatalf("want:\n%s\ngot:\n%s", want, h.network())
	}
}

func TestVolumesAndImagesAreKept(t *testing.T) {
	h := newHost(t, "node")
	h.startContainer("k8s_db_db-0_default_1_0", container.Config{
		Image: stock.EtcdImage, Volumes: map[string]struct{}{"/data": {}}, Labels: map[string]string{"io.kubernetes.pod.namespace": "default"},
	})
	h.sh("for v in /var/lib/docker/volumes/*/_data; do echo precious >$v/canary; done")
	h.run(4, "clean", "--yes")
	h.run(0, "clean", "--yes", "--force")
	if len(h.containers()) != 0 || !h.hasImage(stock.EtcdImage) || h.sh("cat /var/lib/docker/volumes/*/_data/canary") != "precious\n" {
		t.Fatal(h.containers())
	}
}

// Copies of the shell stand in for the programs. Each notes when it has started, and when it is told to end.
const runningRKE2 = `
bin=/var/lib/rancher/rke2/data/v1/bin
mkdir -p $bin /run/systemd/system /etc/systemd/system/multi-user.target.wants /var/lib/rancher/rke2/server/db/etcd /run/netns /opt/other
printf '#!/bin/sh\necho "$@" >>/run/ended\n' >/opt/bin/systemctl; chmod +x /opt/bin/systemctl
for unit in rancher-system-agent rke2-server; do touch /etc/systemd/system/multi-user.target.wants/$unit.service; done
cat >/opt/idle <<'END'
trap 'echo $1 >>/run/ended; exit' TERM
echo $1 >>/run/started
if [ -n "$2" ]; then $2 /opt/idle pod & fi
while :; do sleep 1000 & wait $!; done
END
start() { cp /bin/sh $1; setsid $1 /opt/idle $2 $3 </dev/null >/dev/null 2>&1 & }
start /opt/rancher-system-agent agent
start /opt/rke2 rke2
start $bin/kubelet kubelet
start $bin/containerd-shim-runc-v2 shim sh
start /opt/other/containerd-shim-runc-v2 unrelated
ip netns add cni-1111; ip netns add cni-podman
setsid nsenter --net=/run/netns/cni-podman sh /opt/idle podman </dev/null >/dev/null 2>&1 &`

func TestRKE2IsStoppedInOrder(t *testing.T) {
	h := newHost(t, "node")
	h.sh(runningRKE2)
	kit.Eventually(t, "the seven processes to start", func() bool { return h.sh("touch /run/started; wc -l </run/started") == "7\n" })
	kit.Contains(t, h.run(4, "clean", "--yes").Stderr, "RKE2 or K3s is set up here")
	h.sh("mkdir -p /var/log/pods/cattle-system_rancher-5d9_1/rancher")
	kit.Contains(t, h.run(4, "clean", "--yes", "--force").Stderr, "rancher-server")
	h.sh("rm -r /var/log/pods")

	h.run(0, "clean", "--yes", "--force")
	order := regexp.MustCompile(`^stop rancher-system-agent.service\nstop rke2-server.service\nagent\n(rke2\nkubelet|kubelet\nrke2)\npod\nshim\ndaemon-reload\n$`)
	if got := h.sh("cat /run/ended"); !order.MatchString(got) {
		t.Errorf("ended in this order:\n%s", got)
	}
	if got := h.sh("ls /run/netns /etc/systemd/system/multi-user.target.wants | grep -v : | xargs"); got != "cni-podman\n" {
		t.Errorf("left: %s", got)
	}
}

// strace kills the process as it enters its nth call of one kind, for every n that the cleanup reaches.
func TestCleanCanBeKilledAtAnyStep(t *testing.T) {
	kit.NeedSandbox(t)
	strace, root := kit.Program(t, "strace"), t.TempDir()
	arrange := func() {
		for unix.Unmount(root, unix.MNT_DETACH) == nil {
			continue
		}
		shell(t, `mount -t tmpfs -o mode=755 tmpfs `+root+`; cd `+root+`
			mkdir -p data etc/kubernetes/ssl etc/rancher/k3s var/lib/etcd var/lib/kubelet/pods/1/a var/lib/kubelet/pods/1/b srv/k3s/server/db run/flannel
			mount -t tmpfs tmpfs var/lib/etcd; mkdir -p var/lib/etcd/member/snap
			printf 'token: t\ndata-dir: /srv/k3s\n' >etc/rancher/k3s/config.yaml
			for f in data/canary etc/kubernetes/ssl/kube-ca.pem var/lib/etcd/member/snap/db var/lib/etcd/member/wal srv/k3s/server/db/state.db srv/k3s/server/token; do echo $f >$f; done
			mount --bind data var/lib/kubelet/pods/1/a; mount -t tmpfs tmpfs var/lib/kubelet/pods/1/b`)
	}
	t.Cleanup(func() { _ = unix.Unmount(root, unix.MNT_DETACH) })
	clean := func(prefix ...string) fleet.Result {
		args := append(prefix, nodegate, "clean", "--yes", "--root", root)
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = append(fleet.BaseEnv(), "GOMAXPROCS=1")
		return fleet.Launch(cmd).Wait()
	}
	finish := func() map[string]string {
		if r := clean(); r.Code != 0 {
			t.Fatal(r)
		}
		found, _ := filepath.Glob(root + "/var/lib/nodegate/quarantine/*")
		if len(found) != 1 {
			t.Fatalf("quarantines: %v", found)
		}
		kit.Must(t, os.Rename(found[0]+"/files", root+"/quarantined"))
		return kit.Snapshot(t, root, "/var/lib/nodegate/")
	}
	arrange()
	want := finish()
	for _, call := range []string{"/^rename", "unlinkat", "umount2", "fsync"} {
		n := 1
		for ; ; n++ {
			arrange()
			r := clean(strace, "-f", "-o", "/dev/null", "-e", "trace="+call, "-e", fmt.Sprintf("inject=%s:signal=KILL:when=%d", call, n))
			kit.SameFiles(t, want, finish())
			if r.Signal != syscall.SIGKILL {
				break
			}
		}
		if t.Logf("%s: killed at %d calls", strings.Trim(call, "/^"), n-1); n == 1 {
			t.Errorf("%s never killed it", call)
		}
	}
}
