package fleet

import (
	"context"
	"sync"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file opens Rancher's API and the lease store for work that does not go through a join's own connection:
// commands that run on an operator's machine, and reports, which are sent in the background.

// Servers verifies the Rancher server when it is first needed, and keeps the connection. It is safe for concurrent use.
type Servers struct {
	settings *config.Settings

	mu      sync.Mutex
	rancher *rancher.Server
}

// NewServers returns the servers that the settings name. It connects to nothing.
func NewServers(s *config.Settings) *Servers { return &Servers{settings: s} }

// Rancher returns the verified server. After a failure, the next call tries again.
func (s *Servers) Rancher(ctx context.Context) (_ *rancher.Server, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rancher == nil {
		c := s.settings
		trust := rancher.Trust{URL: c.Server, CAChecksum: c.CAChecksum, CAFile: c.CAFile, Env: c.AgentEnv(), Installer: c.Method == joincmd.SystemAgent}
		s.rancher, err = trust.Connect(ctx)
	}
	return s.rancher, err
}

// API returns a client of Rancher's API with the settings' API token.
func (s *Servers) API(ctx context.Context) (rancher.Client, error) {
	server, err := s.Rancher(ctx)
	return rancher.Client{Server: server, Token: s.settings.APIToken, Patience: retry.TimingFor(s.settings.SettleTime).Poll}, err
}

// Reports returns the reports in the lease store.
func (s *Servers) Reports(ctx context.Context) (Store, error) {
	l := s.settings.Lease
	client, err := lease.Open(ctx, lease.Place{Kubeconfig: l.Kubeconfig, Token: l.Token, Namespace: l.Namespace}, s.Rancher)
	return Store{Client: client}, err
}

// Close closes the idle connections to Rancher.
func (s *Servers) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rancher != nil {
		s.rancher.Transport.CloseIdleConnections()
	}
}
