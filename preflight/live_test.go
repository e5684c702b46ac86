package preflight

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file are of failures that only a running system can show, and not a folder under --root.
func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

func TestNoRouteFailsOnlyAPluginThatNeedsOne(t *testing.T) {
	// The sandbox has no route at all.
	kit.NeedSandbox(t)
	for _, c := range []struct {
		version, plugin string
		want            Status
	}{{"v1.30.4+rke2r1", "calico", Fail}, {"v1.30.4+rke2r1", "cilium", Warn}, {"v1.30.4+k3s1", "flannel", Fail}, {"v1.30.4+k3s1", "none", Warn}} {
		s := &Subject{Host: &inventory.Host{}, InternalAddress: "192.0.2.7", Network: node.Network{Plugin: c.plugin}.Or(node.DefaultRanges())}
		planned(c.version, node.Config{})(s)
		if got := checkDefaultRoute(t.Context(), s); got.Status != c.want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestModuleFailsOnlyIfModprobeSaysThatItCannotBeLoaded(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for script, want := range map[string]Status{
		"#!/bin/sh\nexit 1": Fail, "#!/bin/sh\nexit 0": Warn, "no program": Warn, "#!/bin/sh\necho install /bin/true": Fail,
	} {
		kit.Must(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "modprobe"), []byte(script), 0o755))
		if got := lookForModules(t.Context(), &Subject{}, []module{{name: "no_such_module"}}); got.Status != want {
			t.Errorf("%q: %+v", script, got)
		}
	}
}
