package test

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// killAtSave runs a join, and kills it as the state file is replaced for the nth time.
func (h host) killAtSave(n int, c *sim.Cluster) (killed bool) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	kit.Must(h.t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	kit.Must(h.t, os.MkdirAll(h.path(stateDir), 0o700))
	_, err = unix.InotifyAddWatch(fd, h.path(stateDir), unix.IN_MOVED_TO)
	kit.Must(h.t, err)

	p := h.startJoin(c, "--node-name", "n-{random}")
	go func() {
		buffer := make([]byte, 4096)
		for n > 0 {
			size, err := events.Read(buffer)
			if err != nil {
				return
			}
			n -= bytes.Count(buffer[:size], []byte("state."))
		}
		p.Signal(syscall.SIGKILL)
	}()
	result := p.Wait()
	if result.Signal != syscall.SIGKILL {
		h.expect(0, result, c)
	}
	return result.Signal == syscall.SIGKILL
}

func TestKilledAtEverySave(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		server, saves := newServer(t, sim.Options{Backoff: 200 * time.Millisecond}), 0
		for killed := true; killed; saves++ {
			h, cluster := newHost(t, "node"), newCluster(server, version)
			kit.Write(t, h.path(oldData[0]), "canary")
			killed = h.killAtSave(saves+1, cluster)
			h.join(0, cluster, "--node-name", "n-{random}")
			kept, _ := filepath.Glob(h.path(stateDir + "/quarantine/*/files/" + oldData[0]))
			if records := len(cluster.Records()) + len(cluster.Machines()); records != 1 || len(kept) != 1 {
				t.Fatalf("after save %d: %d records, and the old data is in %v", saves+1, records, kept)
			}
			h.Close()
		}
		if saves < 8 {
			t.Fatalf("only %d saves were seen", saves)
		}
	})
}
