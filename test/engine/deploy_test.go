package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

const rke2Version = "v1.30.4+rke2r1"

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../packaging/" + name)
	kit.Must(t, err)
	return string(text)
}

// sealedImage boots once, has the package installed, and is sealed.
func sealedImage(t *testing.T) string {
	g := newGuest(t, "golden", baseImage(t))
	g.copyIn(standIn, "/opt/standin")
	g.copyIn(packageFile(t, oldVersion, ".deb"), "/opt/old.deb")
	g.boot()
	g.sh("dpkg -i /opt/old.deb; cloud-init clean --logs; nodegate seal; nodegate seal --verify; rm -rf /var/log/journal/*")
	g.powerOff()
	return g.Root
}

// clone boots with the example's user-data.
func clone(t *testing.T, image, name, command, roles string) testGuest {
	g := newGuest(t, name, image)
	userData := strings.NewReplacer("<paste the join command here>", command, "[worker]", roles).Replace(example(t, "cloud-init/user-data.yaml"))
	kit.Write(t, g.Root+"/var/lib/cloud/seed/nocloud/user-data", userData)
	kit.Write(t, g.Root+"/var/lib/cloud/seed/nocloud/meta-data", "instance-id: "+name+"\nlocal-hostname: "+name+"\n")
	kit.Write(t, g.Root+"/etc/nodegate/config.d/test.yaml", "jitter: 0s")
	g.boot()
	return g
}

func newRKE2(t *testing.T) (*sim.Server, *sim.Cluster) {
	server := newServer(t, sim.Options{Dialect: sim.V215, Installer: unitInstaller})
	cluster := server.NewDistribution("prod", rke2Version)
	// A host waits until the server that its plan names takes connections, and no guest here runs a supervisor.
	cluster.Configure(sim.Spec{Config: map[string]string{"server": server.URL}})
	return server, cluster
}

func TestCloudInitBoot(t *testing.T) {
	image := sealedImage(t)
	_, cluster := newRKE2(t)
	command := cluster.Command(`NOTE="quotes: 'and' # a hash"`)
	// The first cannot join until the second has registered, and must finish booting all the same.
	first := clone(t, image, "clone-1", command, "[etcd, controlplane]")
	kit.Contains(t, first.sh("cloud-init status --wait; systemctl is-active nodegate"), "done", "active")
	kit.Write(t, first.Root+"/etc/systemd/system/after-join.service",
		"[Unit]\nRequires=nodegate-wait.service\nAfter=nodegate-wait.service\n[Service]\nType=oneshot\nExecStart=/bin/sh -c 'nodegate status >/run/seen'\n")
	first.sh("systemctl daemon-reload; systemctl start --no-block after-join")
	second := clone(t, image, "clone-2", command, "[worker]")

	ids := map[string]bool{}
	for _, g := range []testGuest{first, second} {
		kit.Contains(t, g.sh("nodegate wait --timeout 2m"), "joined", g.Name)
		g.awaitJournal("--boot", "joined as "+g.Name)
		journal := g.sh("journalctl --no-pager; cat /var/log/cloud-init*.log")
		if strings.Contains(journal, cluster.Token) || strings.Contains(journal, "ordering cycle") {
			t.Errorf("%s logged the token or a cycle", g.Name)
		}
		ids[g.sh("cat /etc/machine-id")] = true
	}
	if m := cluster.Machines(); len(m) != 2 || !cluster.Healthy("clone-1") || !cluster.Healthy("clone-2") || len(ids) != 2 {
		t.Errorf("Machines %+v, machine ids %v", m, ids)
	}
	kit.Eventually(t, "the unit that waits", func() bool { return strings.Contains(first.Try("cat /run/seen").Stdout, "Phase") })
	kit.Contains(t, first.sh("cat /run/seen"), "joined")
	kit.Contains(t, first.Try("nodegate seal --force").Stderr, "member")
}

func TestRebootChangesNothing(t *testing.T) {
	image := sealedImage(t)
	server, cluster := newRKE2(t)
	g := clone(t, image, "member", cluster.Command(""), "all")
	g.sh("nodegate wait --timeout 2m")
	g.powerOff()
	snapshot := func() map[string]string {
		all := map[string]string{}
		for _, dir := range []string{"/etc/rancher", "/etc/nodegate", "/etc/systemd/system", "/var/lib/rancher", "/var/lib/nodegate"} {
			all[dir] = fmt.Sprint(kit.Snapshot(t, g.Root+dir))
		}
		return all
	}
	before := snapshot()
	server.Stop()
	g.boot()
	g.sh("nodegate wait --timeout 2m")
	g.awaitJournal("-b -u nodegate", "host state: member")
	kit.Contains(t, g.sh("systemctl show nodegate -p Result -p NRestarts"), "Result=success", "NRestarts=0")
	kit.SameFiles(t, before, snapshot())
}

