package safefs

import (
	"strings"
	"testing"
)

// Whatever the table says, only mounts in scope are listed, each once, and none before a mount that sits on it.
func FuzzMountinfo(f *testing.F) {
	f.Add(`1 1 8:1 / / rw shared:1 - ext4 /dev/a rw
2 1 8:1 /var/lib/kubelet /var/lib/kubelet rw shared:1 - ext4 /dev/a rw
3 2 0:9 / /var/lib/kubelet/pods/a\040b rw shared:2 - tmpfs tmpfs rw
4 3 8:1 /data /var/lib/kubelet/pods/a\040b/c rw master:2 - ext4 /dev/a rw
5 1 0:7 / /var/lib/kubelet/podsx rw - nfs h:/ rw
`)
	scope := Scope{"/var/lib/kubelet/pods": false}
	f.Fuzz(func(t *testing.T, text string) {
		table, err := parse(strings.NewReader(text))
		if err != nil {
			return
		}
		table.twinsOutside(scope)
		listed := map[int]bool{}
		for _, m := range table.below(scope) {
			if !strings.HasPrefix(m.Mountpoint, "/var/lib/kubelet/pods/") || strings.Contains(m.Mountpoint, "/../") || listed[m.ID] || listed[m.Parent] {
				t.Fatalf("%+v is out of scope or out of order", m)
			}
			listed[m.ID] = true
			table.IsSelfBind(m.Mountpoint)
		}
	})
}
