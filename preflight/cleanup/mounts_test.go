package cleanup

import (
	"fmt"
	"os"
	"path"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/safefs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestDeadNetworkMountCannotHangIt(t *testing.T) {
	s := newSite(t)
	s.write(podFile)
	s.deadMount(t, "/var/lib/kubelet/pods/1/volumes/nfs")
	kit.Must(t, s.clean())
	s.lacks("/var/lib/kubelet/pods")
}

// A dead share hides a mount, so the call that is to unmount that one hangs. The test takes as long as a call may.
func TestUnmountingGoesOnPastACallThatHangs(t *testing.T) {
	s := newSite(t)
	s.disk("/a/hidden/disk")
	s.deadMount(t, "/a")
	// The longer path comes later in a pass.
	const later = "/b/a-disk-that-answers"
	s.disk(later)
	err := safefs.ClearMounts(t.Context(), safefs.Scope{s.at("/a"): false, s.at("/b"): false})
	kit.Contains(t, fmt.Sprint(err), "unmounting "+s.at("/a/hidden/disk")+": the file system does not answer")
	table, err := safefs.ReadMounts()
	kit.Must(t, err)
	if table.Has(s.at(later)) || !table.Has(s.at("/a")) {
		t.Errorf("want the mount after the hung one gone, and the share kept, got %v", table.Below(safefs.Scope{s.at("/"): false}))
	}
}

// The last guard, for a mount that appears after the table was read.
func TestRemoveStopsAtABindFromTheSameDisk(t *testing.T) {
	s := newSite(t)
	s.write("/data/canary")
	s.bind("/data", "/doomed/deep/bind")
	dir, err := safefs.OpenDir(s.at("/"))
	kit.Must(t, err)
	defer dir.Close()
	kit.Contains(t, fmt.Sprint(dir.Remove(t.Context(), "doomed")), "is a mount point")
	s.has("", "/data/canary")
}

// A failure prints its seed, which -rapid.seed replays.
func TestRandomTreesLoseNothing(t *testing.T) {
	kit.NeedSandbox(t)
	dir, cleaned := t.TempDir(), 0
	rapid.Check(t, func(t *rapid.T) {
		s, remove := mountSite(t, dir)
		defer remove()
		sources := []string{"/data/a", "/data/a/in side", "/data/disk", "/data/disk/nested", "/data"}
		s.disk("/data/disk")
		s.disk("/data/disk/nested")
		var canaries []string
		for _, source := range sources {
			canaries = append(canaries, source+"/canary")
		}
		s.write(append(canaries, podFile)...)

		// Directories of the cluster's own. Nothing is made behind a bind, where it would be the operator's data.
		open := []string{"/var/lib/kubelet/pods/1", "/var/lib/kubelet/plugins/csi", "/run/flannel/x"}
		for i := range rapid.IntRange(1, 12).Draw(t, "steps") {
			parent, source := rapid.SampledFrom(open).Draw(t, "parent"), rapid.SampledFrom(sources).Draw(t, "source")
			name := path.Join(parent, fmt.Sprint(rapid.SampledFrom([]string{"v", "a b", "t\tn\n", `b\040`}).Draw(t, "name"), i))
			below := func(d string) bool { return len(d) > len(parent) && d[:len(parent)+1] == parent+"/" }
			switch rapid.SampledFrom([]string{"dir", "tmpfs", "cover", "bind", "stack", "slave", "link"}).Draw(t, "kind") {
			case "dir":
				s.write(name + "/file")
				open = append(open, name)
			case "tmpfs":
				s.disk(name)
				open = append(open, name)
			case "cover":
				s.disk(parent)
				open = slices.DeleteFunc(open, below)
			case "bind":
				s.bind(source, name)
			case "stack":
				s.disk(name)
				s.bind(source, name)
			case "slave":
				s.bind(source, name)
				s.mount("", name, "", unix.MS_SLAVE|unix.MS_REC, "")
			case "link":
				s.link(source, name)
			}
		}
		before := kit.Snapshot(t, s.at("/data"))
		err := s.clean()
		kit.SameFiles(t, before, kit.Snapshot(t, s.at("/data")))
		if err == nil {
			cleaned++
			s.lacks("/var/lib/kubelet/pods", "/var/lib/kubelet/plugins", "/run/flannel")
		} else if fault.KindOf(err) != fault.Refused {
			t.Fatal(err)
		}
	})
	if cleaned == 0 {
		t.Fatal("every tree was refused")
	}
}

// The binds leave their peer group before they are unmounted. The disk that they came from must stay shared, with its own mounts.
func TestBindsOfASharedDiskGoAndLeaveItAsItWas(t *testing.T) {
	s := newSite(t)
	s.write(podFile, "/data/canary")
	s.disk("/other")
	s.write("/other/canary")
	before, err := os.ReadFile("/proc/self/mountinfo")
	kit.Must(t, err)
	for i := range 20 {
		s.bind("/data", fmt.Sprintf("/var/lib/kubelet/pods/%d/volumes/%d", i/4, i))
	}
	kit.Must(t, s.clean())
	s.has("", "/data/canary", "/other/canary")
	if after, _ := os.ReadFile("/proc/self/mountinfo"); string(after) != string(before) {
		t.Errorf("the mounts were\n%s\nand are\n%s", before, after)
	}
}
