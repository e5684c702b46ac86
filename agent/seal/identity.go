package seal

import (
	"context"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/inventory"
)

const (
	machineIDFile = "/etc/machine-id"
	dbusIDFile    = "/var/lib/dbus/machine-id"
)

// identityFiles would give every clone the same identity. Their owners make new ones when they are missing.
var identityFiles = append([]string{inventory.NodePassword, dbusIDFile, "/var/lib/docker/engine-id", "/etc/docker/key.json"}, state.Files...)

// clusterParts lists what the cleanup removes, so that seal --verify can report it.
func clusterParts(host *inventory.Host) (found []Residue) {
	for _, c := range host.Containers {
		found = append(found, Residue{What: "the container " + c.Name})
	}
	if sign := host.Distribution(); sign != "" {
		found = append(found, Residue{What: sign})
	}
	for _, p := range host.Paths {
		// Folders such as the kubelet's "pods" hold Secrets and logs. /run does not outlive a boot.
		holdsData := p.Disposal == inventory.Delete && !strings.HasPrefix(p.Name, "/run/") && len(host.Root.Match(p.Name+"/*")) > 0
		if holdsData || p.Disposal == inventory.Quarantine && p.Name != inventory.NodePassword {
			found = append(found, Residue{What: p.Name})
		}
	}
	return found
}

func identities(root hostfs.Root) (found []Residue) {
	for _, file := range identityFiles {
		switch {
		case !root.Exists(file):
		case !root.IsSymlink(file):
			found = append(found, Residue{What: file, remove: func(context.Context) error { return root.Remove(file) }})
		case file != dbusIDFile && root.Text(file) != "":
			// D-Bus's file is usually a link to the machine id, which is emptied below.
			found = append(found, Residue{What: file, Advice: "It is a link. Delete the file that it leads to."})
		}
	}
	if id := root.Text(machineIDFile); id != "" && id != "uninitialized" {
		found = append(found, Residue{What: machineIDFile, remove: func(context.Context) error { return emptyMachineID(root) }})
	}
	return found
}

// emptyMachineID truncates the file rather than deleting it. systemd then makes a new id
// without treating the boot as a first one, which would reset the enabled units to their presets.
func emptyMachineID(root hostfs.Root) error {
	file, err := root.Path(machineIDFile)
	if err != nil {
		return err
	}
	return os.Truncate(file, 0)
}

// quarantineName matches the time stamp that a cleanup names its quarantine by.
var quarantineName = regexp.MustCompile(`^\d{8}-\d{6}`)

// quarantines finds the quarantines of earlier cleanups. Their folder may be a link to a larger disk, or a mount point.
// Behind a link, only the entries that a cleanup made are nodegate's.
func quarantines(root hostfs.Root) []Residue {
	linked := root.IsSymlink(state.Quarantines)
	var entries []string
	for _, entry := range root.Match(state.Quarantines + "/*") {
		if name := path.Base(entry); quarantineName.MatchString(name) || !linked && name != "lost+found" {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return []Residue{{What: state.Quarantines, remove: func(ctx context.Context) error {
		dir, err := root.Resolve(state.Quarantines)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := cleanup.Discard(ctx, root, path.Join(dir, path.Base(entry))); err != nil {
				return err
			}
		}
		if !linked {
			// The empty folder does no harm, so it may stay if it is a mount point.
			_ = root.Remove(state.Quarantines)
		}
		return nil
	}}}
}
