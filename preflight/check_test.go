package preflight

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

type files map[string]string

var healthy = files{
	"/proc/sys/kernel/osrelease": "5.15.0-91-generic", "/sys/module/overlay/x": "", "/sys/module/br_netfilter/x": "", "/sys/module/nf_conntrack/x": "",
	"/proc/sys/net/ipv4/ip_forward": "1", "/proc/sys/fs/inotify/max_user_instances": "8192", cgroupV2: "cpuset cpu io memory pids",
	"/proc/meminfo": "MemTotal: 3900000 kB\nSwapTotal: 0 kB", "/proc/net/tcp": "",
	"/usr/bin/openssl": "", "/usr/sbin/iptables": "",
	// What the engine answers, to both /version and /info.
	"engine": `{"Version": "24.0.7", "MinAPIVersion": "1.12", "DockerRootDir": "/var/lib/docker"}`,
}

const absentFile = "no such file"

func subjectWith(t *testing.T, changes files) *Subject {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	for _, name := range slices.Concat(agentPrograms, rke2Programs) {
		kit.Write(t, root.Literal("/usr/bin/"+name), "")
	}
	for _, set := range []files{healthy, changes} {
		for name, content := range set {
			if kit.Write(t, root.Literal(name), content); content == absentFile {
				kit.Must(t, os.Remove(root.Literal(name)))
				_ = os.Remove(root.Literal(name + "/.."))
			}
		}
	}
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(json.RawMessage(root.Text("engine")))
	}))
	t.Cleanup(engine.Close)
	client, err := docker.Find(root, strings.Replace(engine.URL, "http", "tcp", 1))
	kit.Must(t, err)
	host, err := inventory.Take(t.Context(), root, nil, inventory.Hints{})
	kit.Must(t, err)
	return &Subject{Root: root, Host: host, Docker: client, RKE1: true, Roles: []string{"etcd", "worker"}, NodeName: "node-1", Server: "https://192.0.2.10", Address: "192.0.2.7", SkewKnown: true}
}

func byID(results []Result) map[string]Result {
	found := map[string]Result{}
	for _, r := range results {
		found[r.ID] = r
	}
	return found
}

func TestHealthyHostHasNothingToMend(t *testing.T) {
	for _, rke1 := range []bool{true, false} {
		s := subjectWith(t, nil)
		s.RKE1 = rke1
		for _, r := range s.Check(t.Context()) {
			// The disk is the build machine's.
			if r.Observed == "" || (r.Status == Warn || r.Status == Fail) && r.ID != "disk" {
				t.Errorf("%+v", r)
			}
		}
	}
}

// planned gives a subject the plan of an RKE2 or K3s cluster.
func planned(version string, config node.Config) func(*Subject) {
	return func(s *Subject) {
		s.RKE1, s.KubernetesVersion = false, version
		s.Plan = &node.Plan{Distribution: s.distribution(), Version: version, Config: config}
	}
}

