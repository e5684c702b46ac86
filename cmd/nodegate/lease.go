package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

func leaseVerb(v *verb) {
	v.Use, v.Short = "lease", "Set up, inspect and free the registration and etcd slots"
	v.Args, v.RunE = cobra.ArbitraryArgs, showHelp
	v.AddCommand(v.app.command(leaseInitVerb), v.app.command(leaseStatusVerb), v.app.command(leaseReleaseVerb))
}

// storeFlags say where the lease verbs find the slots.
var storeFlags = slices.Concat(serverFlags, []setting{
	{"kubeconfig", "lease.kubeconfig", "keep the slots in the cluster of this kubeconfig `FILE`"},
	{"token-file", "lease.tokenFile", "keep the slots in Rancher's own cluster, using the token in `FILE`"},
	{"namespace", "lease.namespace", "the slots' `NAMESPACE` (default nodegate)"},
	timeoutFlag,
})

func leaseInitVerb(v *verb) {
	v.Use, v.Short = "init", "Create the slots and a least-privilege account, and print the config for hosts"
	v.Example = "  nodegate lease init --server https://rancher.example.com --cluster prod --api-token-file api.token\n" +
		"  nodegate lease init --kubeconfig ~/.kube/config --slots 10\n" +
		"  nodegate lease init --print | kubectl apply -f -"
	v.takes(storeFlags, apiTokenFlag.meaning("read a Cluster Owner's API token from `FILE`"),
		setting{"cluster", "cluster", "keep the slots in the running cluster with this `NAME` or id, for its own hosts"})
	var how agent.LeaseSetupOptions
	v.Flags().IntVar(&how.Slots, "slots", 10, "let `N` hosts register at once")
	v.Flags().BoolVar(&how.ManifestOnly, "print", false, "print the manifest, and create nothing")
	v.Flags().StringVar(&how.CredentialsFile, "credentials", "", "write the hosts' credentials to `FILE` (default lease.kubeconfig or lease.token)")
	v.Flags().StringSliceVar(&how.APIServers, "api-server", nil, "with --cluster, hosts reach it at `HOST:PORT` (default: each API server's own address)")
	runs(v, func(ctx context.Context, o agent.Options) (*agent.LeaseSetup, error) {
		typed := func(names ...string) bool { return slices.ContainsFunc(names, v.Flags().Changed) }
		if how.Inside = typed("cluster", "api-server"); how.Inside && typed("kubeconfig", "token-file", "print") {
			return nil, fault.Usage.New("bad-usage", "--cluster and --api-server do not go with --kubeconfig, --token-file or --print")
		}
		ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
		defer cancel()
		return agent.InitLeases(ctx, o, how)
	}, func(t *table, setup *agent.LeaseSetup) {
		t.preformatted = fmt.Sprintf(manifestText, setup.Namespace, setup.Manifest)
		if !how.ManifestOnly {
			t.preformatted = fmt.Sprintf("# %d slots are ready. Copy %s to %s on each host, and add to its config:\n%s",
				setup.Slots, oneLine(setup.CredentialsFile), setup.HostFile, setup.Config)
		}
		if setup.Cluster != "" {
			t.preformatted += fmt.Sprintf(insideText, oneLine(setup.Cluster), oneLine(strings.Join(setup.APIServers, ", ")))
		}
		if setup.Untried != "" {
			t.preformatted += fmt.Sprintf(untriedText, oneLine(setup.Untried))
		}
	})
}

const insideText = `# The store is inside %s, and hosts reach it at %s.
# Run lease init again before the last of those addresses goes. fleet and doctor need only your API token.
`

const untriedText = `# The cluster accepts the credentials, but this machine could not try the way to it: %s
# To try that from a host, run: nodegate check
`

const manifestText = `# Apply this to Rancher's local cluster (2.6 or later), and fetch the hosts' token:
#   kubectl -n %[1]s get secret nodegate-token -o jsonpath='{.data.token}' | base64 -d > lease.token
# Copy it to each host, and add to /etc/nodegate/config.yaml:
#   lease:
#     tokenFile: /etc/nodegate/lease.token
#     namespace: %[1]s
# In any other cluster, put the token in a kubeconfig and set lease.kubeconfig instead.
%[2]s`

type slotList struct {
	Slots []lease.Info `json:"slots"`
}

func leaseStatusVerb(v *verb) {
	v.Use, v.Short = "status", "List the slots and a cluster's lock, with their holders"
	v.takes(storeFlags, apiTokenFlag)
	cluster := v.Flags().String("cluster", "", "with an API token, also show the lock of the cluster with this `NAME` or id")
	v.RunE = func(*cobra.Command, []string) error {
		if err := v.load(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(v.Context(), v.options.Settings.Timeout)
		defer cancel()
		slots, err := agent.ListLeases(ctx, v.options, *cluster)
		if err != nil && len(slots) == 0 {
			return err
		}
		return showFailure(v.app, slotList{slots}, err, func(t *table) { t.slots(slots) })
	}
}

func (t *table) slots(slots []lease.Info) {
	t.row("SLOT", "HOLDER", "HELD FOR", "RENEWED", "EXPIRES AFTER")
	for _, s := range slots {
		if s.Holder == "" {
			t.row(s.Name, "(free)", "-", "-", "-")
			continue
		}
		term := fmt.Sprintf("%ds", s.DurationSeconds)
		if s.DurationSeconds == 0 {
			term = "never"
		}
		t.row(s.Name, s.Holder, time.Since(s.Acquired).Round(time.Second).String(),
			time.Since(s.Renewed).Round(time.Second).String()+" ago", term)
	}
}

func leaseReleaseVerb(v *verb) {
	v.Use, v.Short = "release {SLOT | NODE}...", "Free slots or a cluster's lock, by their own name or their holder's"
	v.takes(storeFlags, apiTokenFlag.meaning("read a Rancher API token from `FILE`, to reach the cluster's own lock"))
	all := v.Flags().Bool("all", false, "free every registration slot, which all clusters share")
	// This is not the setting "cluster", which needs an API token because it looks up the join command.
	cluster := v.Flags().String("cluster", "", "free a node's slots only in the cluster with this `NAME` or id; with an API token, its lock too")
	v.Args = func(_ *cobra.Command, names []string) error {
		if *all == (len(names) > 0) {
			return errors.New("name the slots or nodes to release, or give --all")
		}
		return nil
	}
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Released, error) {
		ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
		defer cancel()
		return agent.ReleaseLeases(ctx, o, *cluster, v.Flags().Args())
	}, func(t *table, freed *agent.Released) {
		for _, s := range freed.Slots {
			t.row("Released " + s.Name + " from " + s.Holder)
		}
		if len(freed.Slots) == 0 {
			t.row("Nothing was held.")
		}
	})
}
