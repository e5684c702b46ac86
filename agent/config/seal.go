package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/textfile"
)

// TokenFile is a file of the config that holds a token.
type TokenFile struct {
	Path string
	// Without is the file without its tokens. It is empty if nothing else is in it.
	Without []byte
	// Outside means that the config only names the file, which may have other uses.
	Outside bool
}

var tokenText = regexp.MustCompile(`(--token|CATTLE_TOKEN)[= ]+['"]?\w|\btoken-\w+:\w|\b[a-z0-9]{54}\b|\beyJ[\w-]+\.eyJ`)

var loadCredential = regexp.MustCompile(`(?m)^\s*LoadCredential(?:Encrypted)?\s*=[^:\n]*:(/\S+)`)

// FindTokens lists the files in and named by the default config, or by the unit, that hold a token. It works on a config that does not load.
func FindTokens(root hostfs.Root) (found []TokenFile, err error) {
	dir := filepath.Dir(defaultFile)
	var named []string
	for _, path := range slices.Concat(root.Match(dir+"/*"), root.Match(dir+"/config.d/*")) {
		raw, err := root.ReadFile(path)
		if err != nil {
			continue
		}
		// A file that is not text is no setting.
		text, _ := textfile.Decode(bytes.NewReader(raw))
		if path != defaultFile && (filepath.Dir(path) == dir || filepath.Ext(path) != ".yaml") {
			if tokenText.MatchString(text) {
				found = append(found, TokenFile{Path: path})
			}
			continue
		}
		s := stripper{dir: filepath.Dir(path)}
		without, err := s.strip(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if named = append(named, s.named...); s.changed {
			found = append(found, TokenFile{Path: path, Without: without})
		}
	}
	for _, dropIn := range root.Match("/etc/systemd/system/nodegate.service.d/*.conf") {
		for _, m := range loadCredential.FindAllStringSubmatch(root.Text(dropIn), -1) {
			named = append(named, m[1])
		}
	}
	for _, path := range named {
		if root.Exists(path) && !slices.ContainsFunc(found, func(f TokenFile) bool { return f.Path == path }) {
			found = append(found, TokenFile{Path: path, Outside: !strings.HasPrefix(path, dir+"/")})
		}
	}
	return found, nil
}

// stripper takes the tokens out of one config file, and notes the files that it names for them.
type stripper struct {
	dir     string
	changed bool
	named   []string
}

func (s *stripper) strip(text string) ([]byte, error) {
	var documents [][]byte
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if s.visit(doc.Content[0]); len(doc.Content[0].Content) == 0 {
			continue
		}
		out, err := yaml.Marshal(&doc)
		if err != nil {
			return nil, err
		}
		documents = append(documents, out)
	}
	// An old command is often left in a comment.
	s.changed = s.changed || tokenText.MatchString(text)
	lines := strings.SplitAfter(string(bytes.Join(documents, []byte("---\n"))), "\n")
	return []byte(strings.Join(slices.DeleteFunc(lines, tokenText.MatchString), "")), nil
}

func (s *stripper) visit(settings *yaml.Node) {
	if settings.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(settings.Content, 2) {
		switch value := pair[1]; pair[0].Value {
		case "joinCommand", "token", "apiToken":
			// A command with a placeholder is safe, and gets its token at boot.
			if pair[0].Value != "joinCommand" || !strings.Contains(value.Value, "{token}") {
				s.changed = true
				continue
			}
		case "joinCommandFile", "tokenFile", "apiTokenFile", "kubeconfig":
			if path := value.Value; filepath.IsAbs(path) {
				s.named = append(s.named, filepath.Clean(path))
			} else if path != "" {
				s.named = append(s.named, filepath.Join(s.dir, path))
			}
		case "lease":
			s.visit(value)
		}
		kept = append(kept, pair...)
	}
	settings.Content = kept
}
