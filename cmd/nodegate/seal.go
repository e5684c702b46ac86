package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
)

func (a *app) sealCommand() *cobra.Command {
	var how agent.SealOptions
	cmd := &cobra.Command{
		Use:   "seal",
		Short: "Make this host safe to clone, as the last step of a template's build",
		Long: "Make this host safe to clone, as the last step of a template's build.\n" +
			"It deletes tokens, logins, cluster identities, quarantines and the machine id for good, and keeps images and other settings.",
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The config is not loaded: a template's is incomplete on purpose.
			s := config.Defaults(a.root)
			if a.force {
				s.Cleanup = config.CleanupForce
			}
			how.ConfigFile = a.configFile
			how.Reports = config.LoadForReports(config.Sources{Root: a.root, File: a.configFile, Environ: os.Environ()})
			result, err := agent.Seal(cmd.Context(), agent.Options{Settings: s, Log: a.log, Force: a.force, Version: buildVersion()}, how)
			return conclude(a, result, err, func(t *table) {
				for _, what := range result.Removed {
					t.row("removed", what)
				}
				for _, what := range result.Left {
					t.row("left", what)
				}
				for _, key := range result.AuthorizedKeys {
					t.row("trusts", "the SSH key "+strings.TrimSpace(key.Fingerprint+" "+key.Comment)+" in "+key.File)
				}
				if len(result.Left) == 0 {
					t.row("The host is safe to clone.")
				}
			})
		},
	}
	cmd.Flags().BoolVar(&how.Verify, "verify", false, "change nothing, and exit 3 if anything is left")
	cmd.Flags().BoolVar(&how.KeepTokens, "keep-tokens", false, "leave the config's tokens, so that every clone can join by itself")
	cmd.Flags().BoolVar(&how.KeepLogins, "keep-logins", false, "leave the logins to registries, proxies and webhooks, so that every clone has them")
	return cmd
}
