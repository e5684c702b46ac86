// Package remote opens Rancher's API and the lease store for work that does not go through a join's own connection:
// commands that run on an operator's machine, and reports, which are sent in the background.
package remote

import (
	"context"
	"sync"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/leasestore"
	"github.com/nodegate/nodegate/internal/report"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Servers verifies the Rancher server when it is first needed, and keeps the connection. It is safe for concurrent use.
type Servers struct {
	settings *config.Settings

	mu      sync.Mutex
	rancher *registration.Server
}

// New returns the servers that the settings name. It connects to nothing.
func New(s *config.Settings) *Servers { return &Servers{settings: s} }

// Rancher returns the verified server. After a failure, the next call tries again.
func (s *Servers) Rancher(ctx context.Context) (_ *registration.Server, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rancher == nil {
		c := s.settings
		trust := registration.Trust{URL: c.Server, CAChecksum: c.CAChecksum, CAFile: c.CAFile, Env: c.AgentEnv(), Installer: c.Method == config.SystemAgent}
		s.rancher, err = trust.Connect(ctx)
	}
	return s.rancher, err
}

// API returns a client of Rancher's API with the settings' API token.
func (s *Servers) API(ctx context.Context) (rancherapi.Client, error) {
	server, err := s.Rancher(ctx)
	return rancherapi.Client{Server: server, Token: s.settings.APIToken, Patience: retry.TimingFor(s.settings.SettleTime).Poll}, err
}

// Reports returns the reports in the lease store.
func (s *Servers) Reports(ctx context.Context) (report.Store, error) {
	l := s.settings.Lease
	if l.Kubeconfig == "" {
		server, err := s.Rancher(ctx)
		if err != nil {
			return report.Store{}, err
		}
		return report.Store{Client: leasestore.ThroughRancher(server.URL, leasestore.Local, server.Transport, l.Token, l.Namespace)}, nil
	}
	kubeconfig, err := leasestore.LoadKubeconfig(l.Kubeconfig)
	if err != nil {
		return report.Store{}, err
	}
	client, err := leasestore.FromConfig(kubeconfig, l.Namespace)
	return report.Store{Client: client}, err
}

// Close closes the idle connections to Rancher.
func (s *Servers) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rancher != nil {
		s.rancher.Transport.CloseIdleConnections()
	}
}
