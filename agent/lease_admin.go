package agent

import (
	"context"
	"fmt"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

const maxSlots = 500

var errNoStore = fault.Usage.New("no-lease-store", "no lease store is configured").
	Fix("Give --kubeconfig, or --token-file with the join command. In the config they are lease.kubeconfig and lease.tokenFile.")

// openLeases returns the store that the settings name.
func openLeases(ctx context.Context, s *config.Settings) (*lease.Store, error) {
	if !s.Lease.Enabled() {
		return nil, errNoStore
	}
	return cluster.Access{Settings: s, Link: cluster.LinkFor(s)}.Store(ctx)
}

// LeaseSetupOptions says how to set up the slots.
type LeaseSetupOptions struct {
	Slots int
	// CredentialsFile is where to write the hosts' credentials. By default it is in the working directory.
	CredentialsFile string
	// ManifestOnly returns the manifest for someone else to apply, and creates nothing.
	ManifestOnly bool
}

// LeaseSetup is what InitLeases made, or the manifest that would make it.
type LeaseSetup struct {
	Namespace       string `json:"namespace"`
	Slots           int    `json:"slots"`
	CredentialsFile string `json:"credentialsFile,omitempty"`
	Manifest        string `json:"manifest,omitempty"`
	// Config is the YAML to add to each host's config, and HostFile is where that expects the credentials.
	Config   string `json:"config"`
	HostFile string `json:"-"`
}

// Unmet returns an error unless there are credentials for the hosts, or the manifest that was asked for.
func (s *LeaseSetup) Unmet() error {
	return fault.Unseen(s.CredentialsFile != "" || s.Manifest != "", "the slots are ready")
}

// InitLeases creates the slots and an account that may use only them, and saves that account's credentials.
// It can be repeated.
func InitLeases(ctx context.Context, s *config.Settings, how LeaseSetupOptions) (setup *LeaseSetup, err error) {
	if how.Slots < 1 || how.Slots > maxSlots {
		return nil, fault.Usage.New("bad-usage", "--slots must be from 1 to %d", maxSlots)
	}
	key, file := "tokenFile", "lease.token"
	if s.Lease.Kubeconfig != "" && !how.ManifestOnly {
		key, file = "kubeconfig", "lease.kubeconfig"
	}
	setup = &LeaseSetup{Namespace: s.Lease.Namespace, Slots: how.Slots, HostFile: "/etc/nodegate/" + file}
	setup.Config = fmt.Sprintf("lease:\n  %s: %s\n  namespace: %s\n", key, setup.HostFile, setup.Namespace)
	if how.ManifestOnly {
		if setup.Manifest, err = lease.Manifest(setup.Namespace, setup.Slots); err != nil {
			return nil, err
		}
		return setup, nil
	}

	store, err := openLeases(ctx, s)
	if err != nil {
		return nil, err
	}
	token, err := store.Init(ctx, setup.Slots)
	if err != nil {
		return nil, err
	}
	credentials, err := store.Credentials(ctx, token)
	if err != nil {
		return nil, err
	}
	setup.CredentialsFile = file
	if how.CredentialsFile != "" {
		setup.CredentialsFile = how.CredentialsFile
	}
	if err := lease.SaveCredentials(setup.CredentialsFile, credentials); err != nil {
		return nil, err
	}
	return setup, nil
}
