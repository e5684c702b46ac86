package registration

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/limit"

	"github.com/nodegate/nodegate/internal/proxyenv"
)

const (
	requestTimeout = 30 * time.Second
	// A plan Secret holds up to 1 MiB, in base64.
	maxReply = 4 << 20
)

// Server is a verified path to a Rancher server. Only Trust.Connect makes one.
type Server struct {
	URL string
	// Transport verifies the server and picks the proxy.
	Transport *http.Transport
	// Skew is how far this host's clock is ahead of the server's, if SkewKnown.
	Skew      time.Duration
	SkewKnown bool
	// Installer is Rancher's install script, if Trust asked for it.
	Installer string
}

// Reply is an answer.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Get sends one request. It follows no redirect, which could carry a token to another host.
func (s *Server) Get(ctx context.Context, path string, header http.Header) (Reply, error) {
	return s.Send(ctx, http.MethodGet, path, header, nil)
}

// Send is Get for any method.
func (s *Server) Send(ctx context.Context, method, path string, header http.Header, content []byte) (Reply, error) {
	return s.exchange(ctx, requestTimeout, method, path, header, content)
}

// GetWithin is Get for a request that the server holds open.
func (s *Server) GetWithin(ctx context.Context, within time.Duration, path string, header http.Header) (Reply, error) {
	return s.exchange(ctx, within, http.MethodGet, path, header, nil)
}

func (s *Server) exchange(ctx context.Context, within time.Duration, method, path string, header http.Header, content []byte) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(content))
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
	body, err := limit.ReadAll(resp.Body, maxReply)
	if errors.Is(err, limit.ErrTooLarge) {
		return Reply{}, fault.New(fault.Rejected, "the answer of %s%s is %w", s.URL, req.URL.Path, err).Fix("Check that the URL reaches Rancher.")
	}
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
	return &http.Transport{
		Proxy:                  proxyenv.Func(env),
		DialContext:            (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    15 * time.Second,
		MaxResponseHeaderBytes: 64 << 10,
		IdleConnTimeout:        30 * time.Second,
	}
}

func verifying(roots *x509.CertPool) *tls.Config {
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

func asCertificateError(err error) (*tls.CertificateVerificationError, bool) {
	return errors.AsType[*tls.CertificateVerificationError](err)
}
