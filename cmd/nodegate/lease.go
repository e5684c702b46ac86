package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

func (a *app) leaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "lease", Short: "Set up, inspect and free the registration and etcd slots",
		RunE: showHelp,
	}
	flags := cmd.PersistentFlags()
	settingFlag(flags, "kubeconfig", "lease.kubeconfig", "keep the slots in the cluster of this kubeconfig `FILE`")
	settingFlag(flags, "token-file", "lease.tokenFile", "keep the slots in Rancher's own cluster, using the token in `FILE`")
	settingFlag(flags, "namespace", "lease.namespace", "the slots' `NAMESPACE` (default nodegate)")
	cmd.AddCommand(a.leaseInitCommand(), a.leaseStatusCommand(), a.leaseReleaseCommand())
	return cmd
}

// withDeadline loads the settings, and runs do within their timeout.
func (a *app) withDeadline(cmd *cobra.Command, do func(context.Context, *config.Settings) error) error {
	s, err := a.loadSettings(cmd, true)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), s.Timeout)
	defer cancel()
	return do(ctx, s)
}

func (a *app) leaseInitCommand() *cobra.Command {
	var how agent.LeaseSetupOptions
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the slots and a least-privilege account, and print the config for hosts",
		Example: "  nodegate lease init --kubeconfig ~/.kube/config --slots 10\n" +
			"  nodegate lease init --print | kubectl apply -f -",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withDeadline(cmd, func(ctx context.Context, s *config.Settings) error {
				setup, err := agent.InitLeases(ctx, s, how)
				return conclude(a, setup, err, func(t *table) {
					t.preformatted = fmt.Sprintf(manifestText, setup.Namespace, setup.Manifest)
					if !how.ManifestOnly {
						t.preformatted = fmt.Sprintf("# %d slots are ready. Copy %s to %s on each host, and add to its config:\n%s",
							setup.Slots, oneLine(setup.CredentialsFile), setup.HostFile, setup.Config)
					}
				})
			})
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&how.Slots, "slots", 10, "let `N` hosts register at once")
	flags.BoolVar(&how.ManifestOnly, "print", false, "print the manifest, and create nothing")
	flags.StringVar(&how.CredentialsFile, "credentials", "",
		"write the hosts' credentials to `FILE` (default lease.kubeconfig or lease.token)")
	return cmd
}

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

func (a *app) leaseStatusCommand() *cobra.Command {
	var cluster string
	cmd := &cobra.Command{
		Use: "status", Short: "List the slots and a cluster's lock, with their holders", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withDeadline(cmd, func(ctx context.Context, s *config.Settings) error {
				slots, err := agent.ListLeases(ctx, agent.Options{Settings: s, Log: a.log}, cluster)
				if err != nil && len(slots) == 0 {
					return err
				}
				return showFailure(a, slotList{slots}, err, func(t *table) { t.slots(slots) })
			})
		},
	}
	cmd.Flags().StringVar(&cluster, "cluster", "", "with an API token, also show the lock of the cluster with this `NAME` or id")
	return cmd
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

func (a *app) leaseReleaseCommand() *cobra.Command {
	var all bool
	var cluster string
	cmd := &cobra.Command{
		Use: "release {SLOT | NODE}...", Short: "Free slots or a cluster's lock, by their own name or their holder's",
		RunE: func(cmd *cobra.Command, names []string) error {
			if all == (len(names) > 0) {
				return fault.Usage.New("bad-usage", "name the slots or nodes to release, or give --all")
			}
			return a.withDeadline(cmd, func(ctx context.Context, s *config.Settings) error {
				freed, err := agent.ReleaseLeases(ctx, agent.Options{Settings: s, Log: a.log}, cluster, names)
				return conclude(a, freed, err, func(t *table) {
					for _, s := range freed.Slots {
						t.row("Released " + s.Name + " from " + s.Holder)
					}
					if len(freed.Slots) == 0 {
						t.row("Nothing was held.")
					}
				})
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "free every registration slot, which all clusters share")
	// This replaces the shared flag, which needs an API token because it looks up the join command.
	cmd.Flags().StringVar(&cluster, "cluster", "", "free a node's slots only in the cluster with this `NAME` or id; with an API token, its lock too")
	return cmd
}
