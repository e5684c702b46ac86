package engine

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// Only the disk is real here. Each join gets a little more room than the last, and so fails a little later.
func TestFullOrReadOnlyDisk(t *testing.T) {
	cluster := newServer(t, sim.Options{}).NewCluster()
	dir, err := os.MkdirTemp("", "ng")
	kit.Must(t, err)
	defer os.RemoveAll(dir)
	h, err := fleet.NewHost(nodegate, dir, "node")
	kit.Must(t, err)
	defer h.Close()
	const old = "/etc/kubernetes/ssl/kube-ca.pem"
	kit.Write(t, h.Root+old, "canary")
	disk := h.Root + "/var/lib/nodegate"
	shell(t, "mkdir -p "+disk+"; mount -t tmpfs -o ro,size=64k tmpfs "+disk)
	defer shell(t, "umount "+disk)
	join := func() fleet.Result {
		return h.Start("join", "--command", commandOf(cluster), "--roles", "all", "--timeout", "2m").Wait()
	}

	if r := join(); r.Code != 1 || len(cluster.Records()) != 0 || !kit.Exists(h.Root+old) {
		t.Fatal(r)
	} else {
		kit.Contains(t, r.Stderr, "read-only file system", "Make that file system writable")
	}
	shell(t, "mount -o remount,rw "+disk+"; head -c 64k /dev/zero >"+disk+"/filler")
	failures := 0
	for r := join(); r.Code != 0; r = join() {
		kit.Contains(t, r.Stderr, "no space left", "then run nodegate again")
		if failures++; failures > 16 {
			t.Fatal(r)
		}
		shell(t, "truncate -s -4k "+disk+"/filler")
	}
	kept, _ := filepath.Glob(disk + "/quarantine/*/files" + old)
	if failures < 3 || len(kept) != 1 || len(cluster.Records()) != 1 {
		t.Fatalf("%d failures, quarantined %v, records %v", failures, kept, cluster.Records())
	}
	if content, err := os.ReadFile(kept[0]); string(content) != "canary" {
		t.Fatalf("%q %v", content, err)
	}
}
