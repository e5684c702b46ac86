package registration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const (
	requestTimeout = 30 * time.Second
	maxReply       = 1 << 20
)

// Server is a verified path to a Rancher server. Only Trust.Connect makes one.
type Server struct {
	URL string
	// Transport verifies the server and picks the proxy.
	Transport *http.Transport
	// Skew is how far this host's clock is ahead of the server's, if SkewKnown.
	Skew      time.Duration
	SkewKnown bool
}

// Reply is an answer with at most 1 MiB of its body.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Get sends one request. It follows no redirect, which could carry a token to another host.
func (s *Server) Get(ctx context.Context, path string, header http.Header) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+path, nil)
	if err != nil {
		return Reply{}, err
	}
	if header != nil {
		req.Header = header
	}
	resp, err := s.Transport.RoundTrip(req)
	if err != nil {
		return Reply{}, fmt.Errorf("%s%s: %w", s.URL, s.via(req), err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return Reply{}, fmt.Errorf("%s: reading the answer: %w", s.URL, err)
	}
	return Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}, nil
}

func (s *Server) via(req *http.Request) string {
	if proxy, err := s.Transport.Proxy(req); err == nil && proxy != nil {
		return " through the proxy " + proxy.Host
	}
	return ""
}

var markup = regexp.MustCompile(`(?i)^\s*(<|\{)`)

// String describes a refusal in one short line. A page or a JSON document is not shown.
func (r Reply) String() string {
	status := fmt.Sprintf("%d %s", r.Status, http.StatusText(r.Status))
	if location := r.Header.Get("Location"); location != "" {
		location, _, _ = strings.Cut(location, "?")
		return status + " to " + location
	}
	body := strings.Join(strings.Fields(r.Body[:min(len(r.Body), 300)]), " ")
	if body == "" || markup.MatchString(body) {
		return status
	}
	return status + ": " + strings.ToValidUTF8(body, "")
}

func newTransport(env map[string]string, tlsConfig *tls.Config) *http.Transport {
	either := func(name string) string {
		if value, ok := env[name]; ok {
			return value
		}
		return env[strings.ToLower(name)]
	}
	proxy := (&httpproxy.Config{HTTPSProxy: either("HTTPS_PROXY"), NoProxy: either("NO_PROXY")}).ProxyFunc()
	return &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 15 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}
}

func verifying(roots *x509.CertPool) *tls.Config {
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

func asCertificateError(err error) (*tls.CertificateVerificationError, bool) {
	return errors.AsType[*tls.CertificateVerificationError](err)
}
