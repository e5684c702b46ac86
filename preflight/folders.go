package preflight

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/trial"
)

// This file checks that the node can write, run programs and mount overlays in the folders that it will use.

const (
	kubeletDir = "/var/lib/kubelet"
	// cniDir is where the network plugins of RKE1 and RKE2 put their programs. K3s has them in its data directory.
	cniDir = "/opt/cni/bin"
)

// agentDir is where Rancher's system agent unpacks the installer and runs it.
func (s *Subject) agentDir() string {
	return cmp.Or(s.Env["CATTLE_AGENT_VAR_DIR"], inventory.AgentVarDir)
}

// folder is a folder that the node uses, with what goes there. sure is false while the cluster may do without it.
type folder struct {
	dir, holds string
	sure       bool
}

// programFolders returns the folders into which the installers put the system agent and the distribution.
func programFolders(s *Subject) (folders []folder) {
	if s.RKE1 {
		return nil
	}
	// Both installers move to /opt if they cannot write to /usr/local, or if it is a mount of its own
	// (rancher/system-agent, install.sh; rancher/system-agent-installer-rke2, package/run.sh).
	agent, distribution := "/usr/local", "/usr/local"
	mounted, _ := mountinfo.Mounted(s.Root.Literal("/usr/local"))
	refusal, _ := writeRefusal(s.Root, "/usr/local")
	if refusal != "" || mounted && hasProgram(s.Root, "mountpoint") {
		agent, distribution = "/opt/rancher-system-agent", "/opt/rke2"
	}
	// The agent goes to /usr inside a transactional update.
	folders = []folder{{cmp.Or(s.Env["CATTLE_AGENT_BIN_PREFIX"], agent) + "/bin", "Rancher's agent", !hasProgram(s.Root, "transactional-update")}}
	if s.mayBe(rke2) && !s.installsRPM() {
		folders = append(folders, folder{distribution + "/bin", "RKE2", s.distribution() == rke2})
	}
	if s.mayBe(k3s) {
		// The installer image copies K3s there whatever INSTALL_K3S_BIN_DIR says (rancher/system-agent-installer-k3s, package/run.sh).
		folders = append(folders, folder{"/usr/local/bin", "K3s", s.distribution() == k3s})
	}
	return folders
}

// writtenFolders returns every folder that the installers, the distribution and the kubelet write to. Besides the scripts
// above, the sources are rancher/rke2, install.sh, and the kubelet's setupDataDirs and initializeModules.
func writtenFolders(s *Subject) []folder {
	folders := []folder{{kubeletDir, "the kubelet's data", true}, {s.dataDir(), "the cluster's data", true}, {"/var/log/pods", "the logs of pods", true}}
	if s.RKE1 {
		// RKE1's network plugins use another folder on the systems whose /opt is read-only.
		return append(folders, folder{"/etc/kubernetes", "the node's certificates", true})
	}
	folders = append(folders,
		folder{s.agentDir(), "the agent's data", true},
		folder{cmp.Or(s.Env["CATTLE_AGENT_CONFIG_DIR"], "/etc/rancher/agent"), "the agent's settings", true},
		folder{"/etc/rancher/node", "the node's password", true},
		folder{"/etc/systemd/system", "the units", true},
		folder{"/run/k3s", "containerd's sockets", true},
		folder{"/tmp", "the installer's downloads", s.distribution() == rke2 && s.Env["TMPDIR"] == ""})
	if name := s.distribution(); name != "" {
		folders = append(folders, folder{"/etc/rancher/" + name, "the cluster's settings", true})
	}
	if s.distribution() == rke2 {
		folders = append(folders, folder{cniDir, "the network plugin", true}, folder{"/etc/cni/net.d", "the network plugin's settings", true})
	}
	return append(folders, programFolders(s)...)
}

// mountedWith reports whether a folder is, or would be, on a file system that is mounted with a flag such as unix.ST_RDONLY.
func mountedWith(root hostfs.Root, dir string, flag int64) bool {
	stat, err := root.FreeSpace(dir)
	return err == nil && stat.Flags&flag != 0
}

// mayTry reports whether trials can show what the node's programs, which run as root on this system, will meet.
func mayTry(root hostfs.Root) bool { return root.Live() && os.Geteuid() == 0 }

