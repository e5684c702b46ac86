package sim_test

import (
	"errors"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// Other tests start programs all the time, and each of those has a copy of every socket until it has been loaded.
func TestRestartsWhileProgramsAreStarted(t *testing.T) {
	server := start(t, sim.Options{})
	go func() {
		for t.Context().Err() == nil {
			_ = exec.Command("true").Run()
		}
	}()
	for range 3000 {
		server.Stop()
		if _, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "https://")); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a stopped server gives the error %v", err)
		}
		kit.Must(t, server.Resume())
	}
}
