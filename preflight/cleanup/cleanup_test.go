package cleanup

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

// site is a host's file system, on a shared tmpfs as a real root is shared.
type site struct {
	t    kit.Failer
	root hostfs.Root
}

const quarantineDir = "/var/lib/nodegate/quarantine/test"

func mountSite(t kit.Failer, dir string) (s site, remove func()) {
	kit.Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	kit.Must(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	return site{t, root}, func() {
		for unix.Unmount(dir, unix.MNT_DETACH) == nil {
			continue
		}
	}
}

func newSite(t testing.TB) site {
	kit.NeedSandbox(t)
	s, remove := mountSite(t, t.TempDir())
	t.Cleanup(remove)
	return s
}

func (s site) at(name string) string { return s.root.Literal(name) }

// write makes files that hold their own names.
func (s site) write(names ...string) {
	s.t.Helper()
	for _, name := range names {
		kit.Write(s.t, s.at(name), name)
	}
}

func (s site) mount(source, target, kind string, flags uintptr, options string) {
	s.t.Helper()
	if !kit.Exists(s.at(target)) {
		kit.Must(s.t, os.MkdirAll(s.at(target), 0o755))
	}
	kit.Must(s.t, unix.Mount(source, s.at(target), kind, flags, options))
}

func (s site) bind(source, target string) {
	s.mount(s.at(source), target, "", unix.MS_BIND|unix.MS_REC, "")
}
func (s site) disk(target string) { s.mount("tmpfs", target, "tmpfs", 0, "") }

func (s site) link(target, name string) {
	s.t.Helper()
	kit.Must(s.t, os.MkdirAll(filepath.Dir(s.at(name)), 0o755))
	// Relative, so that it leads to the same place inside the root and out.
	relative, err := filepath.Rel(filepath.Dir(name), target)
	kit.Must(s.t, err)
	kit.Must(s.t, os.Symlink(relative, s.at(name)))
}

// plan returns a job that may do what the plan shows now, and no more.
func (s site) plan(hints inventory.Hints) (Job, error) {
	host, err := inventory.Take(context.Background(), s.root, nil, hints)
	kit.Must(s.t, err)
	log := logrus.New()
	log.SetOutput(io.Discard)
	steps, err := Plan(context.Background(), host)
	agree := func(context.Context, *inventory.Host) error { return nil }
	return Job{Host: host, Quarantine: s.at(quarantineDir), Log: log, Approved: steps, Reconfirm: agree}, err
}

func (s site) job() Job {
	job, err := s.plan(inventory.Hints{})
	kit.Must(s.t, err)
	return job
}

func (s site) clean() error {
	job, err := s.plan(inventory.Hints{})
	if err != nil {
		return err
	}
	return job.Run(context.Background())
}

func (s site) has(prefix string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		if content, err := os.ReadFile(s.at(prefix + name)); string(content) != name {
			s.t.Fatalf("%s%s was lost: %q %v", prefix, name, content, err)
		}
	}
}

func (s site) lacks(names ...string) {
	s.t.Helper()
	for _, name := range names {
		if kit.Exists(s.at(name)) {
			s.t.Fatalf("%s is still there", name)
		}
	}
}

func (s site) refuses(parts ...string) {
	s.t.Helper()
	err := s.clean()
	if fault.KindOf(err) != fault.Refused {
		s.t.Fatalf("want a refusal, got %v", err)
	}
	kit.Contains(s.t, err.Error(), parts...)
}

const (
	kubeCA  = "/etc/kubernetes/ssl/kube-ca.pem"
	etcdDB  = "/var/lib/etcd/member/snap/db"
	podFile = "/var/lib/kubelet/pods/1/etc-hosts"
	moved   = quarantineDir + "/files"
)

