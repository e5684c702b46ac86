package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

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
	s, err := read(src)
	if err == nil {
		err = validate(s)
	}
	if err != nil {
		return nil, s.usageError(err)
	}
	if otherToken.MatchString(string(s.Token)) {
		s.warn("the join token has the form of an API or lease token; give such a token as apiToken, or indented under lease")
	}
	return s, nil
}

// LoadForReports is Load for a command that must work with any config, and needs from it only where reports go.
// From a config that is not valid, and from an image that is not running, it takes no more than the folder of the metrics.
func LoadForReports(src Sources) *Settings {
	src.CommandOptional, src.Stdin = true, strings.NewReader("")
	if s, err := Load(src); err == nil && src.Root.Live() {
		return s
	}
	// What was read before an error still holds.
	partial, _ := read(src)
	s := Defaults(src.Root)
	s.Report.TextfileDir = partial.Report.TextfileDir
	return s
}

// loader applies one source after another to the settings.
type loader struct {
	src      Sources
	settings *Settings
	keys     map[string]Key
	// given holds the keys that the present source has set, and named each path that any setting has named.
	given, named map[string]bool
	// unread holds the warning for each file that lies among the settings and is not read as such, by the path that opens it.
	unread map[string]string
}

// read applies the sources in order, and then reads the files that they name. It returns the settings even with an error.
func read(src Sources) (*Settings, error) {
	s := Defaults(src.Root)
	s.rolesOptional = src.CommandOptional
	s.clusterTyped = slices.ContainsFunc(src.Flags, func(f Flag) bool { return f.Key == "cluster" })
	l := loader{src: src, settings: s, keys: keysOf(reflect.ValueOf(s).Elem(), ""), named: map[string]bool{}, unread: map[string]string{}}
	for _, step := range []func() error{l.readFiles, l.readCredentials, l.readVariables, l.readFlags} {
		l.given = map[string]bool{}
		if err := step(); err != nil {
			return s, err
		}
	}
	l.warnOfUnread()
	s.NameTemplate = nameTemplateOf(s.NameTemplate)
	for _, step := range []func() error{l.readTokenFiles, l.readImageFiles, l.readCommand} {
		if err := step(); err != nil {
			return s, err
		}
	}
	return s, nil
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

// set applies one key. A pair such as token and tokenFile sets one thing in two ways: a source may give only one of them,
// and a later source wins in either form.
func (l *loader) set(name string, v value) (err error) {
	key, known := l.keys[name]
	if !known {
		return unknownKey(name, l.keys)
	}
	l.given[name], v.named = true, l.named
	plain := strings.TrimSuffix(name, "File")
	if l.given[plain] && l.given[plain+"File"] {
		return fmt.Errorf("give only one of %s and %[1]sFile", plain)
	}
	for _, form := range []string{plain, plain + "File"} {
		if other, ok := l.keys[form]; ok && form != name {
			other.field.SetZero()
		}
	}
	l.settings.jitterGiven = l.settings.jitterGiven || name == "jitter"
	if name == "registries" {
		err = v.entries(l.setRegistry)
	} else {
		err = v.assign(key)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// setRegistry merges one entry of "registries" into what earlier files have said of that registry.
func (l *loader) setRegistry(host string, v value) error {
	if host == "mirrors" || host == "configs" {
		return errors.New("this is the format of RKE2's and K3s's registries.yaml, which nodegate reads from its usual place; " +
			"here, each key is a registry's host")
	}
	r := l.settings.Registries[host]
	earlier, keys := r.Password, keysOf(reflect.ValueOf(&r).Elem(), "")
	r.PasswordFile = ""
	err := v.entries(func(name string, v value) error {
		if key, known := keys[name]; known {
			return v.assign(key)
		}
		return fmt.Errorf("line %d: %w", v.Line, unknownKey(name, keys))
	})
	if err == nil && r.PasswordFile != "" {
		if r.Password != earlier {
			l.settings.warn("registries: %s: password is not used, since passwordFile is set too", host)
		}
		r.Password, err = readPassword(r.PasswordFile)
	}
	if err == nil && (r.Username == "") != (r.Password == "") {
		err = errors.New("needs a username, and a password or passwordFile")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", host, err)
	}
	l.settings.Registries[host] = r
	return nil
}

// setText sets a key from a flag, a variable or a credential. A path given this way starts from the working directory,
// and is not moved under --root.
func (l *loader) setText(key, text string) error {
	dir, err := os.Getwd()
	if err != nil {
		dir = "/"
	}
	return l.set(key, value{Node: &yaml.Node{Kind: yaml.ScalarNode, Value: text}, dir: dir})
}

// readFiles reads the main config file, and then the drop-ins in config.d beside it in the order of their names.
func (l *loader) readFiles() error {
	root, main := l.src.Root, defaultFile
	if l.src.File != "" {
		abs, err := filepath.Abs(l.src.File)
		if err != nil {
			return err
		}
		root, main = hostfs.Root{}, abs
	} else {
		l.noteMisnamedConfigs(root)
	}
	for _, path := range append([]string{main}, l.dropIns(root, filepath.Join(filepath.Dir(main), dropInDir))...) {
		full, err := root.Path(path)
		if err != nil {
			return err
		}
		text, err := hostfs.ReadText(full)
		if errors.Is(err, fs.ErrNotExist) && path == main && l.src.File == "" {
			if root.IsSymlink(main) {
				l.settings.warn("%s is not read; it is a link to a file that does not exist", main)
			}
			continue
		}
		if err != nil {
			return err
		}
		if strings.TrimSpace(text) == "" && !root.IsSymlink(path) && path != os.DevNull {
			l.settings.warn("%s is empty; if it should hold settings, what wrote it has failed", path)
		}
		if err := l.readYAML(path, text, value{dir: filepath.Dir(path), root: root}); err != nil {
			return fmt.Errorf("%s: %w", full, err)
		}
	}
	return nil
}

func (l *loader) readYAML(path, text string, file value) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fault.Usage.New("config-syntax", "%w", err).
				Fix(cmp.Or(hostfs.YAMLSlip(text), `Write a long command as a block: "joinCommand: |", then the command on indented lines.`))
		}
		l.given = map[string]bool{}
		if err := l.readMap(path, "", file.child(doc.Content[0])); err != nil {
			return err
		}
	}
}

