package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// ProxyVariable returns a variable by its upper-case name, or else its lower-case one, as Rancher's agents do.
func ProxyVariable(env map[string]string, name string) string {
	if value, ok := env[name]; ok {
		return value
	}
	return env[strings.ToLower(name)]
}

// ProxyFunc is for http.Transport.
func ProxyFunc(env map[string]string) func(*http.Request) (*url.URL, error) {
	choose := (&httpproxy.Config{HTTPProxy: ProxyVariable(env, "HTTP_PROXY"), HTTPSProxy: ProxyVariable(env, "HTTPS_PROXY"), NoProxy: ProxyVariable(env, "NO_PROXY")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return choose(r.URL) }
}

// ProxyFor returns the proxy for a URL, or nil.
func ProxyFor(env map[string]string, target string) *url.URL {
	u, err := url.Parse(target)
	if err != nil {
		return nil
	}
	proxy, _ := ProxyFunc(env)(&http.Request{URL: u})
	return proxy
}

// proxyStatus is a proxy's refusal to open a tunnel.
type proxyStatus struct {
	code int
	// hadLogin is true if the request carried a user name and password.
	hadLogin bool
}

func (p proxyStatus) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%d %s", p.code, http.StatusText(p.code)))
}

// keepProxyStatus replaces net/http's own error for a refused tunnel, which has only the proxy's words and not its status.
func keepProxyStatus(_ context.Context, proxy *url.URL, _ *http.Request, response *http.Response) error {
	if response.StatusCode == http.StatusOK {
		return nil
	}
	return proxyStatus{code: response.StatusCode, hadLogin: proxy.User != nil}
}

// isProxyHandshake reports whether a TLS error came from the handshake with the proxy itself, which net/http marks.
func isProxyHandshake(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "proxyconnect"
}

func (a *Attempt) bypass() string {
	return "If " + a.target.Hostname() + " should be reached directly, add it to NO_PROXY."
}

func (a *Attempt) proxyUnreachable(err error) cause {
	name, _, _ := net.SplitHostPort(a.proxy)
	inner := lookupFailure(name, err)
	if a.stage == dialling {
		inner = dialFailure(a.dialled, routeTo(a.dialled), err)
	}
	return cause{"proxy-unreachable", "the proxy was not reached: " + inner.seen,
		"Check the proxy's address in HTTPS_PROXY. " + inner.remedy + " " + a.bypass()}
}

func (a *Attempt) proxyFailure(err error) cause {
	const refused = "the proxy refused a tunnel"
	target := net.JoinHostPort(a.target.Hostname(), portOf(a.target))
	status, answered := errors.AsType[proxyStatus](err)
	switch {
	case isProxyHandshake(err):
		return cause{"proxy-failed", "TLS with the proxy itself failed",
			"Most proxies take a URL that starts with http://, also in HTTPS_PROXY. If this one does speak TLS, this host must trust its certificate."}
	case !answered:
		return cause{"proxy-failed", "the proxy opened no tunnel",
			"Check that HTTPS_PROXY names an HTTP proxy, and look in its log for a CONNECT to " + target + ". " + a.bypass()}
	case status.code == http.StatusProxyAuthRequired && status.hadLogin:
		return cause{"proxy-login", refused, "The proxy does not accept the user name and password in HTTPS_PROXY. Correct them, and percent-encode " +
			"characters such as @ and #. Only Basic authentication works, not NTLM or Kerberos."}
	case status.code == http.StatusProxyAuthRequired:
		return cause{"proxy-login", refused, "The proxy wants a login. Put a user name and password in the URL in HTTPS_PROXY. " + a.bypass()}
	case status.code >= http.StatusInternalServerError:
		return cause{"proxy-upstream", "the proxy could not reach " + target,
			"Check that the proxy can look up and reach " + target + ". " + a.bypass()}
	}
	return cause{"proxy-denied", refused, "Have the proxy's rules allow CONNECT to " + target + ". " + a.bypass()}
}
