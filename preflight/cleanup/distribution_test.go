package cleanup

import (
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestRKE2AndK3s(t *testing.T) {
	s := newSite(t)
	const custom, wants = "/data/rke2", "/etc/systemd/system/multi-user.target.wants/"
	kit.Write(t, s.at("/etc/rancher/rke2/config.yaml"), "data-dir: "+custom+"\nkubelet-arg: [root-dir=/data/kubelet]\n")
	kit.Write(t, s.at("/etc/systemd/system/k3s.service"), "ExecStart=/usr/local/bin/k3s \\\n\tserver \\\n\t'--data-dir' \\\n\t'/srv/k3s' \\\n")
	kit.Write(t, s.at("/etc/rancher/k3s/config.yaml"), "token: of-the-old-cluster\n")
	deleted := []string{
		"/run/k3s/containerd/state", custom + "/system-agent-installer/rke2_restart_stamp", "/srv/k3s/restart_stamp", "/data/kubelet/pods/1/x", "/data/kubelet/cpu_manager_state",
		"/var/lib/rancher/agent/interlock/applyinator-active", "/var/lib/rancher/capr/idempotence/x", wants + "rke2-server.service", wants + "rancher-system-agent.service",
	}
	quarantined := []string{
		custom + "/server/db/etcd/name", custom + "/server/token", custom + "/server/tls/server-ca.key", custom + "/agent/client-kubelet.key",
		custom + "/agent/pod-manifests/etcd.yaml", "/srv/k3s/server/db/state.db", "/etc/rancher/agent/cattle-id", "/etc/rancher/node/password",
		"/var/lib/rancher/agent/rancher2_connection_info.json", "/var/lib/rancher/agent/applied/1.plan", "/etc/rancher/rke2/config.yaml.d/50-rancher.yaml",
		"/etc/systemd/system/rancher-system-agent.service", "/etc/systemd/system/rancher-system-agent.env",
	}
	kept := []string{
		custom + "/server/db/snapshots/daily", custom + "/agent/images/core.tar.zst", custom + "/server/manifests/operators.yaml", custom + "/data/v1/bin/kubelet",
		custom + "/agent/etc/containerd/config.toml.tmpl", "/srv/k3s/storage/pvc-1/data", "/var/lib/rancher/agent/images/installer.tar",
		"/etc/rancher/rke2/registries.yaml", "/etc/rancher/agent/registries.yaml", "/usr/local/lib/systemd/system/rke2-server.service", wants + "sshd.service",
	}
	s.write(slices.Concat(deleted, quarantined, kept)...)
	s.link(custom+"/server/token", custom+"/server/node-token")
	s.bind("/srv/k3s/storage/pvc-1", "/data/kubelet/pods/1/volume")
	s.disk("/run/k3s/containerd/rootfs")

	kit.Must(t, s.clean())
	s.lacks(slices.Concat(deleted, quarantined, []string{custom + "/server/node-token", "/etc/rancher/k3s/config.yaml"})...)
	s.has(moved, quarantined...)
	s.has("", kept...)
	kit.Contains(t, s.root.Text("/etc/rancher/rke2/config.yaml"), "data-dir")
}

func TestTemplateWithProgramsAndImagesIsLeftAlone(t *testing.T) {
	s := newSite(t)
	s.write("/usr/local/lib/systemd/system/rke2-server.service", "/etc/systemd/system/k3s.service", "/var/lib/rancher/rke2/agent/images/core.tar.zst",
		"/var/lib/rancher/agent/images/installer.tar", "/etc/rancher/rke2/config.yaml", "/etc/rancher/agent/registries.yaml")
	if steps, err := Plan(t.Context(), s.job().Host); err != nil || len(steps) > 0 {
		t.Fatal(steps, err)
	}
}

func TestASettingIsNoProofOfUse(t *testing.T) {
	s := newSite(t)
	kit.Write(t, s.at("/etc/rancher/rke2/config.yaml"), "# kubelet-arg: [root-dir=/old]\nkubelet-arg: root-dir=/data\n")
	own := []string{"/data/plugins/mine.jar", "/old/plugins/mine.jar"}
	s.write(append(own, "/old/cpu_manager_state", podFile)...)
	kit.Must(t, s.clean())
	s.has("", own...)
}
