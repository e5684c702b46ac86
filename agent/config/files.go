package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/textfile"
)

// loadNamedFiles reads the token files and image lists that the settings name, and checks that the archives exist.
func (s *Settings) loadNamedFiles(Sources) (err error) {
	for _, f := range []struct {
		key, path string
		into      *secret.Value
	}{
		{"tokenFile", s.tokenFile, &s.Token},
		{"apiTokenFile", s.apiTokenFile, &s.APIToken},
		{"lease.tokenFile", s.Lease.tokenFile, &s.Lease.Token},
	} {
		if f.path == "" {
			continue
		}
		if *f.into, err = readSecret(f.path); err != nil {
			return fmt.Errorf("%s: %w", f.key, err)
		}
	}
	for _, path := range s.imageLists {
		if err := s.loadImageList(path); err != nil {
			return fmt.Errorf("imageLists: %w", err)
		}
	}
	for _, path := range s.ImageArchives {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("imageArchives: %w", err)
		}
	}
	return nil
}

func readSecret(path string) (secret.Value, error) {
	text, err := textfile.Read(path)
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret.Value(text), err
}

// loadImageList reads a file such as rancher-images.txt: one image on a line, with comments.
func (s *Settings) loadImageList(path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" {
		return fmt.Errorf("%s is empty; its download may have failed", path)
	}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		image := strings.Trim(strings.TrimSpace(line), `"'`)
		if image == "" || slices.Contains(s.Images, image) {
			continue
		}
		if _, err := reference.ParseNormalizedNamed(image); err != nil {
			return fmt.Errorf("%s: line %d: %s is not an image: %w", path, i+1, secret.Quote(image), err)
		}
		s.Images = append(s.Images, image)
		if len(s.Images) > maxItems {
			return fmt.Errorf("%s %w", path, errTooMany)
		}
	}
	return nil
}
