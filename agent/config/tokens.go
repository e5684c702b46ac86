package config

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// readTokenFiles reads the token files that the settings name.
func (l *loader) readTokenFiles() (err error) {
	s := l.settings
	for _, f := range []struct {
		key, path string
		into      *secret.Value
	}{
		{"tokenFile", s.TokenFile, &s.Token},
		{"apiTokenFile", s.APITokenFile, &s.APIToken},
		{"lease.tokenFile", s.Lease.TokenFile, &s.Lease.Token},
		{"report.webhookTokenFile", s.Report.WebhookTokenFile, &s.Report.WebhookToken},
	} {
		if f.path == "" {
			continue
		}
		*f.into, err = ReadToken(f.path)
		if err != nil {
			return fmt.Errorf("%s: %w", f.key, err)
		}
	}
	return nil
}

// ReadToken reads a file that holds one token. The token may be in quotes, as Terraform and jq print it.
func ReadToken(path string) (secret.Value, error) {
	text, err := hostfs.ReadText(path)
	if err != nil {
		return "", err
	}
	var token string
	for i, line := range strings.Split(text, "\n") {
		line, _ = unquote(strings.TrimSpace(line), anyQuotes)
		switch invisible := strings.IndexFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }); {
		case line == "", strings.HasPrefix(line, "# "):
		case token != "":
			return "", fmt.Errorf("%s: line %d is a second line of text; the file must hold the token alone, on one line", path, i+1)
		case invisible >= 0:
			return "", fmt.Errorf("%s: line %d has the invisible character %+q", path, i+1, []rune(line[invisible:])[0])
		default:
			token = line
		}
	}
	if token == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return secret.Value(token), nil
}

// readPassword takes a file's text as it is, but for the space around it, since a password may hold any character.
func readPassword(path string) (secret.Value, error) {
	text, err := hostfs.ReadText(path)
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret.Value(text), err
}

// credentialRemedy says how to give a secret that may be kept as a systemd credential.
func credentialRemedy(name string) string {
	return fmt.Sprintf("The systemd credential %q reaches only a unit that loads it. If you use that, load it in this unit too, "+
		"or in a shell set %s to its file.", name, credentials[name].Variable())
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
