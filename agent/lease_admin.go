package agent

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

const maxSlots = 500

var errNoStore = fault.Usage.New("no-lease-store", "no lease store is configured").
	Fix("For a store in a cluster that you own, give --server, --cluster and --api-token-file. For one elsewhere, give --kubeconfig, " +
		"or --token-file with the join command. In the config they are lease.kubeconfig and lease.tokenFile.")

// LeaseSetupOptions says how to set up the slots.
type LeaseSetupOptions struct {
	Slots int
	// CredentialsFile is where to write the hosts' credentials. By default it is in the working directory.
	CredentialsFile string
	// ManifestOnly returns the manifest for someone else to apply, and creates nothing.
	ManifestOnly bool
	// Inside puts the store in the cluster itself, even if the settings name another. With an API token and no other, that is the default.
	Inside bool
	// APIServers are the addresses at which hosts reach a store inside the cluster. By default they are its API servers' own.
	APIServers []string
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
	// Cluster and APIServers are set for a store inside the cluster.
	Cluster    string   `json:"cluster,omitempty"`
	APIServers []string `json:"apiServers,omitempty"`
	// Untried says why this machine could not use the hosts' credentials, for which the cluster has vouched.
	Untried string `json:"untried,omitempty"`
}

// Unmet returns an error unless there are credentials for the hosts, or the manifest that was asked for.
func (s *LeaseSetup) Unmet() error {
	return fault.Unseen(s.CredentialsFile != "" || s.Manifest != "", "the slots are ready")
}

// InitLeases creates the slots and an account that may use only them, and saves that account's credentials.
// It can be repeated.
func InitLeases(ctx context.Context, o Options, how LeaseSetupOptions) (setup *LeaseSetup, err error) {
	s := o.Settings
	if how.Slots < 1 || how.Slots > maxSlots {
		return nil, fault.Usage.New("bad-usage", "--slots must be from 1 to %d", maxSlots)
	}
	key, file := "tokenFile", "lease.token"
	inside := how.Inside || len(how.APIServers) > 0 || s.APIToken != "" && !cluster.KeepsEtcdSlots(s)
	if (inside || s.Lease.Kubeconfig != "") && !how.ManifestOnly {
		key, file = "kubeconfig", "lease.kubeconfig"
	}
	setup = &LeaseSetup{Namespace: s.Lease.Namespace, Slots: how.Slots, HostFile: "/etc/nodegate/" + file}
	setup.Config = fmt.Sprintf("lease:\n  %s: %s\n  namespace: %s\n", key, setup.HostFile, setup.Namespace)
	if how.ManifestOnly {
		setup.Manifest = lease.Manifest(setup.Namespace, setup.Slots)
		return setup, nil
	}

	var credentials []byte
	if inside {
		credentials, err = initInside(ctx, o, how.APIServers, setup)
	} else {
		credentials, err = initApart(ctx, s, setup.Slots)
	}
	if err != nil {
		return nil, err
	}
	setup.CredentialsFile = cmp.Or(how.CredentialsFile, file)
	if err := lease.SaveCredentials(setup.CredentialsFile, credentials); err != nil {
		return nil, err
	}
	return setup, nil
}

// initApart makes the store that the settings name, and returns the hosts' credentials.
func initApart(ctx context.Context, s *config.Settings, slots int) ([]byte, error) {
	if !cluster.KeepsEtcdSlots(s) {
		return nil, errNoStore
	}
	store, err := cluster.Access{Settings: s, Link: cluster.LinkFor(s)}.Store(ctx)
	if err != nil {
		return nil, err
	}
	token, err := store.Init(ctx, slots)
	if err != nil {
		return nil, err
	}
	return store.Credentials(ctx, token)
}

// initInside makes the store in the cluster that the API token finds, notes that in setup, and returns the hosts' credentials.
func initInside(ctx context.Context, o Options, addresses []string, setup *LeaseSetup) (_ []byte, err error) {
	urls := make([]string, len(addresses))
	for i, address := range addresses {
		if urls[i], err = lease.APIServerURL(address); err != nil {
			return nil, err
		}
	}
	made, err := onCluster(ctx, o, func(ctx context.Context, c *cluster.Cluster, _ *status.Reporter) (*lease.HostCredentials, error) {
		if c.Info.Disconnected() {
			return nil, fault.Refused.New("lease-cluster-down", "the cluster %s is not running yet, or Rancher cannot reach it", c.Info.Name).
				Fix("Join its first hosts with no lease store, and run lease init once the cluster is active.")
		}
		api, err := c.API(ctx)
		if err != nil {
			return nil, err
		}
		store, err := lease.Inside(api, c.Info, setup.Namespace)
		if err != nil {
			return nil, err
		}
		token, err := store.Init(ctx, setup.Slots)
		if err != nil {
			return nil, err
		}
		setup.Cluster = c.Info.Name
		made, err := store.InsideCredentials(ctx, token, urls)
		return &made, err
	})
	if err != nil {
		return nil, err
	}
	if setup.APIServers = made.APIServers; made.Untried != nil {
		setup.Untried = made.Untried.Error()
	}
	return made.Kubeconfig, nil
}
