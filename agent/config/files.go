package config

import (
	"fmt"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// loadTokenFiles reads the token files that the settings name.
func (s *Settings) loadTokenFiles(Sources) (err error) {
	for _, f := range []struct {
		key, path string
		into      *secret.Value
	}{
		{"tokenFile", s.tokenFile, &s.Token},
		{"apiTokenFile", s.apiTokenFile, &s.APIToken},
		{"lease.tokenFile", s.Lease.tokenFile, &s.Lease.Token},
		{"report.webhookTokenFile", s.Report.webhookTokenFile, &s.Report.WebhookToken},
	} {
		if f.path == "" {
			continue
		}
		*f.into, err = readSecret(f.path)
		if err != nil {
			return fmt.Errorf("%s: %w", f.key, err)
		}
	}
	return nil
}

func readSecret(path string) (secret.Value, error) {
	text, err := hostfs.ReadText(path)
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret.Value(text), err
}
