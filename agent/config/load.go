package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

const (
	defaultFile = "/etc/nodegate/config.yaml"
	dropInDir   = "config.d"
	envPrefix   = "NODEGATE_"
)

// Load reads every source in order and validates the result. It needs no network and no privileges.
func Load(src Sources) (*Settings, error) {
	s := Defaults(src.Root)
	s.rolesOptional = src.CommandOptional
	s.clusterTyped = slices.ContainsFunc(src.Flags, func(f Flag) bool { return f.Key == "cluster" })
	err := s.read(src)
	if err == nil {
		err = s.validate()
	}
	if err != nil {
		return nil, s.usageError(err)
	}
	s.warnOfUnusedSettings()
	return s, nil
}

// LoadForReports is Load for a command that must work with any config, and needs from it only where reports go.
// From a config that is not valid, and from an image that is not running, it takes no more than the folder of the metrics.
func LoadForReports(src Sources) *Settings {
	src.CommandOptional, src.Stdin = true, strings.NewReader("")
	if s, err := Load(src); err == nil && src.Root.Live() {
		return s
	}
	partial, s := Defaults(src.Root), Defaults(src.Root)
	// What was read before an error still holds.
	_ = partial.read(src)
	s.Report.TextfileDir = partial.Report.TextfileDir
	return s
}

// read applies the sources in order, and then reads the files that they name.
func (s *Settings) read(src Sources) error {
	for _, step := range []func(Sources) error{s.loadFiles, s.loadCredentials, s.loadVariables, s.loadFlags} {
		if err := step(src); err != nil {
			return err
		}
	}
	s.warnOfStrays()
	for _, step := range []func(Sources) error{s.loadTokenFiles, s.loadImageFiles, s.loadCommand} {
		if err := step(src); err != nil {
			return err
		}
	}
	return nil
}

// usageError marks an error as bad usage, and masks the secrets in it. An error may quote a token that was pasted in the
// wrong place, such as the value of tokenFile. The warnings so far come with the remedy, since one may name the cause.
func (s *Settings) usageError(err error) error {
	reason := fault.Reason("config-invalid")
	if fault.Known(err) {
		reason = fault.ReasonOf(err)
	}
	remedy := fault.RemedyOf(err)
	for _, warning := range s.Warnings {
		remedy += "\nNote: " + warning + "."
	}
	remedy = secret.Redact(strings.TrimSpace(remedy), s.Secrets()...)
	return fault.Usage.New(reason, "%w", secret.RedactError(err, s.Secrets()...)).Fix(remedy)
}

func (s *Settings) warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, secret.Redact(fmt.Sprintf(format, args...)))
}

// source is one place that settings come from: a YAML document, the environment, or the flags.
// It tracks the keys that it has set, in order to reject two alternatives.
type source struct {
	settings *Settings
	keys     map[string]func(value) error
	seen     map[string]bool
}

func (s *Settings) newSource() source {
	return source{settings: s, keys: s.keys(), seen: map[string]bool{}}
}

func (src source) set(key string, v value) error {
	set, ok := src.keys[key]
	if !ok {
		return unknownKey(key, append(slices.Collect(maps.Keys(src.keys)), sections...))
	}
	src.seen[key], src.settings.given[key] = true, true
	v.named = src.settings.namedFiles
	for _, pair := range alternatives {
		if src.seen[pair[0]] && src.seen[pair[1]] {
			return fmt.Errorf("give only one of %s and %s", pair[0], pair[1])
		}
	}
	if err := set(v); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// setText sets a key from a flag, a variable or a credential. A path given this way starts from the working directory,
// and is not moved under --root.
func (src source) setText(key, text string) error {
	dir, err := os.Getwd()
	if err != nil {
		dir = "/"
	}
	return src.set(key, value{Node: &yaml.Node{Kind: yaml.ScalarNode, Value: text}, dir: dir})
}

// loadFiles reads the main config file, and then the drop-ins in config.d beside it in the order of their names.
func (s *Settings) loadFiles(src Sources) error {
	root, main := src.Root, defaultFile
	if src.File != "" {
		abs, err := filepath.Abs(src.File)
		if err != nil {
			return err
		}
		root, main = hostfs.Root{}, abs
	} else {
		s.noteMisnamedConfigs(root)
	}
	for _, path := range append([]string{main}, s.dropIns(root, filepath.Join(filepath.Dir(main), dropInDir))...) {
		full, err := root.Path(path)
		if err != nil {
			return err
		}
		text, err := hostfs.ReadText(full)
		if errors.Is(err, fs.ErrNotExist) && path == main && src.File == "" {
			if root.IsSymlink(main) {
				s.warn("%s is not read; it is a link to a file that does not exist", main)
			}
			continue
		}
		if err != nil {
			return err
		}
		if err := s.loadYAML(path, text, value{dir: filepath.Dir(path), root: root}); err != nil {
			return fmt.Errorf("%s: %w", full, err)
		}
	}
	return nil
}

func (s *Settings) loadYAML(path, text string, file value) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fault.Usage.New("config-syntax", "%w", err).Fix(syntaxRemedy(text))
		}
		s.warnOfSlips(path, doc.Content[0])
		src := s.newSource()
		set := func(key string, v value) error {
			if err := src.set(key, v); err != nil {
				return fmt.Errorf("line %d: %w", v.Line, err)
			}
			return nil
		}
		err := file.child(doc.Content[0]).entries(func(key string, v value) error {
			if slices.Contains(sections, key) {
				return v.entries(func(inner string, v value) error { return set(key+"."+inner, v) })
			}
			return set(key, v)
		})
		if err != nil {
			return err
		}
	}
}

var wordStart = regexp.MustCompile(`([a-z])\.?([A-Z])|([a-z])\.([a-z])`)

// variableFor returns a key's environment variable, such as NODEGATE_LEASE_TOKEN_FILE for lease.tokenFile.
func variableFor(key string) string {
	return envPrefix + strings.ToUpper(wordStart.ReplaceAllString(key, "${1}${3}_${2}${4}"))
}

func (s *Settings) loadVariables(src Sources) error {
	env := s.newSource()
	keyOf := map[string]string{}
	for key := range env.keys {
		keyOf[variableFor(key)] = key
	}
	for _, pair := range src.Environ {
		name, text, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(strings.ToUpper(name), envPrefix) || text == "" {
			continue
		}
		key, ok := keyOf[name]
		if !ok {
			// Only warn, since other software may use the same prefix.
			meant := nearest(name, slices.Collect(maps.Keys(keyOf)))
			s.warn("%s is not a setting; the nearest is %s", name, meant)
			continue
		}
		if err := env.setText(key, text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (s *Settings) loadFlags(src Sources) error {
	flags := s.newSource()
	for _, flag := range src.Flags {
		if err := flags.setText(flag.Key, flag.Value); err != nil {
			return fmt.Errorf("--%s: %w", flag.Name, err)
		}
	}
	return nil
}

func unknownKey(key string, known []string) error {
	return fmt.Errorf("unknown key %s; the nearest known key is %q", secret.Quote(key), nearest(key, known))
}

// nearest returns the known word that is most like a misspelt one.
func nearest(word string, known []string) string {
	slices.Sort(known)
	word = strings.ToLower(word[:min(len(word), 100)])
	distance := func(to string) int {
		to = strings.ToLower(to)
		d := levenshtein.ComputeDistance(word, to)
		if strings.Contains(to, word) {
			// Favour a key that contains the word: "command" means joinCommand, although it is many edits away.
			return d / 4
		}
		return d
	}
	return slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
}
