package preflight

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

func TestFixOverrulesALaterSysctlFile(t *testing.T) {
	s := subjectWith(t, files{"/etc/sysctl.d/99-hard.conf": "net.ipv4.ip_forward = 0"})
	fixed := byID(s.Fix(t.Context(), s.Check(t.Context())))["sysctls"]
	kit.Contains(t, fixed.Fixed, "overrules /etc/sysctl.d/99-hard.conf")
	if value, file := atBoot(s.Root, "net.ipv4.ip_forward"); value != "1" || fixed.Status != Pass {
		t.Fatalf("after a boot, %s sets %q, and the check says %+v", file, value, fixed)
	}
}

func TestOptionalFixesAreAppliedOnlyIfAskedFor(t *testing.T) {
	const timer = "/etc/systemd/system/timers.target.wants/nm-cloud-setup.timer"
	broken := files{"/proc/sys/fs/inotify/max_user_instances": "128", timer: "", "/etc/systemd/system/multi-user.target.wants/NetworkManager.service": ""}
	for _, c := range []struct{ fixes, ignore, want []string }{
		{},
		{fixes: []string{"inotify"}, want: []string{"inotify"}},
		{fixes: []string{"all"}, want: []string{"inotify", "network-manager", "nm-cloud-setup"}},
		{fixes: []string{"all"}, ignore: []string{"all"}},
	} {
		s := subjectWith(t, broken)
		s.Fixes, s.Ignore = c.fixes, c.ignore
		var fixed []string
		for _, r := range s.Fix(t.Context(), s.Check(t.Context())) {
			if r.Fixed != "" {
				fixed = append(fixed, r.ID)
			}
		}
		changed := len(c.want) == 3
		if !slices.Equal(fixed, c.want) || s.Root.Exists(timer) == changed || s.Root.Exists(networkManagerFile) != changed {
			t.Errorf("%+v: fixed %v", c, fixed)
		}
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, s := range []*Subject{{Ignore: []string{"swop"}}, {Extra: []string{"ceph"}}, {Fixes: []string{"swap"}}} {
		if err := s.Validate(); fault.ReasonOf(err) != "unknown-check" {
			t.Errorf("%+v: %v", s, err)
		}
	}
	kit.Must(t, (&Subject{Ignore: []string{"site-ntp"}, Extra: []string{"cis"}, Fixes: []string{"inotify"}}).Validate())
}

func TestCheckThatRanOutOfTimeIsNoPass(t *testing.T) {
	s := subjectWith(t, nil)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Unfinished(s.Check(ended)); fault.KindOf(err) != fault.Timeout {
		t.Fatal(err)
	}
	kit.Must(t, Unfinished(s.Check(t.Context())))
}

func TestCPULevel(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the levels are those of x86")
	}
	for flags, want := range map[string]Status{"fpu sse2 pni cx16 lahf_lm": Warn, "cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2 avx": Pass} {
		if got := checkCPULevel(t.Context(), subjectWith(t, files{"/proc/cpuinfo": "flags\t\t: " + flags})); got.Status != want {
			t.Errorf("%s: %+v", flags, got)
		}
	}
}

func TestSlowSyncsAreJudgedAtThe99thPercentile(t *testing.T) {
	for slow, want := range map[int]Status{2: Pass, 3: Warn} {
		times := slices.Concat(slices.Repeat([]time.Duration{time.Second}, slow), slices.Repeat([]time.Duration{time.Millisecond}, 200-slow))
		if got := judgeSyncs("/var", times); got.Status != want {
			t.Errorf("%d slow of 200: %+v", slow, got)
		}
	}
}

func TestCatchAllRules(t *testing.T) {
	for saved, want := range map[string]int{
		":INPUT ACCEPT [0:0]\n:FORWARD DROP [0:0]\n-A INPUT -s 203.0.113.7/32 -j DROP\n":                        0,
		"-A INPUT -p tcp --dport 22 -j ACCEPT\n-A INPUT -j REJECT --reject-with x\n-A FORWARD -j REJECT\n":      2,
		":INPUT DROP [0:0]\n-A INPUT -s 203.0.113.7/32 -j ACCEPT\n":                                             1,
		":INPUT DROP [0:0]\n-A INPUT -p tcp -m multiport --dports 22,10250 -j ACCEPT\n":                         0,
		"-A INPUT -s 192.0.2.0/24 -j ACCEPT\n-A INPUT -j DROP\n-A FORWARD -m comment --comment \"a b\" -j DROP": 1,
	} {
		if got := catchAllRules(saved, true); len(got) != want {
			t.Errorf("%s\ngave %q", saved, got)
		}
	}
}

func TestPodsGetTheResolvConfThatTheDistributionWouldChoose(t *testing.T) {
	const own, resolved = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	for _, c := range []struct {
		files files
		rke1  bool
		want  string
	}{
		{files{own: "nameserver 192.0.2.53"}, false, own},
		{files{own: "nameserver 127.0.0.53", resolved: "nameserver 192.0.2.53"}, false, resolved},
		{files{own: "nameserver 192.0.2.53\nnameserver 127.0.0.1"}, false, ""},
		{files{own: "nameserver 192.0.2.53\nnameserver 127.0.0.1"}, true, own},
		{files{own: "nameserver 192.0.2.53", "/etc/pods.conf": "nameserver 192.0.2.54", "/etc/rancher/rke2/config.yaml": "resolv-conf: /etc/pods.conf"}, false, "/etc/pods.conf"},
	} {
		s := subjectWith(t, c.files)
		s.RKE1 = c.rke1
		if got := s.podResolvConf().file; got != c.want {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