// readMap applies a document, or the section of one that prefix names: "lease: {token: x}" sets lease.token.
func (l *loader) readMap(path, prefix string, v value) error {
	return v.entries(func(name string, v value) error {
		if name = prefix + name; l.keys[name].isSection() {
			return l.readMap(path, name+".", v)
		}
		l.warnOfMisreads(path, name, v.Node)
		if err := l.set(name, v); err != nil {
			return fmt.Errorf("line %d: %w", v.Line, err)
		}
		return nil
	})
}

func (l *loader) readCredentials() error {
	for _, pair := range l.src.Environ {
		dir, ok := strings.CutPrefix(pair, "CREDENTIALS_DIRECTORY=")
		if !ok {
			continue
		}
		for _, path := range (hostfs.Root{}).Match(filepath.Join(dir, "*")) {
			name := filepath.Base(path)
			if key, known := credentials[name]; !known {
				l.unread[path] = "the credential " + name + " is not read; the nearest known name is " + nearest(name, credentials)
			} else if err := l.setText(key.Name, path); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) readVariables() error {
	for _, pair := range l.src.Environ {
		name, text, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(strings.ToUpper(name), envPrefix) || text == "" {
			continue
		}
		if key, known := variables[name]; !known {
			// Only warn, since other software may use the same prefix.
			l.settings.warn("%s is not a setting; the nearest is %s", name, nearest(name, variables))
		} else if err := l.setText(key.Name, text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (l *loader) readFlags() error {
	for _, flag := range l.src.Flags {
		if err := l.setText(flag.Key, flag.Value); err != nil {
			return fmt.Errorf("--%s: %w", flag.Name, err)
		}
	}
	return nil
}
