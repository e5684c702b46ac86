package podnet

import (
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// bpfMounts are the places where the network plugins pin their BPF objects. Cilium takes the second if the first is unfit.
var bpfMounts = []string{"/sys/fs/bpf", "/run/cilium/bpffs"}

// bpfPins lists how the path of each plugin's pins starts, below a BPF mount. Other software pins maps in tc/globals too.
var bpfPins = []struct {
	plugin   inventory.Plugin
	prefixes []string
}{
	{inventory.Cilium, []string{"cilium/", "tc/globals/cilium_"}},
	{inventory.Calico, []string{"calico/", "tc/globals/cali_"}},
}

// idleCalicoPin starts the name of a map that Calico pins even when it has loaded no program.
const idleCalicoPin = "calico_failsafe_ports_"

// bpfItems reports each plugin that has a BPF data plane in the kernel. Deleting its pins would only hide it: programs that
// are attached to a card or a cgroup hold their maps, and go on sending service addresses to the old cluster's pods.
func bpfItems(mounts []string, standalone map[inventory.Plugin]string) (items []Item) {
	for _, mount := range mounts {
		for _, pins := range bpfPins {
			if hasPin(mount, pins.prefixes) {
				item := untilReboot(string(pins.plugin)+"'s BPF programs, pinned in "+mount, "they go on handling packets")
				items = append(items, item.keptFor(standalone[pins.plugin]))
			}
		}
	}
	return items
}

func hasPin(mount string, prefixes []string) (found bool) {
	for _, prefix := range prefixes {
		start := mount + "/" + prefix
		_ = filepath.WalkDir(filepath.Dir(start), func(path string, entry fs.DirEntry, err error) error {
			isPin := err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), idleCalicoPin)
			found = found || isPin && strings.HasPrefix(path, start)
			return nil
		})
	}
	return found
}
