package preflight

import (
	"runtime"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

// withPlan gives a subject one role, and a plan that has these settings and probes.
func withPlan(s *Subject, version, role, settings string, probes ...string) {
	s.RKE1, s.KubernetesVersion, s.Roles = false, version, []string{role}
	plan := &node.Plan{Distribution: s.distribution(), Version: version, Probes: map[string]string{}}
	plan.Files = map[string]string{"/etc/rancher/" + plan.Distribution + "/config.yaml.d/50-rancher.yaml": settings}
	for _, probe := range probes {
		plan.Probes[probe] = ""
	}
	s.Plan = plan.OnHost(s.Root)
}

func TestPlanTurnsAWarningIntoAFailureOnlyWhereTheNodeWouldBreak(t *testing.T) {
	const rke2Now, k3sNow, ownConfig = "v1.34.3+rke2r1", "v1.34.3+k3s1", "/etc/rancher/rke2/config.yaml"
	held := func(protocol, hex, state, inode string) files {
		return files{"/proc/net/" + protocol + "6": "0: 00000000:" + hex + " 00000000:0000 " + state + " 0:0 00:0 0 0 0 " + inode + " 1"}
	}
	oldCPU, enforcing := files{"/proc/cpuinfo": "flags\t: fpu sse2 pni cx16 lahf_lm"}, files{"/sys/fs/selinux/enforce": "1"}
	badKernel, swap := files{releaseFile: "6.8.0-57-generic"}, files{"/proc/meminfo": "SwapTotal: 2097152 kB"}
	for _, c := range []struct {
		id                             string
		want                           Status
		files                          files
		version, role, settings, probe string
	}{
		{"cpu-level", Fail, oldCPU, rke2Now, "etcd", "cni: multus,calico", ""},
		{"cpu-level", Fail, oldCPU, "v1.32.11+rke2r1", "worker", "", "calico"},
		{"cpu-level", Fail, oldCPU, "v1.35.0+rke2r1", "worker", "", "calico"},
		{"cpu-level", Warn, oldCPU, "v1.33.6+rke2r1", "worker", "", "calico"},
		{"cpu-level", Warn, oldCPU, rke2Now, "etcd", "cni: cilium", ""},
		{"cpu-level", Warn, oldCPU, k3sNow, "etcd", "", ""},
		{"kernel", Fail, badKernel, rke2Now, "etcd", "cluster-cidr: 10.42.0.0/16,fd00:42::/56", ""},
		{"kernel", Warn, badKernel, rke2Now, "etcd", "", ""},
		{"kernel", Fail, files{releaseFile: "3.10.0-1160.el7"}, rke2Now, "etcd", "cni: [cilium]", ""},
		{"kernel", Warn, files{releaseFile: "3.10.0-1160.el7"}, rke2Now, "etcd", "", ""},
		{"swap", Fail, swap, rke2Now, "worker", "kubelet-arg: [--fail-swap-on=true]", ""},
		{"swap", Warn, swap, rke2Now, "worker", "", ""},
		{"selinux", Fail, enforcing, rke2Now, "worker", "selinux: true", ""},
		{"selinux", Warn, enforcing, rke2Now, "worker", "", ""},
		{"ports", Fail, held("tcp", "238B", "0A", "7"), rke2Now, "worker", "", "calico"},
		{"ports", Warn, held("tcp", "238B", "0A", "7"), rke2Now, "worker", "", ""},
		{"ports", Pass, held("tcp", "238B", "0A", "7"), rke2Now, "etcd", "cni: cilium", ""},
		{"ports", Fail, held("udp", "2118", "07", "7"), k3sNow, "etcd", "", ""},
		{"ports", Warn, held("udp", "2118", "07", "0"), k3sNow, "etcd", "", ""},
		{"ports", Pass, held("udp", "2118", "07", "7"), k3sNow, "etcd", "flannel-backend: host-gw", ""},
		{"ports", Fail, held("udp", "12B5", "07", "7"), rke2Now, "worker", "", "calico"},
		{"distribution-config", Fail, files{ownConfig: "server: https://192.0.2.77:9345"}, rke2Now, "etcd", "", ""},
		{"distribution-config", Pass, files{ownConfig: "server: https://192.0.2.77:9345"}, rke2Now, "etcd", "server: https://192.0.2.8:9345", ""},
		{"distribution-config", Fail, files{ownConfig + ".d/90.yaml": "node-name: baked"}, rke2Now, "worker", "node-name: node-1", ""},
		{"distribution-config", Fail, files{ownConfig + ".d/90.yaml": "node-ip: 192.0.2.9"}, rke2Now, "worker", "node-ip: [192.0.2.7]", ""},
		{"distribution-config", Pass, files{ownConfig: "node-name: baked"}, rke2Now, "worker", "", ""},
	} {
		if c.id == "cpu-level" && runtime.GOARCH != "amd64" {
			continue
		}
		s := subjectWith(t, c.files)
		withPlan(s, c.version, c.role, c.settings, c.probe)
		results := s.Check(t.Context())
		if got := byID(results)[c.id]; got.Status != c.want {
			t.Errorf("want %+v, got %+v", c, got)
		}
		if err := Failure(results); c.want == Fail && (fault.KindOf(err) != fault.Check || string(fault.ReasonOf(err)) != c.id) {
			t.Errorf("%+v ends with %v", c, err)
		}
	}
}

func TestFapolicydFailsOnlyIfNothingCouldLetTheInstallerRun(t *testing.T) {
	for text, want := range map[string]bool{
		"allow perm=open all : all\n# for rancher, see the wiki": true,
		"allow perm=any uid=0 trust=1 : all":                     true,
		"allow perm=any uid=0 : all":                             false,
		"allow perm=execute all : dir=/var/lib/":                 false,
		"permissive = 1":                                         false,
		"/usr/local/bin/rancher-system-agent 1 abc":              false,
	} {
		if got := deniesInstaller(text + "\ndeny_audit perm=execute all : all\n"); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
	if deniesInstaller("allow perm=open all : all\n") {
		t.Error("rules that deny nothing are taken to deny the installer")
	}
}

func TestUnknownIsNoPassUnlessItIsExcused(t *testing.T) {
	err := Unseen([]Result{{ID: "kernel", Status: Pass}, {ID: "modules", Status: Unproven, Observed: "/sys/module cannot be read"}})
	if fault.KindOf(err) != fault.Check || fault.ReasonOf(err) != "checks-unknown" {
		t.Fatal(err)
	}
	kit.Contains(t, err.Error(), "modules: /sys/module cannot be read")
	// What belongs to a running system is not asked about under --root.
	kit.Must(t, Unseen(subjectWith(t, files{releaseFile: absentFile}).Check(t.Context())))
}
