package test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// flood writes until the client hangs up, or 1 GiB has gone, which no limit allows.
func flood(t *testing.T, w io.Writer, chunk string) {
	block := []byte(strings.Repeat(chunk, 1<<16/len(chunk)))
	for range 1 << 14 {
		if _, err := w.Write(block); err != nil {
			return
		}
	}
	t.Error("the client read it all")
}

func TestEndlessAnswersAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ version, path, says string }{
		{"", "/v3/settings/cacerts", "4 MiB"}, {"", "/ping", "4 MiB"}, {"", "/v3/connect/config", "4 MiB"}, {"", "/v3/clusters", "4 MiB"},
		{"", "/k8s/", "4 MiB"}, {"", "/v3/connect/register", "256 KiB"},
		{rke2Version, "/system-agent-install.sh", "4 MiB"}, {rke2Version, agentPath, "4 MiB"}, {rke2Version, "/api/v1/", "4 MiB"},
	} {
		server, h := newServer(t, sim.Options{}), newHost(t, "node")
		cluster := newCluster(server, c.version)
		server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if !strings.HasPrefix(r.URL.Path, c.path) {
				return false
			}
			if !isCreate(r) {
				flood(t, w, " ")
			} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n")
				flood(t, conn, "X-More: yes\r\n")
			}
			return true
		})
		if h.withAPI(cluster); c.path == "/k8s/" {
			h.Env = append(h.Env, "NODEGATE_LEASE_TOKEN=token-abc:def456")
		}
		reason := map[string]string{"/k8s/": "lease-store-answer-too-large", "/v3/connect/register": "handshake-too-large"}[c.path]
		kit.Contains(t, h.joinFails(5, cmp.Or(reason, "server-answer-too-large"), cluster).Stderr, c.says)
	}

	h := newHost(t, "node")
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/containers/json" {
			flood(t, w, " ")
		}
		return r.URL.Path == "/containers/json"
	})
	kit.Contains(t, h.run(4, "clean", "--yes").Stderr, "larger than the limit of 32 MiB")
}

func TestLargeInputIsRefused(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	many := func(format string, count int) (text string) {
		var lines []string
		for i := range count {
			lines = append(lines, fmt.Sprintf(format, i))
		}
		return strings.Join(lines, "\n")
	}
	for config, says := range map[string]string{
		"caFile: /dev/zero": "1 MiB", "tokenFile: /dev/zero": "1 MiB", "imageLists: [/dev/zero]": "1 MiB", "lease: {kubeconfig: /dev/zero}": "1 MiB",
		"labels:\n" + many("  key%d: value", 400):                                               "4 KiB",
		"env:\n" + many("  V%d: x", 5001):                                                       "5000 entries",
		"images:\n" + many("- i%d", 5001):                                                       "5000 entries",
		`images: [&a "` + strings.Repeat("x,", 4000) + `"` + strings.Repeat(", *a", 4000) + "]": "5000 entries",
		"imageLists: " + writeConfig(t, many("i%d", 100_000)):                                   "5000 entries",
	} {
		h.unchanged(func() {
			kit.Contains(t, h.join(2, cluster, "--config", writeConfig(t, config)).Stderr, "limit of "+says)
		})
	}
	kit.Contains(t, h.fails(2, "config-invalid", "config", "--config", "/dev/zero").Stderr, "limit of 1 MiB")
	kit.Contains(t, h.fails(2, "command-invalid", "config", "--command-file", writeConfig(t, strings.Repeat("a ", 40_000))).Stderr, "limit of 64 KiB")
	kit.Write(t, h.path(stateDir+"/state.json"), "")
	kit.Must(t, os.Truncate(h.path(stateDir+"/state.json"), 17<<20))
	kit.Contains(t, h.run(1, "status").Stderr, "limit of 16 MiB")
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V28)
	usual := h.Env
	h.Env = append(h.Env, "NODEGATE_NODE_NAME=", "NODEGATE_ADDRESS=")
	for _, config := range []string{
		`labels: {a: "b\r\nX-Cattle-Role-Etcd: true"}`, `labels: {a: "b,c=d"}`, `taints: ["a=$(reboot):NoSchedule"]`, `nodeName: "a\nb"`, `nodeName: "--etcd"`,
		`address: "192.0.2.1\nExecStart=x"`, `env: {NO_PROXY: "a\nLD_PRELOAD=x"}`, `env: {"A=B": c}`, `env: {CATTLE_ID: "a\rb"}`,
	} {
		h.unchanged(func() { h.joinFails(2, "config-invalid", cluster, "--config", writeConfig(t, config)) })
	}

	h.Env = usual
	answerInPlace(server, agentPath, http.StatusInternalServerError, "machine not found by request \x1b]0;title\a\u009b2J\u202egnp\r\n<3>forged")
	log := h.joinFails(5, "registration-token-refused", cluster, "--log-format", "journal").Stderr
	for _, output := range []string{log, h.run(0, "status").Stdout, h.run(3, "doctor", "-o", "json").Stdout} {
		kit.Contains(t, output, "forged")
		if strings.Contains(output, "\n<3>forged") || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%q", output)
		}
	}
}