func TestWhatGoesAndWhatStays(t *testing.T) {
	s := newSite(t)
	deleted := []string{podFile, "/var/lib/kubelet/cpu_manager_state", "/opt/rke/var/lib/kubelet/plugins/x", "/var/lib/cni/networks/cbr0/10.42.0.7", "/run/flannel/subnet.env", "/var/log/pods/a/0.log"}
	quarantined := []string{kubeCA, etcdDB, "/opt/rke/etc/kubernetes/ssl/kube-node-key.pem", "/etc/kubernetes/ssl/encryption.yaml", "/var/lib/kubelet/pki/kubelet.key", "/etc/cni/net.d/10-canal.conflist"}
	kept := []string{
		"/opt/rke/etcd-snapshots/daily.zip", "/etc/kubernetes/cloud-config", "/etc/kubernetes/ssl/oidc-ca.pem", "/var/lib/kubelet/config.json",
		"/var/lib/longhorn/replicas/r", "/var/lib/rancher/longhorn/r", "/opt/local-path-provisioner/pv/f", "/etc/ceph/ceph.conf", "/opt/cni/bin/bridge",
		"/etc/kubernetes/ssl/kube-node-exporter.pem", "/etc/kubernetes/ssl/kube-ca-2019-backup.pem",
		"/etc/cni/net.d/87-podman.conflist", "/var/lib/cni/networks/podman/lock", "/var/log/kube-audit/audit.log", "/var/log/containers/a_b_c-real.log",
	}
	s.write(slices.Concat(deleted, quarantined, kept)...)
	s.link("/var/log/pods/a/0.log", "/var/log/containers/pod_ns_c-123.log")

	before := kit.Snapshot(t, s.at("/"))
	_, err := Plan(t.Context(), s.job().Host)
	kit.Must(t, err)
	kit.SameFiles(t, before, kit.Snapshot(t, s.at("/")))

	kit.Must(t, s.clean())
	s.lacks(slices.Concat(deleted, quarantined, []string{"/var/log/containers/pod_ns_c-123.log"})...)
	s.has(moved, quarantined...)
	s.has("", kept...)
}

func TestNamesThatOthersUseNeedProof(t *testing.T) {
	s := newSite(t)
	others := []string{etcdDB, "/run/flannel/subnet.env", "/var/lib/calico/nodename", "/etc/kubernetes/ssl/certs/serverca"}
	s.write(others...)
	kit.Must(t, s.clean())
	s.has("", others...)

	s.write(kubeCA, "/etc/systemd/system/multi-user.target.wants/etcd.service")
	kit.Must(t, s.clean())
	s.has("", etcdDB)
}

func TestDataBehindMountsAndSymlinksSurvives(t *testing.T) {
	s := newSite(t)
	canaries := []string{"/data/a/canary", "/data/b/canary", "/data/b/disk/canary", "/data/file"}
	s.disk("/data/b/disk")
	s.write(append(canaries, "/var/lib/kubelet/pods/1/subpath")...)
	const volumes = "/var/lib/kubelet/pods/1/volumes/"
	s.bind("/data/a", "/var/lib/kubelet/plugins/csi/global mount\n\\")
	// A recursive bind of a shared tree: unmounting its child could take the operator's disk along.
	s.bind("/data/b", volumes+"hostpath")
	s.bind("/data/file", "/var/lib/kubelet/pods/1/subpath")
	s.disk(volumes + "stacked")
	s.bind("/data/a", volumes+"stacked")
	s.bind("/data/a", volumes+"covered/deep")
	s.disk(volumes + "covered")
	s.link("/data/b", volumes+"link")

	kit.Must(t, s.clean())
	s.has("", canaries...)
	s.lacks("/var/lib/kubelet/pods", "/var/lib/kubelet/plugins")
}

func TestOperatorsDisksStayMounted(t *testing.T) {
	s := newSite(t)
	for _, dir := range []string{"/var/lib/kubelet", "/var/lib/etcd", "/var/log/pods"} {
		s.disk(dir)
	}
	canaries := []string{"/var/lib/kubelet/canary", "/var/lib/etcd/lost+found/1", "/var/log/pods/canary"}
	s.write(append(canaries, kubeCA, etcdDB, podFile)...)
	kit.Must(t, s.clean())
	s.has("", canaries...)
	s.has(moved, etcdDB)
	s.lacks(podFile, "/var/lib/etcd/member", "/var/lib/etcd/member"+inventory.MovingSuffix)
}

