package network

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

// stall is the time limit in the tests in which a connection hangs. The others have none.
const stall = 3 * time.Second

func get(ctx context.Context, transport *http.Transport, target string) error {
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target+"/path?token=hidden", nil)
	if err != nil {
		return err
	}
	response, err := Explaining(transport).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// expect requires a passing fault with that reason, whose message and remedy together have each of the parts.
func expect(t *testing.T, err error, reason fault.Reason, parts ...string) {
	t.Helper()
	if got := fault.ReasonOf(err); got != reason || fault.Final(err) || fault.RemedyOf(err) == "" {
		t.Fatalf("want a passing %s with a remedy, got %q (final: %t): %v", reason, got, fault.Final(err), err)
	}
	said := err.Error() + "\n" + fault.RemedyOf(err)
	kit.Contains(t, said, parts...)
	if strings.Contains(said, "hidden") {
		t.Errorf("a query or password is shown: %s", said)
	}
}

// listen serves each TCP connection on loopback with a function, and returns the address.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	kit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func staySilent(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func answerWith(text string) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = io.WriteString(conn, text)
		staySilent(conn)
	}
}

func TestNameLookup(t *testing.T) {
	t.Parallel()
	for code, reason := range map[dnsmessage.RCode]fault.Reason{dnsmessage.RCodeNameError: "dns-name-unknown", dnsmessage.RCodeServerFailure: "dns-no-answer"} {
		nameServer, err := net.ListenPacket("udp", "127.0.0.1:0")
		kit.Must(t, err)
		defer nameServer.Close()
		go func() {
			for buffer := make([]byte, 1500); ; {
				n, from, err := nameServer.ReadFrom(buffer)
				var m dnsmessage.Message
				if err != nil || m.Unpack(buffer[:n]) != nil {
					return
				}
				m.Response, m.RCode = true, code
				answer, _ := m.Pack()
				_, _ = nameServer.WriteTo(answer, from)
			}
		}()
		transport := NewTransport(nil, nil)
		transport.DialContext = (&net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("udp", nameServer.LocalAddr().String())
		}}}).DialContext
		expect(t, get(t.Context(), transport, "https://rancher.example.test"), reason, "rancher.example.test", "name server")
	}
}

func TestRouteAndTCP(t *testing.T) {
	t.Parallel()
	kit.NeedSandbox(t)
	// Frames for the gateway go to a hardware address that nobody has, so they vanish as they would in a firewall.
	out, err := exec.Command("sh", "-ec", `
		ip link add eth0 type veth peer name far; ip link set far up; ip addr add 192.0.2.10/24 dev eth0; ip link set eth0 mtu 1400 up
		ip neigh add 192.0.2.1 lladdr 02:00:00:00:00:01 dev eth0; ip route add 198.51.100.0/24 via 192.0.2.1
		ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0; ip link set docker0 up
		ip route add blackhole 203.0.113.8; ip route add prohibit 203.0.113.9`).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Cleanup(func() {
		kit.Must(t, exec.Command("sh", "-ec", "ip link del eth0; ip link del docker0; ip route flush root 203.0.113.0/24").Run())
	})
	for _, c := range []struct {
		address string
		reason  fault.Reason
		says    string
	}{
		{"203.0.113.7:443", "no-route", "ip route get 203.0.113.7"},
		{"203.0.113.8:443", "no-route", "no route to 203.0.113.8"},
		{"203.0.113.9:443", "no-route", "no route to 203.0.113.9"},
		{"172.17.4.4:443", "route-into-local-bridge", "range of docker0"},
		{"192.0.2.99:6443", "host-unreachable", "dev eth0 src 192.0.2.10"},
		{"198.51.100.5:9345", "tcp-timeout", "via 192.0.2.1 dev eth0 src 192.0.2.10 mtu 1400"},
		{"192.0.2.10:9345", "tcp-refused", "port 9345 of 192.0.2.10"},
	} {
		t.Run(c.address, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			if c.reason == "tcp-timeout" {
				ctx = untilStalled(t)
			}
			expect(t, ReachTCP(ctx, c.address), c.reason, c.says)
		})
	}
	kit.Must(t, ReachTCP(t.Context(), listen(t, staySilent)))
	if err := ReachTCP(t.Context(), "192.0.2.10:1"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the system's error is lost: %v", err)
	}
}

