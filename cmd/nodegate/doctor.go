package main

import (
	"context"
	"errors"
	"os"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/internal/fault"
)

func doctorVerb(v *verb) {
	v.Use, v.Short = "doctor", "Explain why this node is stuck, or from anywhere its cluster"
	v.takesCheckFlags(timeoutFlag.meaning("ask again for up to `DURATION` while the host or Rancher gives no answer (default 5s)"))
	bundle := v.Flags().String("bundle", "", "also write a redacted tar.gz for a bug report to `FILE`")
	// doctor is for broken hosts, so a config that does not load is one more finding.
	v.ownSettings = true
	runs(v, func(ctx context.Context, _ agent.Options) (*health.Diagnosis, error) {
		v.options.Settings = config.Defaults(v.app.root)
		unloaded := v.load()
		d, err := agent.Doctor(ctx, v.options)
		if err == nil && unloaded != nil {
			d.AddFailure("the settings cannot be loaded, so the host was looked at without them", unloaded)
		}
		if err == nil && *bundle != "" {
			err = writeBundle(*bundle, v.options.Settings, d)
		}
		if err != nil {
			return nil, err
		}
		return d, nil
	}, (*table).diagnosis)
}

func (t *table) diagnosis(d *health.Diagnosis) {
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

func writeBundle(path string, s *config.Settings, d *health.Diagnosis) error {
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