func TestMountsHiddenByASelfBindAreFound(t *testing.T) {
	s := newSite(t)
	s.write("/data/canary", podFile)
	s.bind("/data", "/var/lib/kubelet/pods/1/early")
	s.mount(s.at("/var/lib/kubelet"), "/var/lib/kubelet", "", unix.MS_BIND, "")
	s.bind("/data", "/var/lib/kubelet/pods/1/late")
	kit.Must(t, s.clean())
	s.has("", "/data/canary")
	s.lacks(podFile)
}

func TestBusyMountStopsTheCleanup(t *testing.T) {
	s := newSite(t)
	s.write("/data/canary", podFile)
	s.bind("/data", "/var/lib/kubelet/pods/1/busy")
	open, err := os.Open(s.at("/var/lib/kubelet/pods/1/busy/canary"))
	kit.Must(t, err)
	s.refuses("pods/1/busy", "no file was deleted")
	s.has("", "/data/canary", podFile)
	kit.Must(t, open.Close())
	kit.Must(t, s.clean())
	s.has("", "/data/canary")
}

func TestUnmountThatWouldSpreadIsRefused(t *testing.T) {
	s := newSite(t)
	s.write("/data/under")
	s.bind("/data", "/var/lib/kubelet/pods/1/hostpath")
	// This mount spreads to the pod's bind and covers it, and unmounting that copy would spread back.
	s.disk("/data")
	s.write("/data/canary")
	s.refuses("would also unmount", s.at("/data"))
	s.has("", "/data/canary")
}

func TestIdentityBehindASymlinkOrMountIsRefusedFirst(t *testing.T) {
	for name, arrange := range map[string]func(site){
		"is a symlink":     func(s site) { s.write("/data/member/db"); s.link("/data", "/var/lib/etcd") },
		"is a mount point": func(s site) { s.write(etcdDB); s.disk("/var/lib/etcd/member/wal") },
	} {
		s := newSite(t)
		s.write(kubeCA, podFile)
		arrange(s)
		before := kit.Snapshot(t, s.at("/"))
		s.refuses(name)
		kit.SameFiles(t, before, kit.Snapshot(t, s.at("/")))
	}
}

func TestFullQuarantineDiskLosesNothing(t *testing.T) {
	s := newSite(t)
	s.write(kubeCA)
	kit.Write(t, s.at(etcdDB), strings.Repeat("x", 1<<20))
	s.mount("tmpfs", "/var/lib/nodegate", "tmpfs", 0, "size=128k")
	before := kit.Snapshot(t, s.at("/var/lib/etcd"))
	s.refuses("no space left")
	kit.SameFiles(t, before, kit.Snapshot(t, s.at("/var/lib/etcd")))
}

// The command is the one in docs/cleanup.md.
func TestQuarantineCanBeRestored(t *testing.T) {
	s := newSite(t)
	s.disk("/var/lib/nodegate")
	s.write(kubeCA, etcdDB)
	s.link("/nowhere", "/var/lib/etcd/member/link")
	kit.Must(t, os.Chmod(s.at("/var/lib/etcd/member"), 0o700))
	kit.Must(t, os.Chown(s.at(etcdDB), 52034, 52034))
	before := kit.Snapshot(t, s.at("/"), "/var/lib/nodegate/")
	kit.Must(t, s.clean())
	s.lacks(kubeCA, etcdDB)

	out, err := exec.Command("sh", "-c", `tar -C "$1/files" -cf - . | tar -C "$2" -xpf - --no-overwrite-dir`, "sh", s.at(quarantineDir), s.at("/")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v %s", err, out)
	}
	kit.SameFiles(t, before, kit.Snapshot(t, s.at("/"), "/var/lib/nodegate/"))
	var info unix.Stat_t
	if kit.Must(t, unix.Stat(s.at(etcdDB), &info)); info.Uid != 52034 {
		t.Fatalf("the owner is %d", info.Uid)
	}
}