func untilStalled(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), stall)
	t.Cleanup(cancel)
	return ctx
}

func TestProxy(t *testing.T) {
	t.Parallel()
	answering := func(status string) string {
		return listen(t, answerWith("HTTP/1.1 "+status+"\r\nContent-Length: 0\r\n\r\n"))
	}
	stallsAfterTunnel := listen(t, func(conn net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(conn))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		staySilent(conn)
	})
	for name, c := range map[string]struct {
		proxy  string
		reason fault.Reason
		says   string
		hangs  bool
	}{
		"no login":    {"http://" + answering("407 Go away"), "proxy-login", "wants a login", false},
		"wrong login": {"http://alice:hidden@" + answering("407"), "proxy-login", "does not accept", false},
		"denied":      {"http://" + answering("403 Forbidden"), "proxy-denied", "CONNECT to rancher.example.test:443", false},
		"upstream":    {"http://" + answering("503 Service Unavailable"), "proxy-upstream", "NO_PROXY", false},
		"down":        {"http://127.0.0.1:1", "proxy-unreachable", "connection refused", false},
		"not a proxy": {"http://" + listen(t, answerWith("SSH-2.0-OpenSSH\r\n")), "proxy-failed", "names an HTTP proxy", false},
		"not TLS":     {"https://" + answering("400 Bad Request"), "proxy-failed", "starts with http://", false},
		"silent":      {"http://" + listen(t, staySilent), "proxy-failed", "timed out", true},
		"open tunnel": {"http://" + stallsAfterTunnel, "tls-stalled", "MTU", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			if c.hangs {
				ctx = untilStalled(t)
			}
			err := get(ctx, NewTransport(map[string]string{"HTTPS_PROXY": c.proxy}, nil), "https://rancher.example.test")
			expect(t, err, c.reason, "through the proxy 127.0.0.1:", c.says)
		})
	}
}

func TestHandshake(t *testing.T) {
	t.Parallel()
	transport := NewTransport(nil, nil)
	expect(t, get(t.Context(), transport, "https://"+listen(t, answerWith("HTTP/1.1 400 Bad Request\r\n\r\n"))), "tls-not-spoken")
	expect(t, get(t.Context(), transport, "https://"+listen(t, func(net.Conn) {})), "tls-closed")
	// With no certificate for the name, a server answers with an alert.
	noCertificate := listen(t, func(conn net.Conn) { _ = tls.Server(conn, &tls.Config{MinVersion: tls.VersionTLS12}).Handshake() })
	expect(t, get(t.Context(), transport, "https://"+noCertificate), "tls-refused", "unrecognized name")
	expect(t, get(untilStalled(t), transport, "https://"+listen(t, staySilent)), "tls-stalled", "MTU")
}

func TestExchange(t *testing.T) {
	t.Parallel()
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer hanging.Close()
	expect(t, get(untilStalled(t), NewTransport(nil, nil), hanging.URL), "http-no-answer")
	closing := listen(t, func(conn net.Conn) { _, _ = http.ReadRequest(bufio.NewReader(conn)) })
	expect(t, get(t.Context(), NewTransport(nil, nil), "http://"+closing), "http-broken")
	for status, reason := range map[int]fault.Reason{
		200: "http-wrong-service", 404: "http-wrong-service", 302: "http-redirect", 403: "http-denied", 429: "http-unavailable", 502: "http-unavailable",
	} {
		expect(t, BadAnswer(status, "100% wrong"), reason, "100% wrong")
	}
}

func TestCallersOwnErrorsAreNotBlamedOnTheNetwork(t *testing.T) {
	_, attempt := WatchAttempt(t.Context(), &url.URL{Scheme: "https", Host: "rancher.example.test"}, nil)
	attempt.enter(shakingHands)
	// The stage has only just begun, however slowly this test runs.
	attempt.since = time.Now().Add(time.Hour)
	for _, err := range []error{nil, context.Canceled, context.DeadlineExceeded} {
		if got := attempt.Explain(err); fault.Known(got) || !errors.Is(got, err) {
			t.Errorf("%v became %v", err, got)
		}
	}
	if got := attempt.Explain(fault.Rejected.New("server-answer-too-large", "too large")); !fault.Final(got) {
		t.Errorf("a final fault became %v", got)
	}
}
