package test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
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
