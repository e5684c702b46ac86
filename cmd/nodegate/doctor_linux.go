package main

import (
	"context"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/health"
)

// doctorHere looks at this host, and at its cluster if there is an API token.
func doctorHere(ctx context.Context, v *verb, bundle string) (*health.Diagnosis, error) {
	v.options.Settings = config.Defaults(v.app.root)
	unloaded := v.load()
	d, err := agent.Doctor(ctx, v.options)
	if err == nil && unloaded != nil {
		d.AddFailure("the settings cannot be loaded, so the host was looked at without them", unloaded)
	}
	if err == nil && bundle != "" {
		err = writeBundle(bundle, v.options.Settings, d)
	}
	if err != nil {
		return nil, err
	}
	return d, nil
}

func writeBundle(path string, s *config.Settings, d *health.Diagnosis) error {
	archive, err := d.Bundle(s, buildVersion())
	if err != nil {
		return err
	}
	return writeNew(path, archive)
}
