package test

import (
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

func TestNoProcessShowsTheJoinToken(t *testing.T) {
	t.Parallel()
	for _, attached := range []bool{false, true} {
		// The seed gives a token that no other test's process has.
		server := newServer(t, sim.Options{Dialect: sim.V215, Installer: stock.RegisteringInstaller, Seed: rand.Uint64()})
		h, cluster := newHost(t, "node"), server.NewDistribution("prod", rke2Version)
		var byCurl atomic.Bool
		// The process list is read while each request is open, so its sender is in the list.
		server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if r.URL.Path != agentPath {
				return false
			}
			if strings.HasPrefix(r.UserAgent(), "curl/") && r.Header.Get("Authorization") == "Bearer "+cluster.Token {
				byCurl.Store(true)
			}
			processes, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, process := range processes {
				if arguments, _ := os.ReadFile(process); strings.Contains(string(arguments), cluster.Token) {
					t.Errorf("the token is in the arguments %q", arguments)
				}
			}
			return false
		})
		args := []string{"--command", commandOf(cluster)}
		if attached {
			args = []string{strings.Join(args, "=")}
		}
		h.run(0, append([]string{"join", "--roles", allRoles}, args...)...)
		if !byCurl.Load() {
			t.Error("the installer's curl did not send the token")
		}
	}
}
