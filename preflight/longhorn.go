package preflight

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/role"
)

// This file holds the optional checks for Longhorn. They only warn, since a node joins whether or not Longhorn can run on it.

func wantsLonghorn(s *Subject) bool {
	return slices.Contains(s.Extra, longhornSet) && s.has(role.Worker)
}

func checkLonghornPrograms(_ context.Context, s *Subject) Result {
	needed := []string{"bash", "curl", "findmnt", "grep", "awk", "blkid", "lsblk", "mount.nfs4", "cryptsetup", "dmsetup"}
	if missing := slices.DeleteFunc(needed, func(name string) bool { return hasProgram(s.Root, name) }); len(missing) > 0 {
		return warned("Longhorn needs "+strings.Join(missing, ", "), "Install them. mount.nfs4 is in nfs-common, nfs-utils or nfs-client.")
	}
	return passed("the programs that Longhorn runs are installed")
}

func checkISCSI(_ context.Context, s *Subject) Result {
	switch {
	case !hasProgram(s.Root, "iscsiadm"):
		return warned("iscsiadm is missing, so no Longhorn volume can be attached", "Install open-iscsi or iscsi-initiator-utils.")
	case !inService(s.Host, "iscsid") && !s.Host.Enabled("iscsid.socket"):
		return warned("iscsid is off, so no Longhorn volume can be attached", "Run: systemctl enable --now iscsid")
	}
	return passed("iscsid is on")
}

var skipsDisks = regexp.MustCompile(`(?s)blacklist\s*\{[^}]*(devnode\s+"\^sd|VIRTUAL-DISK)`)

func checkMultipath(_ context.Context, s *Subject) Result {
	if !inService(s.Host, "multipathd") {
		return passed("multipathd is off")
	}
	for _, file := range append(s.Root.Match("/etc/multipath/conf.d/*.conf"), "/etc/multipath.conf") {
		if skipsDisks.MatchString(s.Root.Text(file)) {
			return passed("%s keeps multipathd off Longhorn's devices", file)
		}
	}
	return warned("multipathd is on, and will take over Longhorn's devices", `Add blacklist { devnode "^sd[a-z0-9]+" } to /etc/multipath.conf, or turn it off.`)
}

func checkLonghornDisk(_ context.Context, s *Subject) Result {
	const dir = "/var/lib/longhorn"
	stat, err := s.Root.FreeSpace(dir)
	switch {
	case err != nil:
		return unproven(err.Error())
	case stat.Type != unix.EXT4_SUPER_MAGIC && stat.Type != unix.XFS_SUPER_MAGIC:
		return warned(dir+" is on neither ext4 nor XFS, and Longhorn needs their file extents", "Mount such a disk there, or give Longhorn another data path.")
	}
	return passed("%s is on ext4 or XFS", dir)
}