func TestDebInstallsUpgradesAndPurges(t *testing.T) {
	g := newGuest(t, "metal", baseImage(t))
	_, cluster := newRKE2(t)
	g.copyIn(standIn, "/opt/standin")
	g.copyIn(packageFile(t, oldVersion, ".deb"), "/opt/old.deb")
	g.copyIn(packageFile(t, newVersion, ".deb"), "/opt/new.deb")
	g.boot()
	const idle = "test $(systemctl is-active nodegate) = inactive; test $(systemctl is-enabled nodegate) = disabled; test ! -e /var/lib/nodegate"
	g.sh("dpkg -i /opt/old.deb; systemctl start nodegate;" + idle)
	if out := g.sh("systemd-analyze verify --man=no nodegate.service nodegate-wait.service 2>&1"); out != "" {
		t.Error(out)
	}

	// The example config fails until it is filled in, and the unit does not restart on that.
	g.sh(`cp /usr/share/doc/nodegate/config.example.yaml /etc/nodegate/config.yaml; ! systemctl start nodegate`)
	kit.Contains(t, g.Try("nodegate wait").Stderr, "placeholder")
	kit.Contains(t, g.sh("systemctl show nodegate -p SubState; systemctl reset-failed"), "failed")

	kit.Write(t, g.Root+"/etc/nodegate/config.yaml", "roles: all\njoinCommand: "+strings.Replace(cluster.Command(""), cluster.Token, "{token}", 1))
	kit.Write(t, g.Root+"/etc/credstore/rancher-token", cluster.Token)
	kit.Contains(t, g.sh("dpkg --compare-versions "+newVersion+" gt "+oldVersion+"; dpkg -i /opt/new.deb; nodegate version;"+idle), "nodegate "+newVersion)
	g.sh(`install -D -m 644 /usr/share/doc/nodegate/credentials.example.conf /etc/systemd/system/nodegate.service.d/credentials.conf
		systemctl daemon-reload; systemctl enable --now nodegate; nodegate wait --timeout 2m`)

	kit.Write(t, g.Root+"/var/lib/nodegate/quarantine/1/files/db", "the last copy")
	g.sh(`dpkg --purge nodegate; test ! -e /usr/bin/nodegate; test ! -e /var/lib/nodegate/state.json; test ! -L /etc/systemd/system/multi-user.target.wants/nodegate.service
		test -s /var/lib/nodegate/quarantine/1/files/db; test -s /etc/rancher/agent/cattle-id; systemctl is-active rke2-server`)
}

// The guest is a Debian with rpm, since what is under test is the package and its scripts.
func TestRPMInstallsUpgradesAndErases(t *testing.T) {
	t.Parallel()
	g := newGuest(t, "rpm-host", baseImage(t))
	_, cluster := newRKE2(t)
	g.copyIn(standIn, "/opt/standin")
	g.copyIn(packageFile(t, oldVersion, ".rpm"), "/opt/old.rpm")
	g.copyIn(packageFile(t, newVersion, ".rpm"), "/opt/new.rpm")
	g.boot()
	g.sh("rpm -U /opt/old.rpm; rpm -V nodegate; test $(systemctl is-enabled nodegate) = disabled; test ! -e /var/lib/nodegate")
	kit.Write(t, g.Root+"/etc/nodegate/config.yaml", "roles: all\njitter: 0s\njoinCommand: "+cluster.Command(""))
	g.sh("systemctl enable --now nodegate; nodegate wait --timeout 2m")
	kit.Contains(t, g.sh("rpm -U /opt/new.rpm; nodegate version; systemctl is-enabled nodegate; nodegate status"), "nodegate "+newVersion, "joined")
	g.sh(`rpm -e nodegate; test ! -e /usr/bin/nodegate; test ! -L /etc/systemd/system/multi-user.target.wants/nodegate.service
		test -s /etc/nodegate/config.yaml; systemctl is-active rke2-server`)
}
