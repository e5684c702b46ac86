package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/nodegate/nodegate/internal/limit"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/lease"
)

const maxSlots = 500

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

func (a *app) withStore(cmd *cobra.Command, do func(context.Context, *config.Settings, *lease.Store) error) error {
	s, err := a.loadSettings(cmd, true)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), s.Timeout)
	defer cancel()
	store, err := agent.OpenLeases(ctx, s)
	if err != nil {
		return err
	}
	return do(ctx, s, store)
}

type leaseSetup struct {
	Namespace       string `json:"namespace"`
	Slots           int    `json:"slots"`
	CredentialsFile string `json:"credentialsFile,omitempty"`
	Manifest        string `json:"manifest,omitempty"`
	Config          string `json:"config"`
}

func hostConfig(key, file, namespace string) string {
	return fmt.Sprintf("lease:\n  %s: /etc/nodegate/%s\n  namespace: %s\n", key, file, namespace)
}

func (a *app) leaseInitCommand() *cobra.Command {
	var setup leaseSetup
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the slots and a least-privilege account, and print the config for hosts",
		Example: "  nodegate lease init --kubeconfig ~/.kube/config --slots 10\n" +
			"  nodegate lease init --print | kubectl apply -f -",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if setup.Slots < 1 || setup.Slots > maxSlots {
				return fault.New(fault.Usage, "--slots must be from 1 to %d", maxSlots)
			}
			if printOnly {
				return a.printLeaseSetup(cmd, setup.Slots)
			}
			return a.withStore(cmd, func(ctx context.Context, s *config.Settings, store *lease.Store) error {
				return a.createLeaseSetup(ctx, s, store, setup)
			})
		},
	}
	cmd.Flags().IntVar(&setup.Slots, "slots", 10, "let `N` hosts register at once")
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the manifest, and create nothing")
	cmd.Flags().StringVar(&setup.CredentialsFile, "credentials", "", "write the hosts' credentials to `FILE` (default lease.kubeconfig or lease.token)")
	return cmd
}

func (a *app) printLeaseSetup(cmd *cobra.Command, slots int) error {
	s, err := a.loadSettings(cmd, true)
	if err != nil {
		return err
	}
	setup := leaseSetup{Namespace: s.Lease.Namespace, Slots: slots, Config: hostConfig("tokenFile", "lease.token", s.Lease.Namespace)}
	if setup.Manifest, err = lease.Manifest(setup.Namespace, slots); err != nil {
		return err
	}
	if a.output == "json" {
		return show(a, setup, nil)
	}
	_, err = fmt.Printf(`# Apply this to Rancher's local cluster (2.6 or later), and fetch the hosts' token:
#   kubectl -n %[1]s get secret nodegate-token -o jsonpath='{.data.token}' | base64 -d > lease.token
# Copy it to each host, and add to /etc/nodegate/config.yaml:
#   lease:
#     tokenFile: /etc/nodegate/lease.token
#     namespace: %[1]s
# In any other cluster, put the token in a kubeconfig and set lease.kubeconfig instead.
%[2]s`, setup.Namespace, setup.Manifest)
	return err
}

func (a *app) createLeaseSetup(ctx context.Context, s *config.Settings, store *lease.Store, setup leaseSetup) error {
	key, name := "tokenFile", "lease.token"
	if s.Lease.Kubeconfig != "" {
		key, name = "kubeconfig", "lease.kubeconfig"
	}
	if setup.CredentialsFile == "" {
		setup.CredentialsFile = name
	}
	setup.Namespace, setup.Config = s.Lease.Namespace, hostConfig(key, name, s.Lease.Namespace)

	token, err := store.Init(ctx, setup.Slots)
	if err != nil {
		return err
	}
	credentials, err := store.Credentials(ctx, token)
	if err != nil {
		return err
	}
	// The file could be the administrator's own credentials.
	if old, err := limit.ReadFile(setup.CredentialsFile, 1<<20); !errors.Is(err, fs.ErrNotExist) && string(old) != string(credentials) {
		return fault.New(fault.Refused, "the slots exist, but %s holds something else and was not overwritten", setup.CredentialsFile).
			Fix("Run lease init again with another --credentials file.")
	}
	err = renameio.WriteFile(setup.CredentialsFile, credentials, 0o600, renameio.WithTempDir(filepath.Dir(setup.CredentialsFile)))
	if err != nil {
		return err
	}
	if a.output == "json" {
		return show(a, setup, nil)
	}
	_, err = fmt.Printf("# %d slots are ready. Copy %s to /etc/nodegate/%s on each host, and add to its config:\n%s",
		setup.Slots, setup.CredentialsFile, name, setup.Config)
	return err
}

type slotList struct {
	Slots []lease.Info `json:"slots"`
}

func (a *app) leaseStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "List the slots and their holders", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withStore(cmd, func(ctx context.Context, _ *config.Settings, store *lease.Store) error {
				slots, err := store.Status(ctx)
				if err != nil {
					return err
				}
				return show(a, slotList{slots}, func(t *table) { t.slots(slots) })
			})
		},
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

func (a *app) leaseReleaseCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "release {SLOT | NODE}...", Short: "Free slots, by their own name or their holder's",
		RunE: func(cmd *cobra.Command, names []string) error {
			if all == (len(names) > 0) {
				return fault.New(fault.Usage, "name the slots or nodes to release, or give --all")
			}
			return a.withStore(cmd, func(ctx context.Context, _ *config.Settings, store *lease.Store) error {
				freed, err := store.Free(ctx, names)
				if err != nil {
					return err
				}
				return show(a, slotList{freed}, func(t *table) {
					for _, s := range freed {
						t.row("Released " + s.Name + " from " + s.Holder)
					}
					if len(freed) == 0 {
						t.row("Nothing was held.")
					}
				})
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "free every registration slot")
	return cmd
}
