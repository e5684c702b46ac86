package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

func (a *app) moveCommand() *cobra.Command {
	o := agent.Options{Log: a.log, Version: buildVersion()}
	var yes bool
	var tokenFile string
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Move this node from its RKE1 cluster to the RKE2 or K3s cluster in the config",
		Long: "Move this node from its RKE1 cluster to the RKE2 or K3s cluster in the config.\n" +
			"It proves that the new join can work, leaves the old cluster, cleans the host, and joins. Run it again to resume.",
		Example: "  nodegate move --command-file rke2-join.txt --roles worker --from-api-token-file api.token",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, false); err != nil {
				return err
			}
			oldToken, err := a.readToken(tokenFile)
			if err != nil {
				return err
			}
			o.ForceLeave = a.force
			var ask func(*agent.Departure) error
			if !yes {
				ask = func(d *agent.Departure) error { return confirmDeparture(cmd.Context(), d) }
			}
			move, err := agent.MoveFromRKE1(cmd.Context(), o, oldToken, ask)
			return conclude(a, move, err, func(t *table) { t.move(move) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&tokenFile, "from-api-token-file", "", "read an API token for the old cluster's server from `FILE` (default: the config's, if the server is the same)")
	flags.BoolVar(&o.DryRun, "dry-run", false, "say whether the node can move, and change nothing")
	addRemovalFlags(flags, &o, &yes)
	return cmd
}

// readToken reads a token that is not one of the settings, and has the log mask it. An empty path gives an empty token.
func (a *app) readToken(path string) (secret.Value, error) {
	if path == "" {
		return "", nil
	}
	text, err := hostfs.ReadText(path)
	if err != nil {
		return "", fault.Usage.New("bad-usage", "--from-api-token-file: %w", err)
	}
	token := secret.Value(strings.TrimSpace(text))
	a.format.secrets = append(a.format.secrets, token)
	return token, nil
}

func (t *table) move(m *agent.Move) {
	if m.Left != nil {
		t.departure(m.Left)
	}
	if m.Joined != nil {
		t.joinResult(m.Joined)
	} else {
		t.row("The checks for the new cluster pass. The host would then join it.")
	}
	if m.Docker != "" {
		t.row(m.Docker)
	}
}
