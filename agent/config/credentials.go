package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// credentials maps each systemd credential that nodegate reads to the key that it sets.
var credentials = map[string]string{
	"join-command": "joinCommandFile", "token": "tokenFile", "api-token": "apiTokenFile", "lease-token": "lease.tokenFile",
}

func (s *Settings) loadCredentials(src Sources) error {
	for _, pair := range src.Environ {
		dir, ok := strings.CutPrefix(pair, "CREDENTIALS_DIRECTORY=")
		if !ok {
			continue
		}
		for _, path := range (hostfs.Root{}).Match(filepath.Join(dir, "*")) {
			name := filepath.Base(path)
			key, known := credentials[name]
			if !known {
				meant := nearest(name, slices.Collect(maps.Keys(credentials)))
				s.noteStray(hostfs.Root{}, path, "the credential "+name+" is not read; the nearest known name is "+meant)
				continue
			}
			if err := s.newSource().setText(key, path); err != nil {
				return err
			}
		}
	}
	return nil
}

// credentialRemedy says how to give a secret that may be kept as a systemd credential.
func credentialRemedy(name string) string {
	return fmt.Sprintf("The systemd credential %q reaches only a unit that loads it. If you use that, load it in this unit too, "+
		"or in a shell set %s to its file.", name, variableFor(credentials[name]))
}

// lackCredential returns the error for a secret that the config leaves to a credential. A command that can do without the
// join command goes on instead, since one config serves every unit and the shell. It meets the error only if it needs the secret.
func (s *Settings) lackCredential(err error) error {
	if !s.rolesOptional || s.clusterTyped && s.APIToken == "" {
		return err
	}
	s.MissingCredential = err
	return nil
}
