package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestAnsibleRollingPatch(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	_, cluster := newRKE2(t)
	inventory := "all:\n hosts:\n"
	for _, name := range []string{"db-1", "db-2"} {
		g := newGuest(t, name, baseImage(t))
		g.copyIn(standIn, "/opt/standin")
		g.copyIn(packageFile(t, oldVersion, ".deb"), "/opt/nodegate.deb")
		kit.Write(t, g.Root+"/etc/hostname", name)
		kit.Write(t, g.Root+"/etc/cloud/cloud-init.disabled", "")
		kit.Write(t, g.Root+"/etc/nodegate/config.d/test.yaml", fmt.Sprintf(
			"{joinCommand: %q, roles: [etcd, controlplane, worker], jitter: 0s, settleTime: 1s, address: %s/24}", cluster.Command(""), g.Address))
		g.boot()
		g.sh("dpkg -i /opt/nodegate.deb; nodegate join")
		w.admit(g)
		inventory += fmt.Sprintf("  %s: {ansible_host: %s, ansible_become: false}\n", name, g.Address)
	}
	w.write("inventory.yml", inventory)
	w.configureAnsible()
	// A guest cannot reboot by itself.
	w.write("vars.yml", fmt.Sprintf("{nodegate_api_token: %q, nodegate_cluster: prod, nodegate_reboot: false}", sim.APIToken))
	play := func(code int, more ...string) string {
		t.Helper()
		out := w.run(code, "ansible-playbook", append([]string{"ansible/patch.yml", "-e", "@vars.yml", "-vvv"}, more...)...)
		if strings.Contains(out, sim.APIToken) {
			t.Fatalf("the token is in Ansible's output:\n%s", out)
		}
		return out
	}
	wantChanges := func(want ...string) {
		t.Helper()
		if got := cluster.Stats().Changes; !slices.Equal(got, want) {
			t.Fatalf("the changes were %q, want %q", got, want)
		}
	}

	kit.Contains(t, play(2, "--check"), `"reason": "maintenance-needs-downtime"`)
	// A patch that fails leaves its node in maintenance, and reaches no other.
	play(2, "-e", "nodegate_accept_downtime=true nodegate_patch_command=/bin/false")
	wantChanges("PATCH db-1")
	play(0, "-e", "nodegate_accept_downtime=true nodegate_patch_command=/bin/true")
	wantChanges("PATCH db-1", "PATCH db-1", "PATCH db-2", "PATCH db-2")
}