func TestFindings(t *testing.T) {
	const wants = "/etc/systemd/system/multi-user.target.wants/"
	version := func(v string) func(*Subject) { return func(s *Subject) { s.KubernetesVersion = v } }
	systemAgent := func(s *Subject) { s.RKE1 = false }
	proxy := func(noProxy string) func(*Subject) {
		return func(s *Subject) {
			s.Env = map[string]string{"https_proxy": "http://u:pw@proxy:3128", "NO_PROXY": noProxy}
		}
	}
	cgroupV1 := files{cgroupV2: absentFile, "/sys/fs/cgroup/cpu/x": "", "/proc/cgroups": "cpu 1 1 1\ncpuset 2 1 1\npids 3 1 1\nmemory 4 1 0"}
	selinux := files{"/sys/fs/selinux/enforce": "1", "engine": `{"SecurityOptions": ["name=selinux"]}`}
	apparmor := files{"/sys/module/apparmor/parameters/enabled": "Y"}
	cloudSetup := files{"/etc/systemd/system/NetworkManager.service.wants/nm-cloud-setup.service": ""}
	unhardened := files{"/proc/sys/kernel/panic": "0"}
	longhorn := func(s *Subject) { s.Extra = []string{"longhorn"} }
	listening := func(hex string) files {
		return files{"/proc/net/tcp6": "0: 00000000:" + hex + " 00000000:0000 0A 0:0 00:0 0 0 0 4242 1"}
	}
	for _, c := range []struct {
		id       string
		want     Status
		observed string
		files    files
		change   func(*Subject)
	}{
		{"kernel", Fail, "2.6.32", files{releaseFile: "2.6.32-754.el6"}, nil},
		{"kernel", Pass, "4.18", files{releaseFile: "4.18.0-513.el8"}, nil},
		{"kernel", Unproven, "cannot be read", files{releaseFile: absentFile}, nil},
		{"modules", Warn, "br_netfilter", files{"/sys/module/br_netfilter/x": absentFile}, nil},
		{"modules", Pass, "", files{"/sys/module/overlay/x": absentFile, "/proc/filesystems": "nodev\toverlay"}, nil},
		{"sysctls", Warn, "ip_forward", files{"/proc/sys/net/ipv4/ip_forward": "0"}, nil},
		{"inotify", Warn, "128", files{"/proc/sys/fs/inotify/max_user_instances": "128"}, nil},
		{"cgroups", Fail, "v2", nil, version("v1.18.20-rancher1-3")},
		{"cgroups", Fail, "v1", cgroupV1, version("v1.35.0+k3s1")},
		{"cgroups", Pass, "v1", cgroupV1, version("v1.34.1+rke2r1")},
		{"cgroups", Warn, "not known", cgroupV1, systemAgent},
		{"cgroup-controllers", Fail, "memory", cgroupV1, nil},
		{"cgroup-controllers", Skipped, "depends on", cgroupV1, version("v1.35.0+k3s1")},
		{"memory", Warn, "MiB", files{"/proc/meminfo": "MemTotal: 990000 kB"}, nil},
		{"memory", Pass, "MiB", files{"/proc/meminfo": "MemTotal: 990000 kB"}, func(s *Subject) { s.Roles = []string{"worker"} }},
		{"swap", Warn, "2GiB", files{"/proc/meminfo": "SwapTotal: 2097152 kB"}, nil},
		{"clock", Unproven, "", nil, func(s *Subject) { s.SkewKnown = false }},
		{"hostname", Fail, "localhost", nil, func(s *Subject) { s.NodeName = "localhost.localdomain" }},
		{"hostname", Warn, "default", nil, func(s *Subject) { s.NodeName = "ubuntu" }},
		{"hostname", Fail, "template's", nil, func(s *Subject) { s.TemplateHostname = "Node-1.example.test" }},
		{"hostname", Warn, "failure ignored", nil, func(s *Subject) { s.NodeName, s.Ignore = "localhost", []string{"hostname"} }},
		{"package-locks", Pass, "", files{"/var/lib/dpkg/lock-frontend": "", "/run/yum.pid": "77"}, nil},
		{"package-locks", Warn, "yum", files{"/run/yum.pid": "77", "/proc/77/comm": "yum"}, nil},
		{"programs", Fail, "curl", files{"/usr/bin/curl": absentFile}, systemAgent},
		{"programs", Fail, "awk", files{"/usr/bin/awk": absentFile}, systemAgent},
		{"programs", Warn, "RKE2 needs tar", files{"/usr/bin/tar": absentFile}, systemAgent},
		{"programs", Fail, "RKE2 needs tar", files{"/usr/bin/tar": absentFile}, func(s *Subject) { s.RKE1, s.KubernetesVersion = false, someRKE2 }},
		{"programs", Fail, "RKE2 needs gzip", files{"/usr/bin/gzip": absentFile}, planned(someRKE2, node.Config{})},
		{"programs", Pass, "", files{"/usr/bin/tar": absentFile}, planned(someK3s, node.Config{})},
		{"mount-table", Warn, "initramfs", files{"/proc/mounts": "rootfs / rootfs rw 0 0"}, systemAgent},
		{"mount-table", Pass, "", files{"/proc/mounts": "rootfs / rootfs rw 0 0\n/dev/sda1 / xfs rw 0 0"}, systemAgent},
		{"mount-table", Fail, "/Docker/host", files{"/proc/mounts": `C:\134 /Docker/host 9p rw,path=C:\Program Files\Docker 0 0`}, systemAgent},
		{"kernel", Warn, "MARK", files{releaseFile: "5.15.0-128-generic"}, nil},
		{"kernel", Warn, "MARK", files{releaseFile: "6.8.0-1025-azure"}, nil},
		{"apparmor", Warn, "before 1.6.18", apparmor, systemAgent},
		{"cgroups", Warn, "by default", cgroupV1, func(s *Subject) { s.RKE1, s.KubernetesVersion = false, "v1.35.0+rke2r1" }},
		{"cgroups", Pass, "accept", cgroupV1, planned("v1.35.0+rke2r1", node.Config{KubeletArgs: map[string]string{"fail-cgroupv1": "false"}})},
		{"cgroups", Pass, "accept", cgroupV1, func(s *Subject) {
			planned("v1.35.0+rke2r1", node.Config{KubeletArgs: map[string]string{"config": "/etc/kubelet.yaml"}})(s)
			s.Plan.Files = files{"/etc/kubelet.yaml": "failCgroupV1: false"}
		}},
		{"programs", Skipped, "", files{"/usr/bin/curl": absentFile}, nil},
		{"ports", Fail, "tcp/2379", listening("094B"), nil},
		{"ports", Pass, "", listening("094B"), func(s *Subject) { s.Roles = []string{"worker"} }},
		{"ports", Warn, "tcp/443", listening("01BB"), nil},
		{"dns", Warn, "pod itself", nil, func(s *Subject) { s.Server = "https://localhost:8443" }},
		{"proxy", Warn, "through proxy:3128; Docker has no proxy, and pulls directly; NO_PROXY lacks 192.0.2.7, 10.42.0.0/16", nil, proxy("")},
		{"proxy", Pass, "directly", files{"engine": `{"HttpsProxy": "http://proxy:3128"}`}, proxy("192.0.2.0/24,10.0.0.0/8,.svc")},
		{"firewall", Warn, "firewalld", files{wants + "firewalld.service": ""}, nil},
		{"firewall", Warn, "ufw", files{"/etc/ufw/ufw.conf": "# on\nENABLED=yes"}, nil},
		{"iptables", Warn, "not installed", files{"/usr/sbin/iptables": absentFile}, nil},
		{"network-manager", Warn, "", files{wants + "NetworkManager.service": ""}, nil},
		{"network-manager", Pass, "canal.conf", files{wants + "NetworkManager.service": "", "/etc/NetworkManager/conf.d/canal.conf": "unmanaged-devices=interface-name:cali*"}, nil},
		{"nm-cloud-setup", Warn, "", files{"/etc/systemd/system/timers.target.wants/nm-cloud-setup.timer": ""}, nil},
		{"selinux", Fail, "policy", selinux, version("v1.24.1")},
		{"selinux", Warn, "policy", selinux, nil},
		{"selinux", Pass, "policy", files{"/sys/fs/selinux/enforce": "1", "/var/lib/selinux/targeted/active/modules/200/rke2/cil": ""}, systemAgent},
		{"apparmor", Warn, "apparmor_parser", apparmor, systemAgent},
		{"kernel", Warn, "MARK", files{releaseFile: "6.8.0-57-generic"}, nil},
		{"kernel", Warn, "MARK", files{releaseFile: "6.6.58-0-lts"}, nil},
		{"kernel", Pass, "", files{releaseFile: "6.8.0-55-generic"}, nil},
		{"sysctls", Warn, "/etc/sysctl.d/99-hard.conf", files{"/etc/sysctl.d/99-hard.conf": "-net/ipv4/ip_forward=0"}, nil},
		{"sysctls", Pass, "", files{"/usr/lib/sysctl.d/50-x.conf": "net.ipv4.ip_forward = 0", "/etc/sysctl.d/50-x.conf": "# hidden"}, nil},
		{"sysctls", Warn, "/etc/sysctl.conf", files{"/etc/sysctl.conf": "net.ipv4.ip_forward = 0"}, nil},
		{"cgroups", Fail, "2.4", nil, func(s *Subject) { s.AgentImage = "rancher/rancher-agent:v2.4.5" }},
		{"cgroups", Fail, "v1.35", cgroupV1, planned("v1.35.0+rke2r1", node.Config{})},
		{"programs", Fail, "openssl", files{"/usr/bin/openssl": absentFile}, func(s *Subject) { s.RKE1, s.PinnedCA = false, true }},
		{"programs", Warn, "openssl", files{"/usr/bin/openssl": absentFile}, systemAgent},
		{"ports", Fail, "tcp/2381", listening("094D"), systemAgent},
		{"ports", Warn, "tcp/9345", listening("2481"), systemAgent},
		{"ports", Fail, "tcp/9345", listening("2481"), planned("v1.32.5+rke2r1", node.Config{})},
		{"address", Fail, "is a name", nil, func(s *Subject) { s.RKE1, s.Address = false, "node.example.test" }},
		{"nm-cloud-setup", Fail, "refuses to start", cloudSetup, planned("v1.34.1+rke2r1", node.Config{})},
		{"nm-cloud-setup", Warn, "", cloudSetup, planned("v1.35.0+rke2r1", node.Config{})},
		{"cis", Skipped, "", unhardened, systemAgent},
		{"cis", Fail, "the etcd user and group, and kernel.panic = 10", unhardened, planned("v1.32.5+rke2r1", node.Config{Profile: "cis"})},
		{"cis", Fail, "needs kernel.panic = 10", unhardened, planned("v1.32.5+k3s1", node.Config{ProtectKernelDefaults: true})},
		{"cis", Pass, "", files{"/etc/passwd": "etcd:x:9:9", "/etc/group": "etcd:x:9"}, planned("v1.32.5+rke2r1", node.Config{Profile: "cis"})},
		{"distribution-config", Warn, "config.yaml", files{"/etc/rancher/rke2/config.yaml": "server: https://192.0.2.77:9345"}, systemAgent},
		{"distribution-config", Pass, "", files{"/etc/rancher/rke2/config.yaml": `write-kubeconfig-mode: "0640"`}, systemAgent},
		{"distribution-config", Warn, "registries.yaml", files{"/etc/rancher/k3s/registries.yaml": "mirrors: {}"}, systemAgent},
		{"fapolicyd", Warn, "", files{wants + "fapolicyd.service": ""}, nil},
		{"fapolicyd", Pass, "80.rules", files{wants + "fapolicyd.service": "", "/etc/fapolicyd/rules.d/80.rules": "allow perm=any all : dir=/var/lib/rancher/"}, nil},
		{"nic-offload", Warn, "ens192", files{"/sys/class/net/ens192/device/uevent": "DRIVER=vmxnet3"}, nil},
		{"longhorn-iscsi", Skipped, "", nil, nil},
		{"longhorn-iscsi", Warn, "iscsiadm", nil, longhorn},
		{"longhorn-iscsi", Pass, "", files{"/usr/sbin/iscsiadm": "", wants + "iscsid.socket": ""}, longhorn},
		{"longhorn-programs", Warn, "mount.nfs4", nil, longhorn},
		{"longhorn-multipath", Warn, "", files{wants + "multipathd.service": ""}, longhorn},
		{"swap", Fail, "2GiB", files{"/proc/meminfo": "SwapTotal: 2097152 kB"}, func(s *Subject) { s.Strict = true }},
		{"swap", Warn, "2GiB", files{"/proc/meminfo": "SwapTotal: 2097152 kB"}, func(s *Subject) { s.Strict, s.Ignore = true, []string{"swap"} }},
		{"docker-snap", Fail, "snap", files{"engine": `{"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}`}, nil},
		{"docker-podman", Fail, "Podman", files{"engine": `{"Components": [{"Name": "Podman Engine"}]}`}, nil},
		{"docker-version", Skipped, "depends on", files{"engine": "not JSON"}, nil},
		{"docker-version", Warn, "26.1.4", files{"engine": `{"Version": "26.1.4"}`}, func(s *Subject) { s.DockerVersions = []string{"25.0", "26.0"} }},
		{"docker-api", Fail, "1.44", files{"engine": `{"Version": "29.0.0", "MinAPIVersion": "1.44"}`}, nil},
	} {
		s := subjectWith(t, c.files)
		if c.change != nil {
			c.change(s)
		}
		got := byID(s.Check(t.Context()))[c.id]
		if got.Status != c.want || !strings.Contains(got.Observed, c.observed) || (got.Status == Warn || got.Status == Fail) && got.Remedy == "" {
			t.Errorf("want %s %s with %q, got %+v", c.id, c.want, c.observed, got)
		}
	}
}

