package engine

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/imagefile"
)

func TestPackerTemplate(t *testing.T) {
	t.Parallel()
	w, r := newWorkstation(t), fleet.NewRegistry(t, gateway)
	r.Push("rancher/system-agent-installer-rke2:v1.30.4-rke2r1", runtime.GOARCH)
	r.Push("rancher/rke2-runtime:v1.30.4-rke2r1", runtime.GOARCH)

	// The guest has an identity that must not survive.
	g := newGuest(t, "base", baseImage(t))
	kit.Write(t, g.Root+"/etc/rancher/agent/cattle-id", "of an earlier try")
	g.boot()
	w.admit(g)
	g.sh("mkdir -p /home/builder; cp -r /root/.ssh /home/builder/")

	// Only the builder differs from the example.
	w.write("packer/build.pkr.hcl", strings.Replace(example(t, "packer/build.pkr.hcl"), "source.qemu.template", "source.null.template", 1))
	w.write("packer/source.pkr.hcl", fmt.Sprintf(`source "null" "template" {
		ssh_host             = %q
		ssh_username         = "root"
		ssh_private_key_file = "key"
	}`, g.Address))
	w.write("harbor-ca.pem", r.CA)
	w.write("harbor.password", fleet.RegistryPassword+"\n")
	imagefile.Write(t, w.dir+"/our apps.tar", r.Host+"/apps/shop:1")
	w.write("settings.yaml", fmt.Sprintf(`{kubernetesVersion: %s, defaultRegistry: %q, apiToken: "token-build:only",
  registries: {%[2]q: {caFile: harbor-ca.pem, username: %s, passwordFile: harbor.password}}}`, rke2Version, r.Host, fleet.RegistryUser))
	out := w.run(0, "packer", "build", "-var", "package="+packageFile(t, oldVersion, ".deb"), "-var", "settings=settings.yaml",
		"-var", `files=["harbor-ca.pem", "harbor.password"]`, "-var", `archives=["our apps.tar"]`,
		"-var", `authorized_keys=["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 it's ours"]`, "packer")
	kit.Contains(t, out, "trusts", "it's ours in /root/.ssh/authorized_keys")
	if strings.Contains(out, fleet.RegistryPassword) {
		t.Errorf("the password is in the build's log:\n%s", out)
	}

	kit.Contains(t, g.sh("ls /var/lib/rancher/*/images /var/lib/rancher/*/agent/images; cat /etc/nodegate/config.d/*.yaml"), "installer-rke2", "rke2-runtime", "apps", rke2Version)
	g.sh(`nodegate seal --verify; test ! -s /etc/machine-id; test ! -e /etc/rancher/agent/cattle-id; test ! -e /var/tmp/nodegate-build
		test ! -e /etc/nodegate/config.d/harbor.password; ! grep -r token-build /etc/nodegate`)
	if trusted := g.sh("cat /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys || true"); strings.Count(trusted, "AAAA") != 1 {
		t.Errorf("the build's key is left, or ours is missing:\n%s", trusted)
	}
}

func TestPackerExampleHasACPUThatBootsRHEL9(t *testing.T) {
	t.Parallel()
	kit.Contains(t, example(t, "packer/source.pkr.hcl"), `cpu_model = "max"`)
}
