package engine

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/guest"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The packages are built twice, to test an upgrade.
const oldVersion, newVersion = "1.0.0", "1.0.0+1.gabc1234"

// buildPackages runs only where the guest tests can.
func buildPackages(dir string) error {
	if guest.Image() == "" {
		return nil
	}
	for _, version := range []string{oldVersion, newVersion} {
		cmd := exec.Command("make", "-C", "../..", "dist", "ARCHES="+runtime.GOARCH, "LAPTOPS=", "VERSION="+version, "DIST="+filepath.Join(dir, version), "BIN="+filepath.Join(dir, "bin"))
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("make dist: %w\n%s", err, out)
		}
	}
	return nil
}

func baseImage(t *testing.T) string {
	t.Helper()
	needHosts(t)
	if guest.Image() == "" {
		kit.Missing(t, "a Debian guest in TEST_GUEST")
	}
	return guest.Image()
}

func packageFile(t *testing.T, version, extension string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(nodegate), version, "*"+extension))
	if len(found) != 1 {
		t.Fatalf("%s packages of %s: %v", extension, version, found)
	}
	return found[0]
}

// testGuest is a guest whose errors fail a test.
type testGuest struct {
	*guest.Guest
	t *testing.T
}

// newGuest clones an image. The clone is removed when the test ends.
func newGuest(t *testing.T, name, image string) testGuest {
	t.Helper()
	kit.Program(t, "systemd-nspawn")
	g, err := guest.New(name, image)
	kit.Must(t, err)
	t.Cleanup(func() {
		if g.Running() && t.Failed() {
			t.Log(g.Try("journalctl -b --no-pager -o cat -u 'nodegate*' -u 'cloud-*' | tail -40; systemctl --failed"))
		}
		kit.Must(t, g.Close())
	})
	return testGuest{g, t}
}

func (g testGuest) copyIn(source, name string) {
	g.t.Helper()
	kit.Must(g.t, g.CopyIn(source, name))
}

func (g testGuest) boot() {
	g.t.Helper()
	kit.Must(g.t, g.Boot(g.t.Context()))
}

func (g testGuest) powerOff() {
	g.t.Helper()
	kit.Must(g.t, g.PowerOff())
}

func (g testGuest) sh(script string) string {
	g.t.Helper()
	out, err := g.Run(script)
	kit.Must(g.t, err)
	return out
}

// awaitJournal returns once the entries that journalctl selects with those arguments hold the text. The journal gets a line
// a moment after a program has written it.
func (g testGuest) awaitJournal(arguments, text string) {
	g.t.Helper()
	kit.Eventually(g.t, "the journal to say: "+text, func() bool { return strings.Contains(g.sh("journalctl "+arguments), text) })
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
