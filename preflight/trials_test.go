package preflight

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/trial"
	"github.com/nodegate/nodegate/test/kit"
)

// These tests change the sandbox's mounts, links and rules, so none of them is parallel.

const someRKE2, someK3s = "v1.32.5+rke2r1", "v1.32.5+k3s1"

// cover hides folders below empty ones until the test ends.
func cover(t *testing.T, dirs ...string) {
	t.Helper()
	kit.NeedSandbox(t)
	for _, dir := range dirs {
		kit.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=100g"))
		t.Cleanup(func() { kit.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	}
}

// liveSubject is the sandbox as a node with every role, and with the plan of that version if one is given.
func liveSubject(version string) *Subject {
	s := &Subject{Host: &inventory.Host{}, Roles: []string{"etcd", "controlplane", "worker"}}
	if version != "" {
		planned(version, node.Config{})(s)
	}
	return s
}

func expect(t *testing.T, got Result, status Status, parts ...string) {
	t.Helper()
	if got.Status != status {
		t.Fatalf("want %s, got %+v", status, got)
	}
	kit.Contains(t, got.Observed, parts...)
}

// standIn puts a script first on the PATH.
func standIn(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	kit.Must(t, os.WriteFile(dir+"/"+name, []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func withCard(t *testing.T) {
	t.Helper()
	kit.NeedSandbox(t)
	kit.Shell(t, `ip link add eth0 type veth peer name lan0; ip link set eth0 up; ip link set lan0 up
		ip addr add 192.0.2.10/24 dev eth0; ip addr add 2001:db8::10/64 dev eth0 nodad; ip route add default via 192.0.2.1`)
	t.Cleanup(func() { kit.Shell(t, "ip link del eth0") })
}

func TestFirewalldThatLacksOnePortHasItNamed(t *testing.T) {
	kit.Program(t, "nft")
	withCard(t)
	t.Cleanup(func() { kit.Shell(t, "nft flush ruleset") })
	open := func(ports string) {
		kit.Shell(t, `nft flush ruleset; nft 'table inet firewalld { chain filter_INPUT { type filter hook input priority 10;
			ct state established,related accept; meta l4proto ipv6-icmp accept;
			iifname "eth0" tcp dport { `+ports+` } accept; udp dport 4789 accept; reject; }; }'`)
	}
	for _, address := range []string{"192.0.2.10", "2001:db8::10"} {
		s := liveSubject("")
		s.InternalAddress = address
		open("2379, 2380, 6443, 9345, 10250")
		expect(t, checkFirewall(t.Context(), s), Pass, "lets other nodes")
		open("2379, 6443, 9345, 10250")
		if got := checkFirewall(t.Context(), s); got.Status != Warn || !strings.HasSuffix(got.Observed, "from 2380/tcp (etcd)") {
			t.Errorf("%s: %+v", address, got)
		}
	}
}

func TestFirewallIsTriedFromWhereNodesMayBe(t *testing.T) {
	iptables := kit.Program(t, "iptables")
	withCard(t)
	reset := iptables + " -F; " + iptables + " -P INPUT ACCEPT"
	t.Cleanup(func() { kit.Shell(t, reset) })
	for _, c := range []struct {
		rule, server string
		want         Status
		observed     string
	}{
		{"-p tcp --dport 22", "", Warn, "10250/tcp (the kubelet), 6443/tcp"},
		{"-p tcp", "", Warn, "from 8472/udp"},
		{"-s 198.51.100.0/24", "", Pass, "lets other nodes"},
		{"-s 10.42.0.0/16", "", Warn, "2380/tcp"},
		{"-i eth0", "", Pass, "lets other nodes"},
		{"-i eth1", "", Warn, "2380/tcp"},
		{"-s 198.51.100.7", "https://198.51.100.7:9345", Pass, "lets other nodes"},
		{"-s 198.51.100.7", "https://198.51.100.8:9345", Fail, "2380/tcp"},
	} {
		kit.Shell(t, reset+"; "+iptables+" -P INPUT DROP; "+iptables+" -A INPUT -j ACCEPT "+c.rule)
		const state = "ip -o link | cut -d: -f2; iptables -S"
		before, s := kit.Shell(t, state), liveSubject(someRKE2)
		s.Plan.Server = c.server
		expect(t, checkFirewall(t.Context(), s), c.want, c.observed)
		if after := kit.Shell(t, state); after != before {
			t.Fatalf("the host had:\n%s\nand now has:\n%s", before, after)
		}
	}
	standIn(t, "iptables-nft-restore", "echo Permission denied >&2; exit 4")
	standIn(t, "iptables-legacy-restore", "echo Permission denied >&2; exit 4")
	s := liveSubject(someRKE2)
	s.Plan.Server = "https://198.51.100.8:9345"
	if got := checkFirewall(t.Context(), s); got.Status == Fail {
		t.Errorf("a trial that is forbidden fails the host: %+v", got)
	}
}

func TestKernelLogIsOpened(t *testing.T) {
	cover(t, "/dev")
	expect(t, checkKernelLog(t.Context(), liveSubject("")), Warn, "/dev/kmsg")
	asSystemd(t)
	expect(t, checkKernelLog(t.Context(), liveSubject("")), map[bool]Status{false: Fail, true: Warn}[inUserNamespace(liveSubject("").Root)], "/dev/kmsg")
	kit.Write(t, "/dev/kmsg", "")
	expect(t, checkKernelLog(t.Context(), liveSubject("")), Pass)
}

// asSystemd renames the tests' process, which is the sandbox's first.
func asSystemd(t *testing.T) {
	t.Helper()
	name, err := os.ReadFile("/proc/1/comm")
	kit.Must(t, errors.Join(err, os.WriteFile("/proc/1/comm", []byte("systemd"), 0)))
	t.Cleanup(func() { kit.Must(t, os.WriteFile("/proc/1/comm", name, 0)) })
}

func TestFoldersAreTriedAndLeftAsTheyWere(t *testing.T) {
	cover(t, "/var/lib", "/opt", "/usr/local")
	s := liveSubject(someRKE2)
	expect(t, checkWritable(t.Context(), s), Pass)
	expect(t, checkNoexec(t.Context(), s), Pass)
	expect(t, checkSnapshotter(t.Context(), s), Pass)
	kit.Must(t, trial.Execute(t.Context(), "/var/lib/rancher"))
	if left := kit.Shell(t, "find /var/lib /opt /usr/local -mindepth 1"); left != "" {
		t.Fatalf("the trials left %s", left)
	}

	// Where /usr/local is a mount, the installers use /opt.
	kit.Shell(t, "mount -o remount,noexec /opt; mkdir -p /opt/cni; mount -t tmpfs tmpfs /opt/cni")
	expect(t, checkNoexec(t.Context(), s), Fail, "/opt/rancher-system-agent/bin")
	if err := trial.Execute(t.Context(), "/opt/rke2"); !refused(err) {
		t.Errorf("running a program below noexec gave %v", err)
	}

	kit.Write(t, "/var/lib/kubelet", "")
	expect(t, checkWritable(t.Context(), s), Fail, "/var/lib/kubelet is not a folder")

	kit.Shell(t, "cd /var/lib; mkdir l u w rancher; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay rancher")
	expect(t, checkSnapshotter(t.Context(), s), Fail, "an overlay")
	kit.Shell(t, "mount -t tmpfs -o size=100g,nr_inodes=100 tmpfs /var/lib/rancher; rm /var/lib/kubelet")
	expect(t, checkDisk(t.Context(), s), Fail, "inodes")
}

func TestImmutableFolderIsNotWritable(t *testing.T) {
	cover(t, "/var/lib")
	if exec.Command("chattr", "+i", "/var/lib").Run() != nil {
		t.Skip("needs chattr, and a tmpfs that takes its flags")
	}
	expect(t, checkWritable(t.Context(), liveSubject(someRKE2)), Fail, "/var/lib is immutable")
}

func TestK3sNeedsUsrLocalBinWhateverItsVariableSays(t *testing.T) {
	cover(t, "/opt", "/usr/local")
	kit.Shell(t, "mount -o remount,ro /usr/local")
	s := liveSubject(someK3s)
	s.Env = map[string]string{"INSTALL_K3S_BIN_DIR": "/opt/k3s"}
	expect(t, checkWritable(t.Context(), s), Fail, "/usr/local/bin, for K3s")
	expect(t, checkWritable(t.Context(), liveSubject(someRKE2)), Pass)
}

func TestDockersImagesAreMeasuredWhereContainerdKeepsThem(t *testing.T) {
	kit.NeedSandbox(t)
	for status, want := range map[string]Status{`[["driver-type", "io.containerd.snapshotter.v1"]]`: Fail, `[]`: Pass} {
		s := subjectWith(t, files{"engine": `{"DockerRootDir": "/var/lib/docker", "DriverStatus": ` + status + `}`, "/var/lib/x": ""})
		cover(t, s.Root.Literal("/var/lib"))
		kit.Shell(t, "cd "+s.Root.Literal("/var/lib")+"; mkdir containerd; mount -t tmpfs -o size=1m tmpfs containerd")
		expect(t, checkDisk(t.Context(), s), want)
	}
}

func TestProgramThatCannotStartIsNamed(t *testing.T) {
	cover(t, "/usr/local")
	kit.Shell(t, `mkdir /usr/local/bin; cd /usr/local/bin; printf '#!/bin/sh\necho no libssl.so.3; exit 127' >curl; chmod 755 curl`)
	expect(t, checkPrograms(t.Context(), liveSubject("")), Fail, "curl (which does not start: no libssl.so.3)")

	// A program that hangs has started, and must not hold the check up.
	kit.Shell(t, `printf '#!/bin/sh\nexec sleep 3600' >/usr/local/bin/curl`)
	if got := unusable(t.Context(), liveSubject("").Root, "curl"); len(got) > 0 {
		t.Errorf("got %v", got)
	}
}

func TestKernelFeaturesAreTried(t *testing.T) {
	kit.NeedSandbox(t)
	kit.Program(t, "iptables-restore")
	s := liveSubject(someK3s)
	expect(t, checkFeatures(t.Context(), s), Pass)

	noSuchLink := trial.Link(&netlink.GenericLink{LinkAttrs: netlink.LinkAttrs{Name: "x", TxQLen: -1}, LinkType: "no-such-type"})
	for _, c := range []struct {
		version string
		outcome error
		want    Status
	}{{someK3s, noSuchLink, Fail}, {someRKE2, noSuchLink, Warn}, {someK3s, trial.ErrUntried, Pass}} {
		all := features(t.Context(), liveSubject(c.version))
		vxlan := all[len(all)-1:]
		kit.Contains(t, vxlan[0].name, "vxlan")
		expect(t, judgeFeatures(vxlan, []error{c.outcome}), c.want)
	}

	for _, backend := range []string{"iptables-nft", "iptables-legacy", "iptables"} {
		standIn(t, backend+"-restore", "! grep -q statistic || { echo Extension statistic not supported >&2; exit 2; }")
	}
	expect(t, checkFeatures(t.Context(), s), Warn, "statistic match")
}

func TestIPv6MarkRuleIsTriedOnAnyKernel(t *testing.T) {
	kit.NeedSandbox(t)
	kit.Program(t, "iptables-restore")
	s := liveSubject(someRKE2)
	if refusesIPv6Mark(t.Context(), s) {
		t.Skip("this machine's kernel has the fault")
	}
	for script, want := range map[string]bool{"! grep -q MARK": true, "exit 1": false} {
		for _, backend := range []string{"ip6tables-nft", "ip6tables-legacy", "ip6tables"} {
			standIn(t, backend+"-restore", script)
		}
		if got := refusesIPv6Mark(t.Context(), s); got != want {
			t.Errorf("%q: got %t", script, got)
		}
	}
}

func TestCheckLoadsNoModuleToTryIt(t *testing.T) {
	standIn(t, "modprobe", "echo insmod /lib/modules/x/no_such_module.ko")
	if !wouldLoad(t.Context(), liveSubject(""), "no_such_module") || wouldLoad(t.Context(), liveSubject(someRKE2), "no_such_module") {
		t.Error("a feature whose module is not loaded must be tried only once there is a plan")
	}
}

func TestLocalhostMustBeOnLoopback(t *testing.T) {
	cover(t, "/etc")
	for hosts, want := range map[string]Status{
		"127.0.0.1 node localhost": Pass, "::1 localhost": Pass, "# 127.0.0.1 localhost": Warn, "127.0.0.1 localhost\n192.0.2.7 localhost": Warn,
	} {
		kit.Write(t, "/etc/hosts", hosts)
		expect(t, checkLocalhost(t.Context(), liveSubject("")), want)
	}
}

func TestFirewallThatACopyCannotJudgeFailsNoJoin(t *testing.T) {
	kit.Program(t, "nft")
	withCard(t)
	t.Cleanup(func() { kit.Shell(t, "nft flush ruleset") })
	kit.Shell(t, "ip link set eth0 group 7")
	for _, rule := range []string{"ether saddr 52:54:00:12:34:56 accept", "iifgroup 7 accept"} {
		kit.Shell(t, "nft flush ruleset; nft 'table inet own { chain in { type filter hook input priority 0; policy drop; "+rule+"; }; }'")
		s := liveSubject(someRKE2)
		s.Plan.Server = "https://192.0.2.7:9345"
		expect(t, checkFirewall(t.Context(), s), Warn, "whatever it does not list")
	}
}

func TestRPMIsAskedOnlyIfItHasADatabase(t *testing.T) {
	if s := subjectWith(t, files{"/usr/bin/rpm": ""}); hasRPMs(s.Root) {
		t.Error("a query would make a database on this host")
	}
	if s := subjectWith(t, files{"/usr/bin/rpm": "", "/var/lib/rpm/rpmdb.sqlite": ""}); !hasRPMs(s.Root) {
		t.Error("the database was not found")
	}
}
