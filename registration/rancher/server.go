package rancher

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

const (
	requestTimeout = 30 * time.Second
	// maxReply leaves room for the largest answer, a plan Secret of 1 MiB in base64.
	maxReply = 4 << 20
	// maxQuoted is how many bytes of an answer an error message shows.
	maxQuoted = 300
)

// Server is a Rancher server whose certificate is verified by Transport. Trust.Connect makes one.
type Server struct {
	URL string
	// Transport verifies the server and picks the proxy.
	Transport *http.Transport
	// Skew is how far this host's clock is ahead of the server's, if SkewKnown.
	Skew      time.Duration
	SkewKnown bool
	// skewMeasured is when Skew was measured.
	skewMeasured time.Time
	// Installer is Rancher's install script, if Trust asked for it.
	Installer string
	// ChecksumIgnored means that the installer will do without a CA checksum, since the system trusts the server and is allowed to.
	ChecksumIgnored bool
}

// Reply is the server's answer to one request, read whole.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Get sends one request. It follows no redirect, which could carry a token to another host.
func (s *Server) Get(ctx context.Context, path string, header http.Header) (Reply, error) {
	return s.Send(ctx, http.MethodGet, path, header, nil)
}

// Send is like Get, with any method and a body.
func (s *Server) Send(ctx context.Context, method, path string, header http.Header, content []byte) (Reply, error) {
	sent := time.Now()
	reply, err := s.exchange(ctx, requestTimeout, method, path, header, content)
	retry.ObserveAnswer(ctx, reply.Status, time.Since(sent))
	return reply, err
}

// GetWithin is like Get, with its own time limit, for a request that the server holds open.
func (s *Server) GetWithin(ctx context.Context, within time.Duration, path string, header http.Header) (Reply, error) {
	return s.exchange(ctx, within, http.MethodGet, path, header, nil)
}

func (s *Server) exchange(ctx context.Context, within time.Duration, method, path string, header http.Header, content []byte) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	req, err := http.NewRequest(method, s.URL+path, bytes.NewReader(content))
	if err != nil {
		return Reply{}, err
	}
	if header != nil {
		req.Header = header
	}
	ctx, attempt := network.WatchAttempt(ctx, req.URL, nil)
	resp, err := s.Transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return Reply{}, attempt.Explain(err)
	}
	defer resp.Body.Close()
	body, err := hostfs.ReadAtMost(resp.Body, maxReply)
	if errors.Is(err, hostfs.ErrTooLarge) {
		return Reply{}, fault.Rejected.New("server-answer-too-large", "the answer of %s%s is %w", s.URL, req.URL.Path, err).
			Fix("Check that the URL reaches Rancher.")
	}
	if err != nil {
		return Reply{}, attempt.Explain(err)
	}
	reply := Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}
	if reply.Status >= http.StatusMultipleChoices {
		// A proxy's error may quote the request. Masking its credentials here makes the text safe for any caller to cut.
		reply.Body = secret.Hide(reply.Body, secret.InHeader(req.Header)...)
	}
	return reply, nil
}

var markup = regexp.MustCompile(`(?i)^\s*(<|\{)`)

// String describes a refusal in one short line. A page or a JSON document is not shown.
func (r Reply) String() string {
	status := fmt.Sprintf("%d %s", r.Status, http.StatusText(r.Status))
	if location := r.Header.Get("Location"); location != "" {
		location, _, _ = strings.Cut(location, "?")
		return status + " to " + secret.Excerpt(location, maxQuoted)
	}
	body := secret.Excerpt(r.Body, maxQuoted)
	if body == "" || markup.MatchString(r.Body) {
		return status
	}
	return status + ": " + body
}

func verifying(roots *x509.CertPool) *tls.Config {
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}
