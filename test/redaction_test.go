package test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// A proxy's error page quotes the request's credentials where nodegate or a library cuts the text.
func TestAQuotedTokenIsNotShownInPart(t *testing.T) {
	t.Parallel()
	const escapes = "\x1b]0;title\a\u009b2J\u202e"
	for name, c := range map[string]struct {
		version, path string
		quote         func(token string) string
	}{
		"across the cut":            {rke2Version, agentPath, func(token string) string { return strings.Repeat("x ", 125) + token }},
		"in base64":                 {rke2Version, agentPath, func(token string) string { return base64.StdEncoding.EncodeToString([]byte(token)) }},
		"cut by the proxy":          {rke2Version, agentPath, func(token string) string { return token[:40] }},
		"cut by the websocket dial": {"", "/v3/connect/register", func(token string) string { return strings.Repeat(" ", 965) + token }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, h := newServer(t, sim.Options{}), newHost(t, "node")
			cluster := newCluster(server, c.version)
			server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.URL.Path == c.path {
					http.Error(w, "proxy says"+escapes+" "+c.quote(cluster.Token), http.StatusBadGateway)
				}
				return r.URL.Path == c.path
			})
			join := h.startJoin(cluster)
			defer join.Stop(syscall.SIGTERM)
			kit.Eventually(t, "the status to quote the proxy", func() bool {
				return strings.Contains(h.run(0, "status").Stdout+join.Log(), "proxy says")
			})
			shown := fmt.Sprint(join.Log(), h.run(0, "status").Stdout, h.run(0, "status", "-o", "json").Stdout, h.read("var/lib/nodegate/state.json"))
			kit.Contains(t, shown, "[redacted]")
			encoded := base64.StdEncoding.EncodeToString([]byte(cluster.Token))
			if strings.Contains(shown, cluster.Token[:12]) || strings.Contains(shown, encoded[:12]) || strings.ContainsAny(shown, "\x1b\a\u009b\u202e") {
				t.Errorf("a part of the token or a control character is in %q", shown)
			}
		})
	}
}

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
