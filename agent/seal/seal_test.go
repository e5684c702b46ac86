package seal

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

func hostWith(t *testing.T, files map[string]string) *inventory.Host {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	for name, content := range files {
		kit.Write(t, root.Literal(name), content)
	}
	return &inventory.Host{Root: root}
}

// sealAll removes what it may, and returns what is left.
func sealAll(t *testing.T, s *Search, host *inventory.Host) []Residue {
	kit.Must(t, s.Remove(t.Context(), host))
	left, err := s.Find(host)
	kit.Must(t, err)
	return left
}

func TestWhatAUsedNodeHoldsIsNamedAndKept(t *testing.T) {
	const data = "/var/lib/rancher/rke2"
	for file, content := range map[string]string{
		data + "/agent/containerd" + containerdDatabase:                                    "PASSWORD=a",
		data + "/agent/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/7/fs/a": "a",
		data + "/server/db/snapshots/a":                                                    "a",
		data + "/etc/config-files/cloud-provider-config":                                   `{"aadClientSecret": "a"}`,
		"/var/lib/rancher/k3s/storage/pvc-1/a":                                             "a",
		"/var/lib/containerd" + containerdDatabase:                                         "\x00\xffKUBERNETES_SERVICE_HOST=10.43.0.1",
		"/var/lib/docker/containers/1/config.v2.json":                                      `{"Image":"rancher/rancher-agent:v2.8.5"}`,
		"/opt/rke/etc/kubernetes/cloud-config":                                             "[Global]\npassword = \"a\"",
		"/etc/rancher/rke2/config.yaml":                                                    "cni: calico\ntoken: a",
		"/etc/rancher/k3s/config.yaml.d/a.yaml.bak":                                        `{"agent-token": "a"}`,
		"/etc/default/rke2-agent":                                                          "RKE2_TOKEN=a",
		"/root/.kube/config":                                                               "server: https://127.0.0.1:6443\nclient-key-data: a",
	} {
		host := hostWith(t, map[string]string{file: content})
		left := sealAll(t, &Search{}, host)
		if len(left) != 1 || left[0].Advice == "" || fault.KindOf(Unsafe(left)) != fault.Check {
			t.Fatalf("%s: left %v", file, left)
		}
		if _, place, _ := strings.Cut(left[0].What, " in "); !strings.HasPrefix(file, place) || host.Root.Text(file) != content {
			t.Errorf("%s: named as %q, and now holds %q", file, left[0].What, host.Root.Text(file))
		}
	}
}

func TestAFreshHostPasses(t *testing.T) {
	host := hostWith(t, map[string]string{
		"/var/lib/containerd" + containerdDatabase:    "docker.io/library/nginx",
		"/var/lib/docker/containers/1/config.v2.json": `{"Image":"nginx"}`,
		"/var/lib/kubelet/config.json":                `{"auths":{}}`,
		"/etc/kubernetes/cloud-config":                "[Global]\nzone = a\npassword = \"\"",
		"/etc/rancher/rke2/config.yaml":               "# token: a\ntoken-file: /run/t",
		"/etc/rancher/rke2/registries.yaml":           "mirrors: {}",
		"/var/lib/rancher/rke2/agent/images/a.tar":    "a",
	})
	if left := sealAll(t, &Search{}, host); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestKeepTokensAcceptsOnlyWhatWasBakedIn(t *testing.T) {
	host := hostWith(t, map[string]string{"/etc/kubernetes/cloud-config": "password = a", "/etc/nodegate/config.yaml": "token: a"})
	if left := sealAll(t, &Search{KeepTokens: true}, host); len(left) > 0 {
		t.Errorf("on a fresh host, left %v", left)
	}
	host.Cluster = true
	if left := sealAll(t, &Search{KeepTokens: true}, host); len(left) != 1 || host.Root.Text("/etc/nodegate/config.yaml") != "token: a" {
		t.Errorf("on a used node, left %v", left)
	}
}

func TestACustomDataDirectoryIsRemembered(t *testing.T) {
	host, search := hostWith(t, map[string]string{"/data/agent/containerd" + containerdDatabase: "a"}), &Search{}
	host.DataDirs = []string{"/data"}
	_, err := search.Find(host)
	kit.Must(t, err)
	host.DataDirs = nil
	if left := sealAll(t, search, host); len(left) != 1 {
		t.Errorf("left %v", left)
	}
}

func TestAQuarantineBehindALink(t *testing.T) {
	host := hostWith(t, map[string]string{"/disk/20250101-120000.000/ca.key": "a", "/disk/photos/a": "a", state.Dir + "/lock": ""})
	kit.Must(t, os.Symlink("/disk", host.Root.Literal(state.Quarantines)))
	left := sealAll(t, &Search{}, host)
	if kept := host.Root.Match("/disk/*"); len(left) > 0 || !slices.Equal(kept, []string{"/disk/photos"}) {
		t.Errorf("left %v, and kept %v", left, kept)
	}
}

func TestMountsAreNamed(t *testing.T) {
	kit.NeedSandbox(t)
	host := hostWith(t, map[string]string{"/share/t": "token: abc", "/etc/nodegate/secrets/.keep": "", "/var/lib/docker/engine-id": "a"})
	bind := func(from, to string, flags uintptr) {
		to = host.Root.Literal(to)
		kit.Must(t, unix.Mount(host.Root.Literal(from), to, "", unix.MS_BIND, ""))
		t.Cleanup(func() { _ = unix.Unmount(to, 0) })
		kit.Must(t, unix.Mount("", to, "", unix.MS_BIND|unix.MS_REMOUNT|flags, ""))
	}
	bind("/share", "/etc/nodegate/secrets", 0)
	bind("/var/lib/docker", "/var/lib/docker", unix.MS_RDONLY)
	kit.Contains(t, fault.RemedyOf(Unsafe(sealAll(t, &Search{}, host))), "/etc/nodegate/secrets is mounted", "engine-id: read-only file system")
	kit.Contains(t, host.Root.Text("/share/t"), "abc")
}

func TestConfigFlagUnderRoot(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "build.yaml")
	kit.Write(t, outside, "token: abc")
	for _, flag := range []func(hostfs.Root) string{
		func(hostfs.Root) string { return "/opt/ng.yaml" },
		func(root hostfs.Root) string { return root.Literal("/opt/ng.yaml") },
	} {
		host := hostWith(t, map[string]string{"/opt/ng.yaml": "token: abc\njitter: 3s"})
		left := sealAll(t, &Search{ConfigFile: flag(host.Root)}, host)
		info, err := os.Stat(host.Root.Literal("/opt/ng.yaml"))
		kit.Must(t, err)
		if text := host.Root.Text("/opt/ng.yaml"); len(left) > 0 || text != "jitter: 3s" || info.Mode().Perm()&0o044 == 0 {
			t.Errorf("left %v, with the content %q and the mode %s", left, text, info.Mode())
		}
	}

	host := hostWith(t, nil)
	sealAll(t, &Search{ConfigFile: outside}, host)
	kit.Contains(t, hostfs.Root{}.Text(outside), "abc")
	if _, err := (&Search{ConfigFile: outside + ".typo"}).Find(host); fault.KindOf(err) != fault.Usage {
		t.Errorf("a missing config gave %v", err)
	}
}
