package engine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// The packages are built twice, to test an upgrade.
const oldVersion, newVersion = "1.0.0", "1.0.0+1.gabc1234"

// buildPackages runs only where the guest tests can.
func buildPackages(dir string) error {
	if !kit.Exists(os.Getenv("TEST_GUEST")) {
		return nil
	}
	for _, version := range []string{oldVersion, newVersion} {
		cmd := exec.Command("make", "-C", "../..", "dist", "ARCHES="+runtime.GOARCH, "VERSION="+version, "DIST="+filepath.Join(dir, version), "BIN="+filepath.Join(dir, "bin"))
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("make dist: %w\n%s", err, out)
		}
	}
	return nil
}

func baseImage(t *testing.T) string {
	t.Helper()
	needHosts(t)
	if !kit.Exists(os.Getenv("TEST_GUEST")) {
		kit.Missing(t, "a Debian guest in TEST_GUEST")
	}
	return os.Getenv("TEST_GUEST")
}

func packageFile(t *testing.T, version, extension string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(nodegate), version, "*"+extension))
	if len(found) != 1 {
		t.Fatalf("%s packages of %s: %v", extension, version, found)
	}
	return found[0]
}

// guest is a Debian that boots with systemd and cloud-init, in namespaces of its own.
type guest struct {
	t          *testing.T
	name, root string
	nspawn     *fleet.Process
	pid        string
}

// newGuest clones an image. Its writes go to an overlay.
func newGuest(t *testing.T, name, image string) *guest {
	t.Helper()
	kit.Program(t, "systemd-nspawn")
	dir, n := t.TempDir(), hostCount.Add(1)+1
	g := &guest{t: t, name: name, root: dir + "/root"}
	t.Cleanup(func() {
		if g.nspawn != nil && t.Failed() {
			t.Log(g.try("journalctl -b --no-pager -o cat -u 'nodegate*' -u 'cloud-*' | tail -40; systemctl --failed"))
		}
		g.powerOff()
		_ = unix.Unmount(dir, unix.MNT_DETACH)
		_ = exec.Command("ip", "netns", "delete", name).Run()
	})
	shell(t, fmt.Sprintf(`mount -t tmpfs tmpfs %[1]s; cd %[1]s; mkdir root upper work; cp -a %[2]s/etc upper/
		mount -t overlay overlay -o lowerdir=%[2]s,upperdir=upper,workdir=work root
		ip netns add %[3]s; ip link add veth%[4]d type veth peer name eth0 netns %[3]s; ip link set veth%[4]d master br0 up
		ip -n %[3]s addr add 198.18.0.%[4]d/24 dev eth0; ip -n %[3]s link set eth0 up; ip -n %[3]s route add default via %[5]s`, dir, image, name, n, gateway))
	// The image has neither locales nor ssh.
	kit.Write(t, g.root+"/etc/cloud/cloud.cfg.d/99-minimal.cfg", "locale: false\nssh_genkeytypes: []\n")
	return g
}

func (g *guest) copyIn(source, name string) {
	g.t.Helper()
	shell(g.t, fmt.Sprintf("install -D -m 755 '%s' '%s'", source, g.root+name))
}

func (g *guest) boot() {
	g.t.Helper()
	// The shell notes the id that nspawn then has.
	pidFile := g.root + "/../nspawn.pid"
	g.nspawn = fleet.Launch(exec.Command("sh", "-c", `echo $$ >"$0"; exec "$@"`, pidFile, "systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--link-journal=no",
		"--resolv-conf=off", "--machine="+g.name, "--network-namespace-path=/run/netns/"+g.name, "--directory="+g.root))
	kit.Eventually(g.t, g.name+" to boot", func() bool {
		parent, _ := os.ReadFile(pidFile)
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]s/task/%[1]s/children", strings.TrimSpace(string(parent))))
		g.pid = strings.TrimSpace(string(children))
		state := strings.TrimSpace(g.try("systemctl is-system-running").Stdout)
		return state == "running" || state == "degraded"
	})
}

func (g *guest) powerOff() {
	if g.nspawn != nil {
		// nspawn turns this into an orderly shutdown.
		g.nspawn.Stop(unix.SIGTERM)
		g.nspawn = nil
	}
}

func (g *guest) try(script string) fleet.Result {
	// Until nspawn's child has become systemd, its root is still the machine's.
	if comm, _ := os.ReadFile("/proc/" + g.pid + "/comm"); string(comm) != "systemd\n" {
		return fleet.Result{Code: 1, Stderr: "the guest is not up: " + g.nspawn.Log()}
	}
	cmd := exec.Command(kit.Program(g.t, "nsenter"), "--target", g.pid, "--mount", "--pid", "--uts", "--ipc", "--net", "--root", "--wd", "/bin/sh", "-ec", script)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	return fleet.Launch(cmd).Wait()
}

func (g *guest) sh(script string) string {
	g.t.Helper()
	r := g.try(script)
	if r.Code != 0 {
		g.t.Fatalf("%s: %s: %s", g.name, script, r)
	}
	return r.Stdout
}

// unitInstaller also does what the real installer and its plan do under systemd: it starts the agent's and RKE2's units.
const unitInstaller = stock.Installer + `
for unit in rancher-system-agent rke2-server rke2-agent; do
	printf '[Service]\nExecStart=/opt/standin %s\n[Install]\nWantedBy=multi-user.target\n' "${unit#rancher-}" >/etc/systemd/system/$unit.service
done
systemctl daemon-reload
case "$*" in *--etcd*) systemctl enable --now rke2-server ;; *) systemctl enable --now rke2-agent ;; esac
systemctl enable --now rancher-system-agent
`
