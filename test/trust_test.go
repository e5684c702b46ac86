package test

import (
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func withoutChecksum(c *sim.Cluster) string {
	command, _, _ := strings.Cut(commandOf(c), " --ca-checksum")
	return command
}

func TestTokenIsNeverSentToAnUntrustedServer(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Header.Get("X-API-Tunnel-Token") != "" {
			t.Error("the token was sent")
		}
		return false
	})
	wrong := strings.Repeat("ab", 32)
	kit.Contains(t, h.refused(3, "ca-checksum-mismatch", cluster, "--command", withoutChecksum(cluster)+" --ca-checksum "+wrong),
		wrong, server.Checksum(), "simulated-ca")
	kit.Contains(t, h.refused(3, "certificate-untrusted", cluster, "--command", withoutChecksum(cluster), "--ignore-check", "all"), "caFile")

	// An impostor can serve the right CA, but has no certificate from it.
	impostor := newServer(t, sim.Options{})
	impostor.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path != "/v3/settings/cacerts" {
			t.Errorf("the impostor got %s", r.URL)
		}
		_, _ = io.WriteString(w, `{"value":"`+strings.ReplaceAll(server.CA, "\n", `\n`)+`"}`)
		return true
	})
	h.refused(3, "certificate-untrusted", cluster, "--command", strings.Replace(commandOf(cluster), server.URL, impostor.URL, 1))
}

func TestSystemStoreAndCAFile(t *testing.T) {
	forEachMethod(t, func(t *testing.T, version string) {
		server, h := newServer(t, sim.Options{Dialect: sim.V211}), newHost(t, "node")
		cluster := newCluster(server, version)
		kit.Write(t, h.path("ca.pem"), server.CA)
		h.join(0, cluster, "--dry-run", "--command", withoutChecksum(cluster), "--ca-file", h.path("ca.pem"))
		if version == "" {
			h.with("SSL_CERT_FILE="+h.path("ca.pem")).join(0, cluster, "--dry-run", "--command", withoutChecksum(cluster))
		}
	})
}

func TestWrongClockIsToldFromAnExpiredCertificate(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "node"), newServer(t, sim.Options{}).NewCluster()
	then := time.Now().AddDate(0, -1, 0)
	ca, cert, err := sim.NewCertificate(then, "127.0.0.1")
	kit.Must(t, err)
	kit.Write(t, h.path("ca.pem"), ca)
	for serverTime, reason := range map[time.Time]string{then: "clock-wrong", time.Now(): "certificate-expired"} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", serverTime.UTC().Format(http.TimeFormat))
		}))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
		server.StartTLS()
		h.refused(3, reason, cluster, "--ca-file", h.path("ca.pem"), "--command", "docker run rancher/rancher-agent -s "+server.URL+" -t abc123")
		server.Close()
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path == "/login" {
			t.Error("the redirect was followed")
		}
		if r.URL.Path == "/v3/connect/config" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
		return r.URL.Path == "/v3/connect/config"
	})
	kit.Contains(t, h.refused(6, "server-unavailable", server.NewCluster(), "--timeout", "5s"), "302 Found to /login")
}

func TestProxy(t *testing.T) {
	t.Parallel()
	server, h := newServer(t, sim.Options{}), newHost(t, "node")
	cluster := server.NewCluster()
	const login = "alice:proxy-password"
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) || r.Host != "rancher.example.test:443" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		upstream, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "https://"))
		if err != nil {
			return
		}
		defer upstream.Close()
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		tunnels.Add(1)
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(conn, upstream) }()
		_, _ = io.Copy(upstream, conn)
	}))
	defer proxy.Close()

	// Only the proxy knows this name. The stand-in agent would look it up, so it is not started.
	h.Docker.Intercept(func(_ http.ResponseWriter, r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/start") })
	cluster.Pause(true)
	variable := "https_proxy=" + strings.Replace(proxy.URL, "//", "//"+login+"@", 1)
	h.Env = append(h.Env, variable)
	p := h.startJoin(cluster, "--command", strings.Replace(commandOf(cluster), server.URL, "https://rancher.example.test", 1))
	h.awaitPhase("handover")
	if !cluster.HasTunnel("node") || tunnels.Load() < 3 {
		t.Errorf("%d connections went through the proxy", tunnels.Load())
	}
	if r := p.Stop(syscall.SIGTERM); strings.Contains(r.Stderr, "proxy-password") {
		t.Error(r)
	}
	agent, err := h.Docker.Client.ContainerInspect(t.Context(), ownAgent)
	kit.Must(t, err)
	kit.Contains(t, strings.Join(agent.Config.Env, " "), variable)
}

func TestOpensslIsNeededOnlyIfTheInstallerVerifiesTheChecksum(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		strict, inSystemStore bool
		want                  string
	}{{false, true, "warn"}, {false, false, "fail"}, {true, true, "fail"}} {
		server, h := newServer(t, sim.Options{Dialect: sim.V211, SystemStore: !c.strict}), newHost(t, "node")
		if c.inSystemStore {
			kit.Write(t, h.path("store.pem"), server.CA)
			h = h.with("SSL_CERT_FILE=" + h.path("store.pem"))
		}
		for name := range strings.FieldsSeq("sh curl systemctl awk grep sed cat chmod chown cp cut env head id mkdir mktemp rm sha256sum tee touch tr uname") {
			kit.Write(t, h.path("usr/bin/"+name), "")
		}
		r := h.Start("check", "-o", "json", "--roles", "worker", "--command", commandOf(server.NewDistribution("prod", rke2Version))).Wait()
		var status string
		for _, check := range decode[struct {
			Checks []struct{ ID, Status, Observed string }
		}](t, r).Checks {
			if check.ID == "programs" && strings.Contains(check.Observed, "openssl") {
				status = check.Status
			}
		}
		if status != c.want {
			t.Errorf("%+v: got %q", c, status)
		}
	}
}
