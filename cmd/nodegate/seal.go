//go:build linux

package main

import (
	"context"
	"os"
	"strings"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
)

func sealVerb(v *verb) {
	v.Use, v.Short = "seal", "Make this host safe to clone, as the last step of a template's build"
	v.Long = "It deletes tokens, logins, cluster identities, quarantines and the machine id for good, and keeps images and other settings."
	v.takesForce("delete etcd data for good; with --root, also seal the copy of a member")
	var how agent.SealOptions
	v.Flags().StringVar(&how.ConfigFile, "config", "", "also take the tokens and logins out of the config `FILE`")
	v.Flags().BoolVar(&how.Verify, "verify", false, "change nothing, and exit 3 if anything is left")
	v.Flags().BoolVar(&how.KeepTokens, "keep-tokens", false, "leave the config's tokens, so that every clone can join by itself")
	v.Flags().BoolVar(&how.KeepLogins, "keep-logins", false, "leave the logins to registries, proxies and webhooks, so that every clone has them")
	// The config is not loaded: a template's is incomplete on purpose.
	v.ownSettings = true
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Sealed, error) {
		o.Settings = config.Defaults(v.app.root)
		if o.Force {
			o.Settings.Cleanup = config.CleanupForce
		}
		how.Reports = config.LoadForReports(config.Sources{Root: v.app.root, File: how.ConfigFile, Environ: os.Environ()})
		return agent.Seal(ctx, o, how)
	}, func(t *table, result *agent.Sealed) {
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
}
