package rancher

import (
	"context"
	"crypto/x509"
	"sync/atomic"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
)

// This file is a run's way to the Rancher server. It verifies the server on first use, so that a run which needs
// nothing from the server, such as a member's boot, sends nothing.

// Link leads to one server under one set of trust rules. It may be used from several goroutines.
type Link struct {
	trust  Trust
	server atomic.Pointer[Server]
}

// NewLink returns a link. It does not connect.
func NewLink(trust Trust) *Link { return &Link{trust: trust} }

// LinkTo returns a link to a server whose transport already verifies it.
func LinkTo(server *Server) *Link {
	l := NewLink(Trust{URL: server.URL})
	l.server.Store(server)
	return l
}

// AgentLink returns a link that trusts what an agent with that saved CA does. An agent falls back on the system's CAs,
// unless it is strict.
func AgentLink(t Trust, savedCA string, strict bool) *Link {
	roots, err := x509.SystemCertPool()
	if err != nil || strict && savedCA != "" {
		roots = x509.NewCertPool()
	}
	// The agent never reads caFile, so that file must not hide that the CA which the agent has saved is out of date.
	if !roots.AppendCertsFromPEM([]byte(savedCA)) && t.CAFile != "" {
		// Loading the settings has already refused a file that cannot be read.
		extra, _ := hostfs.ReadText(t.CAFile)
		roots.AppendCertsFromPEM([]byte(extra))
	}
	return LinkTo(&Server{URL: t.URL, Transport: network.NewTransport(t.Env, verifying(roots))})
}

// Trust returns the rules by which the link verifies the server.
func (l *Link) Trust() Trust { return l.trust }

// Server returns the verified server. The first call that succeeds does the verifying.
func (l *Link) Server(ctx context.Context) (*Server, error) {
	if server := l.Verified(); server != nil {
		return server, nil
	}
	server, err := l.trust.Connect(ctx)
	if err != nil {
		return nil, err
	}
	l.server.Store(server)
	return server, nil
}

// Verified returns the server if it has been verified, and otherwise nil.
func (l *Link) Verified() *Server { return l.server.Load() }

// Close closes the idle connections.
func (l *Link) Close() {
	if server := l.Verified(); server != nil {
		server.Transport.CloseIdleConnections()
	}
}

var pace = retry.Policy{First: 200 * time.Millisecond, Max: 5 * time.Second, Within: 5 * time.Minute, Ease: 10 * time.Second}

// Retry repeats a request that is safe to repeat, until it succeeds or fails for good. Each failure shows in the status.
func (l *Link) Retry(ctx context.Context, request func() error) error {
	return pace.Until(ctx, l.Wait(), request)
}

// Wait describes a wait for this server.
func (l *Link) Wait() retry.Wait {
	return retry.Wait{
		Reason: "server-unavailable", What: "the server",
		Remedy: "See that Rancher is up at " + l.trust.URL + ". To test the way to it, run: nodegate check",
	}
}
