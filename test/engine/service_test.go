package engine

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// afterCilium leaves what a Cilium node has. Plain files stand in for the pins, since a guest may not call bpf(2).
const afterCilium = `
mount -t tmpfs tmpfs /run/cilium/bpffs --mkdir
mkdir -p /run/cilium/bpffs/tc/globals /var/lib/kubelet/pods/1
touch /run/cilium/bpffs/tc/globals/cilium_lb4_services_v2
ip link add cilium_host type veth peer name cilium_net
`

func TestCleanupStopsForARebootAndResumes(t *testing.T) {
	t.Parallel()
	g := newGuest(t, "cilium", baseImage(t))
	_, cluster := newRKE2(t)
	cluster.AddMachine("db", "etcd", "controlplane", "worker")
	g.copyIn(standIn, "/opt/standin")
	g.copyIn(packageFile(t, oldVersion, ".deb"), "/opt/nodegate.deb")
	kit.Write(t, g.Root+"/etc/nodegate/config.yaml", "roles: worker\njitter: 0s\nsettleTime: 1s\njoinCommand: "+cluster.Command(""))
	g.boot()
	g.sh("dpkg -i /opt/nodegate.deb" + afterCilium)
	stops := func(code int, command string) {
		t.Helper()
		if r := g.Try(command); r.Code != code || !strings.Contains(r.String(), "Cilium's BPF programs") {
			t.Fatalf("%s: want exit %d for the BPF programs, got %s", command, code, r)
		}
	}
	kit.Contains(t, g.sh("nodegate clean --dry-run"), "needs-reboot")
	stops(4, "systemctl enable --now nodegate; nodegate wait --timeout 2m")
	// The signs of the cluster are gone, and so are the pins, but programs outlive their pins.
	g.sh("test ! -e /var/lib/kubelet/pods; test ! -e /sys/class/net/cilium_host; umount /run/cilium/bpffs")
	stops(4, "nodegate join")
	stops(4, "nodegate clean --yes")
	stops(3, "nodegate check")
	if len(cluster.Machines()) != 1 {
		t.Fatalf("the host registered before its reboot: %+v", cluster.Machines())
	}

	g.powerOff()
	g.boot()
	kit.Contains(t, g.sh("nodegate wait --timeout 2m"), "joined")

	g.sh(afterCilium)
	leave := "NODEGATE_API_TOKEN=" + sim.APIToken + " nodegate leave --yes"
	stops(4, leave)
	stops(4, leave)
	g.powerOff()
	g.boot()
	kit.Eventually(t, "the unit to end", func() bool { return g.Try("systemctl is-active nodegate").Code != 0 })
	if g.sh(leave); len(cluster.Machines()) != 1 {
		t.Errorf("after the leave and a reboot, the Machines are %+v", cluster.Machines())
	}
}

// The cluster has no etcd node, so the join goes on waiting throughout, as one does that a reboot interrupts.
func TestUnitsSurviveCrashesAndALateUsrLocal(t *testing.T) {
	t.Parallel()
	g := newGuest(t, "suse-like", baseImage(t))
	_, cluster := newRKE2(t)
	g.copyIn(standIn, "/opt/standin")
	g.copyIn(packageFile(t, oldVersion, ".tar.gz"), "/opt/nodegate.tar.gz")
	g.copyIn("../../packaging/terraform/nodegate/install.sh", "/opt/install.sh")
	shell(t, "cp -a "+g.Root+"/usr/local "+g.Root+"/srv/local")
	kit.Write(t, g.Root+"/etc/fstab", "/srv/local /usr/local none bind 0 0\n")
	kit.Write(t, g.Root+"/etc/nodegate/config.yaml", "roles: worker\njitter: 0s\njoinCommand: "+strings.Replace(cluster.Command(""), cluster.Token, "{token}", 1))
	kit.Write(t, g.Root+"/etc/credstore/rancher-token", cluster.Token)
	kit.Write(t, g.Root+"/etc/systemd/system/nodegate.service.d/credentials.conf", example(t, "credentials.example.conf"))
	for _, unit := range []string{"nodegate", "nodegate-health"} {
		kit.Write(t, g.Root+"/etc/systemd/system/"+unit+".service.d/test.conf", "[Service]\nRestartSec=100ms\n")
	}
	g.boot()
	g.sh(`mountpoint /usr/local; /opt/install.sh file:///opt/nodegate.tar.gz $(sha256sum </opt/nodegate.tar.gz | cut -c-64)
		systemctl enable --now nodegate nodegate-health; systemctl start --no-block nodegate-wait`)

	// SIGABRT is what the watchdog sends, and Go ends a panic in the same way.
	for unit, verb := range map[string]string{"nodegate": "join", "nodegate-health": "health", "nodegate-wait": "wait"} {
		find := func() string {
			return strings.TrimSpace(g.Try("pgrep --oldest --full '^/usr/local/bin/nodegate " + verb + "'").Stdout)
		}
		kit.Eventually(t, unit+" to run", func() bool { return find() != "" })
		first := find()
		if verb == "wait" {
			g.awaitJournal("-u "+unit, "waiting for")
		}
		g.sh("grep -E 'core file size +0 +0' /proc/" + first + "/limits; kill -ABRT " + first)
		kit.Eventually(t, unit+" to run again", func() bool { now := find(); return now != "" && now != first })
	}
	g.awaitJournal("-u nodegate", "code=killed, status=6/ABRT")
	kit.Contains(t, g.sh(`cd /srv; ulimit -c unlimited || :; nodegate wait 2>log & until [ -s log ]; do sleep 0.1; done
		kill -ABRT $!; wait $! || echo "status $?"; test -z "$(find /srv -maxdepth 1 -name 'core*')"`), "status 134")

	g.powerOff()
	kit.Write(t, g.Root+"/etc/systemd/system/nodegate-health.service.d/credentials.conf", example(t, "credentials.example.conf"))
	g.boot()
	g.sh("systemctl is-active nodegate; systemctl is-active nodegate-health")
}

func TestMakeInstallPutsUnitsWhereBootFindsThem(t *testing.T) {
	baseImage(t)
	root := t.TempDir()
	install := fmt.Sprintf("make -s -C ../.. install DESTDIR=%s BIN=%s\n", root, filepath.Join(filepath.Dir(nodegate), "bin"))
	same := fmt.Sprintf("for unit in ../../systemd/*.service; do cmp $unit %s/etc/systemd/system/${unit##*/}; done\n", root)
	shell(t, install+"test ! -e "+root+"/etc")
	shell(t, "mount -t tmpfs tmpfs "+root+"/usr/local; trap 'umount "+root+"/usr/local' EXIT\n"+install+same)
	// An earlier copy would hide an upgrade.
	kit.Write(t, root+"/etc/systemd/system/nodegate.service", "edited")
	shell(t, install+same+"grep edited "+root+"/etc/systemd/system/nodegate.service~")
}
