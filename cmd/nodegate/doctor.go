package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
)

func (a *app) doctorCommand() *cobra.Command {
	var bundle string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Explain why this node, or with an API token its cluster, is stuck",
		Args:  noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// doctor is for broken hosts, so a config that does not load is one more finding.
			s, unloaded := a.loadSettings(cmd, true)
			if unloaded != nil {
				s = config.Defaults(a.root)
			}
			d, err := agent.Doctor(cmd.Context(), agent.Options{Settings: s, Log: a.log, Patience: typedTimeout(cmd, s)})
			if err == nil && unloaded != nil {
				d.AddFailure("the settings cannot be loaded, so the host was looked at without them", unloaded)
			}
			if err == nil && bundle != "" {
				err = writeBundle(bundle, s, d)
			}
			if err != nil {
				return err
			}
			return conclude(a, d, nil, func(t *table) { t.diagnosis(d) })
		},
	}
	cmd.Flags().StringVar(&bundle, "bundle", "", "also write a redacted tar.gz for a bug report to `FILE`")
	return cmd
}

func (t *table) diagnosis(d *agent.Diagnosis) {
	for _, f := range d.Findings {
		t.row(f.ID + ": " + f.Cause)
		t.field("  Evidence", f.Evidence)
		t.field("  Next step", f.NextStep)
	}
	if d.Unmet() == nil {
		t.row("No known cause was found.")
	}
	for _, w := range d.Warnings {
		t.row("Warning: " + w.Evidence + ". " + w.NextStep)
	}
	for _, what := range d.NotChecked {
		t.row("Not checked: " + what)
	}
}

func writeBundle(path string, s *config.Settings, d *agent.Diagnosis) error {
	archive, err := d.Bundle(s, buildVersion())
	if err != nil {
		return err
	}
	return writeNew(path, archive)
}

// writeNew writes a file that only its owner can read. It fails rather than replace a file that exists.
func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fault.Usage.New("file-not-written", "%w", err).Fix("Give a file that does not exist yet, in a directory that does.")
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}