// writeRefusal says why a folder cannot be made or written to, or returns "". sure is false for a refusal that may be
// meant for nodegate alone, as by a security policy. A full disk is left to the check of free space.
func writeRefusal(root hostfs.Root, dir string) (why string, sure bool) {
	if mountedWith(root, dir, unix.ST_RDONLY) {
		return "is on a read-only file system", true
	}
	if !mayTry(root) {
		return "", false
	}
	var stat unix.Statx_t
	switch at, err := trial.Nearest(dir), trial.Write(dir); {
	case errors.Is(err, unix.ENOTDIR):
		return "cannot be made, because " + at + " is not a folder", true
	case errors.Is(err, unix.ENOENT):
		return "cannot be made, because " + at + " is a link to nothing", false
	case !errors.Is(err, fs.ErrPermission):
		return "", false
	case unix.Statx(unix.AT_FDCWD, at, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_IMMUTABLE != 0:
		return "cannot be written, because " + at + " is immutable (chattr +i)", true
	default:
		return "cannot be written by root: " + err.Error(), false
	}
}

// worstOf returns the first failure among the folders, or else the first warning, or else fine.
func worstOf(folders []folder, fine Result, judge func(folder) Result) Result {
	for _, f := range folders {
		if r := judge(f); r.Status == Fail {
			return r
		} else if r.Status == Warn && fine.Status == Pass {
			fine = r
		}
	}
	return fine
}

func checkWritable(_ context.Context, s *Subject) Result {
	return worstOf(writtenFolders(s), passed("the node's folders can be written"), func(f folder) Result {
		why, sure := writeRefusal(s.Root, f.dir)
		if why == "" {
			return Result{}
		}
		return failedIf(sure && f.sure, f.dir+", for "+f.holds+", "+why,
			"Make it a folder that root can write to. A disk error can turn a mount read-only; see dmesg.")
	})
}

func checkNoexec(ctx context.Context, s *Subject) Result {
	var folders []folder
	if !s.RKE1 {
		// Until the plan is here, the cluster may still name other directories. The agent's own comes from the join command.
		folders = append(folders, folder{s.agentDir(), "the installer", true}, folder{s.dataDir(), "containerd and the kubelet", s.Plan != nil})
	}
	if s.distribution() != k3s {
		folders = append(folders, folder{cniDir, "the network plugin", s.RKE1 || s.distribution() == rke2})
	}
	folders = slices.Concat(folders, programFolders(s), []folder{{kubeletDir, "volume plugins, and programs in a pod's emptyDir", false}})
	// fapolicyd goes by the exact path and by who asks, so its own check reads its rules. A running node's folders are left alone.
	try := mayTry(s.Root) && !s.Occupied && !s.Host.Runs("fapolicyd")
	return worstOf(folders, passed("programs may run in the node's folders"), func(f folder) Result {
		if mountedWith(s.Root, f.dir, unix.ST_NOEXEC) {
			return failedIf(f.sure, f.dir+" is on a file system that is mounted with noexec, so "+f.holds+" cannot run",
				"Give that folder a mount of its own without noexec.")
		}
		if !try {
			return Result{}
		}
		// A policy may tell the node's programs from this one, so its refusal is only a warning.
		if err := trial.Execute(ctx, f.dir); refused(err) {
			return warned("a new program in "+trial.Nearest(f.dir)+" may not run ("+err.Error()+"), which would stop "+f.holds,
				"Exempt "+f.dir+" in the virus scanner or the security policy. The audit log names what refused.")
		}
		return Result{}
	})
}

// refused reports whether a trial was made, and failed.
func refused(err error) bool { return err != nil && !errors.Is(err, trial.ErrUntried) }

// noUpperLayer names the file systems that cannot hold the writable layer of an overlay, by their statfs type.
var noUpperLayer = map[int64]string{
	unix.OVERLAYFS_SUPER_MAGIC: "an overlay", unix.NFS_SUPER_MAGIC: "NFS", unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB",
	unix.ECRYPTFS_SUPER_MAGIC: "eCryptfs", unix.V9FS_MAGIC: "9p",
}

const zfsMagic = 0x2fc12fc1

func hasFileSystem(root hostfs.Root, name string) bool {
	return slices.Contains(strings.Fields(root.Text("/proc/filesystems")), name)
}

func checkSnapshotter(_ context.Context, s *Subject) Result {
	const remedy = "Put that folder on ext4, or on XFS with ftype=1, or set snapshotter to native in the cluster's config."
	dir := path.Join(s.dataDir(), "agent/containerd")
	zfs := s.Root.Text("/sys/module/zfs/version")
	stat, err := s.Root.FreeSpace(dir)
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case s.config().OwnSnapshotter:
		return passed("containerd is set not to use overlayfs")
	case err != nil:
		return unproven(err.Error())
	}
	// Mounting would load the module if it is not there yet, and that would outlive the check.
	err = trial.ErrUntried
	if mayTry(s.Root) && !s.Occupied && hasFileSystem(s.Root, "overlay") {
		err = trial.Overlay(dir)
	}
	switch {
	case err == nil:
		return passed("an overlay can be mounted in %s", dir)
	case noUpperLayer[stat.Type] != "":
		return failedIf(s.Plan != nil, dir+" is on "+noUpperLayer[stat.Type]+", where containerd's overlayfs snapshotter cannot work", remedy)
	case stat.Type == zfsMagic && compareVersions(zfs, 2, 2) < 0:
		return failedIf(s.Plan != nil && zfs != "", dir+" is on ZFS, where containerd's overlayfs snapshotter takes release 2.2 or later", remedy)
	case refused(err):
		return failedIf(s.Plan != nil && !errors.Is(err, fs.ErrPermission), "containerd's overlayfs snapshotter cannot work in "+dir+": "+err.Error(), remedy)
	}
	return passed("%s is on a file system that can hold overlays", dir)
}
