//go:build linux

package health

import (
	"context"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

// The rows that are tested here look only at a running system, and not at a folder under --root.
func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

// liveWorker makes the sandbox a worker of RKE2 with two cards, whose Node has the address inUse.
func liveWorker(t *testing.T, config node.Config, inUse string) *distribution {
	t.Helper()
	kit.NeedSandbox(t)
	out, err := exec.Command("sh", "-ec", `ip link add eth0 type veth peer name eth1; ip link set eth0 up; ip link set eth1 up
		ip addr add 192.0.2.10/24 dev eth0; ip route add default via 192.0.2.1; ip addr add 198.51.100.10/24 dev eth1
		ip addr add 2001:db8::a/64 dev eth0 nodad; ip addr add 2001:db8::b/64 dev eth0 nodad preferred_lft 0`).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() { kit.Must(t, exec.Command("ip", "link", "del", "eth0").Run()) })
	l := &look{
		host:    &inventory.Host{Units: []inventory.Unit{{Name: "rke2-agent.service", Links: []string{"enabled"}}}},
		ownNode: func() node.Object { return node.Object{InternalIPs: []string{inUse}} },
	}
	return &distribution{look: l, Distribution: node.Distribution{Plan: &node.Plan{Distribution: "rke2", Config: config}}}
}

func TestNodeIPFailsOnlyIfNoCardHasIt(t *testing.T) {
	d := liveWorker(t, node.Config{}, "")
	for address, want := range map[string]preflight.Status{
		"198.51.100.10": "", "2001:DB8:0::A": "", "2001:db8::b": "", "::": "", "a-name": "", "192.0.2.11": preflight.Fail,
	} {
		d.Plan.NodeIPs = []string{"192.0.2.10", address}
		if got := configuredAddress(t.Context(), d); got.Status != want {
			t.Errorf("%s: %+v", address, got)
		}
	}
}

func TestNextAddressIsTheDefaultRoutes(t *testing.T) {
	for name, c := range map[string]struct {
		config node.Config
		inUse  string
		want   preflight.Status
	}{
		"the same":      {node.Config{}, "192.0.2.10", ""},
		"another card":  {node.Config{}, "198.51.100.10", preflight.Warn},
		"with node-ip":  {node.Config{NodeIPs: []string{"198.51.100.10"}}, "198.51.100.10", ""},
		"a cloud's own": {node.Config{KubeletArgs: map[string]string{"cloud-provider": "external"}}, "198.51.100.10", ""},
	} {
		t.Run(name, func(t *testing.T) {
			if got := nextAddress(t.Context(), liveWorker(t, c.config, c.inUse)); got.Status != c.want {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func coverEtc(t *testing.T) {
	t.Helper()
	kit.Must(t, unix.Mount("tmpfs", "/etc", "tmpfs", 0, ""))
	t.Cleanup(func() { kit.Must(t, unix.Unmount("/etc", unix.MNT_DETACH)) })
}

func TestProxyThatRanchersInstallerSavedIsDialled(t *testing.T) {
	d, proxy := liveWorker(t, node.Config{}, ""), httptest.NewServer(nil)
	defer proxy.Close()
	coverEtc(t)
	saved := t.TempDir() + "/rke2-sa.env"
	kit.Write(t, "/etc/systemd/system/rke2-agent.service", "[Service]\nEnvironmentFile=-"+saved)
	kit.Write(t, saved, "HTTPS_PROXY="+proxy.URL)
	if got := distributionsProxy(t.Context(), d); got.Status != "" {
		t.Errorf("a proxy that answers: %+v", got)
	}
	proxy.Close()
	if got := distributionsProxy(t.Context(), d); got.Reason != "node-proxy-stale" {
		t.Errorf("a proxy that is gone: %+v", got)
	}
}

func TestSavedValuesDoNotPassOnceTheTimeHasRunOut(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if got := compareSaved("saved")(&look{}, ctx); got.Status != preflight.Pass {
		t.Errorf("with time left: %+v", got)
	}
	cancel()
	if got := compareSaved("saved")(&look{}, ctx); got.Status != preflight.Unproven {
		t.Errorf("with none: %+v", got)
	}
}