func TestHeldPackageLockIsSeen(t *testing.T) {
	s := subjectWith(t, files{"/var/lib/dpkg/lock-frontend": ""})
	file, err := os.OpenFile(s.Root.Literal("/var/lib/dpkg/lock-frontend"), os.O_RDWR, 0)
	kit.Must(t, err)
	defer file.Close()
	kit.Must(t, unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	kit.Contains(t, PackageWork(s.Root), "lock-frontend")
}

func TestFixUnderARootWritesOnlyItsFiles(t *testing.T) {
	s := subjectWith(t, files{"/proc/sys/net/ipv4/ip_forward": "0", "/sys/module/overlay/x": absentFile})
	for range 2 {
		kit.Contains(t, byID(s.Fix(t.Context(), s.Check(t.Context())))["sysctls"].Fixed, "added net.ipv4.ip_forward = 1")
	}
	got := s.Root.Text("/etc/modules-load.d/nodegate.conf") + "|" + s.Root.Text("/etc/sysctl.d/90-nodegate.conf") + "|" + s.Root.Text("/proc/sys/net/ipv4/ip_forward")
	if got != "overlay|net.ipv4.ip_forward = 1|0" {
		t.Fatal(got)
	}
}

func TestEveryCheckIsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../docs/checks.md")
	kit.Must(t, err)
	for _, c := range checks {
		if !regexp.MustCompile("(?m)^\\| `" + c.id + "` ").Match(page) {
			t.Errorf("%s is missing", c.id)
		}
	}
}
