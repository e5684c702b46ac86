package seal

import (
	"bytes"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file finds the logins to registries, proxies and webhooks in nodegate's own files.

var (
	// urlLogin matches the user and the password in a URL, or in a proxy's address that has no scheme. Its groups are what
	// comes before them, and the password.
	urlLogin = regexp.MustCompile(`(?i)(://|proxy["']?[ \t]*[=:][ \t]*["']?)[^\s/:@"'=]*:([^\s/"']+)@`)
	// dockerLogin matches a whole "docker login" statement, and loginCommand one of any tool that has a password in it.
	dockerLogin  = regexp.MustCompile(`(?:echo\s[^|\n]*\|\s*)?(?:sudo\s+)?docker\s+login\s[^\n;&]*(?:&&\s*|;\s*|\n|$)`)
	loginCommand = regexp.MustCompile(`(?:docker|podman|nerdctl)\s+login\s(?:[^\n]*\s)?(?:-p|--password)[\s=]+(\S+)|` +
		`echo\s+(?:-n\s+)?([^|\n]+?)\s*\|\s*(?:sudo\s+)?(?:docker|podman|nerdctl)\s+login\s`)
	// secretWebhook matches a webhook whose URL carries its credential.
	secretWebhook = regexp.MustCompile(`(?i)webhook["']?[ \t]*[=:][ \t]*["']?https?://[^\s/]+/\S*?(?:[a-z0-9]{16}|[a-f0-9-]{36})`)
	passwordKey   = regexp.MustCompile(`(?i)password["']?[ \t]*[:=][ \t]*(\S+)`)
	variable      = regexp.MustCompile(`\b([A-Z][A-Z0-9_]*)["']?[ \t]*[:=][ \t]*["']?([^\s"',/][^\s"',]{5,})`)
	// unfilled matches a field that something else fills in at boot.
	unfilled   = regexp.MustCompile(`^["']?(\$[A-Z_]+|\$[{(].*|\{\{.*|\{\w+\}|<.*>|)["',}]*$`)
	backupName = regexp.MustCompile(`[~#]$|\.(bak|old|orig|sw[a-p]|rpm\w+|dpkg-\w+|gz)$`)
)

const neededLogin = "It is part of a setting that clones may need. Take it out yourself, or pass --keep-logins."

// findLogins lists the files that hold a login to a registry, a proxy or a webhook.
func (f *finder) findLogins() []secretFile {
	found := f.gather()
	f.places.addLoginPlaces()
	// The first pass learns the passwords, by which the second knows their copies.
	for _, c := range f.places.queue {
		f.examine(c, f.judgeLogins)
	}
	// Password files come first. If seal is cut off, no password is then left that the config has stopped naming.
	isPasswordFile := func(c candidate) bool { return c.role == asPassword }
	f.places.queue = slices.Concat(
		slices.DeleteFunc(slices.Clone(f.places.queue), func(c candidate) bool { return !isPasswordFile(c) }),
		slices.DeleteFunc(f.places.queue, isPasswordFile))
	return append(found, f.examineAll(f.judgeLogins)...)
}

func (f *finder) judgeLogins(c candidate, raw []byte) (verdict, error) {
	switch c.role {
	case asConfig:
		return f.judgeConfigLogins(c, raw)
	case asCommand:
		text, err := hostfs.DecodeText(bytes.NewReader(raw))
		return f.editedLogins(text, f.passwords.withoutLogins(f.passwords.withoutDockerLogins(text))), err
	case asUnit, asEnvironment:
		return f.editedLogins(string(raw), f.passwords.withoutLogins(string(raw))), nil
	case asPassword:
		return verdict{holds: isSecret(raw, f.passwords.isPassword)}, nil
	case asRegistries, asDockerConfig, asContainerd:
		return f.judgeStore(c, string(raw)), nil
	case asClientKey:
		return verdict{holds: len(raw) > 0, obstacle: "It is the key of a registry's client certificate. Delete it yourself, or pass --keep-logins."}, nil
	case asNeeded, asBystander:
		return verdict{holds: inAnyForm(exampleLogin.ReplaceAll(raw, nil), f.passwords.hasLogin), obstacle: neededLogin}, nil
	case asStray:
		return f.passwords.judgeStrayLogins(c, raw), nil
	}
	return verdict{}, nil
}

// exampleLogin matches the commented examples that distributions ship in their proxy settings.
var exampleLogin = regexp.MustCompile(`(?im)^\s*(#|//).*:pass(word)?\]?@.*$`)

// judgeStrayLogins deletes only a backup, or a file that is nothing but a password. Any other may be a script or a note.
func (k *knownPasswords) judgeStrayLogins(c candidate, raw []byte) verdict {
	// A file that is not text is more than a password, and is still searched in every form.
	decoded, _ := hostfs.DecodeText(bytes.NewReader(raw))
	content, name := strings.TrimSpace(decoded), path.Base(c.real)
	v := verdict{holds: inAnyForm(raw, func(text string) bool { return k.hasLogin(text) || filled(passwordKey, text) })}
	switch {
	case slices.Contains(k.seen, content):
		v.holds = true
	case backupName.MatchString(name) && !isArchive(name):
	default:
		v.holds = v.holds || strings.Contains(name, "passw") && len(strings.Fields(content)) == 1
		v.obstacle = "No setting names it, and it may have other uses. Delete it yourself, or pass --keep-logins."
	}
	return v
}

// knownPasswords holds the passwords that have been seen, and finds and removes logins in a text.
type knownPasswords struct{ seen []string }

// isPassword judges a value that is given as a password, and remembers it.
func (k *knownPasswords) isPassword(value string) bool {
	if value = strings.TrimSpace(value); unfilled.MatchString(value) {
		return false
	}
	if !slices.Contains(k.seen, value) {
		k.seen = append(k.seen, value)
	}
	return true
}

// hasLogin reports whether a text has a login in a URL or a command, or a password that has been seen.
// A password that could be an ordinary word is not searched for.
func (k *knownPasswords) hasLogin(text string) bool {
	return filled(urlLogin, text) || filled(loginCommand, text) || secretWebhook.MatchString(text) ||
		slices.ContainsFunc(k.seen, func(password string) bool {
			isWord := len(password) < secret.Distinctive && !strings.ContainsFunc(password, func(r rune) bool { return !unicode.IsLower(r) })
			return len(password) >= shortestKnown && !isWord && strings.Contains(text, password)
		})
}

// filled reports whether a pattern matches with a real value in the last of its groups that has any.
func filled(pattern *regexp.Regexp, text string) bool {
	return slices.ContainsFunc(pattern.FindAllStringSubmatch(text, -1), func(groups []string) bool {
		groups = slices.DeleteFunc(groups, func(group string) bool { return group == "" })
		return !unfilled.MatchString(groups[len(groups)-1])
	})
}

// withoutLogins drops the comment lines that hold a login, and takes the user and the password out of each URL.
func (k *knownPasswords) withoutLogins(text string) string {
	lines := slices.DeleteFunc(strings.SplitAfter(text, "\n"), func(line string) bool {
		return strings.IndexAny(strings.TrimSpace(line), "#;") == 0 && (k.hasLogin(line) || filled(passwordKey, line))
	})
	return urlLogin.ReplaceAllStringFunc(strings.Join(lines, ""), func(login string) string {
		if m := urlLogin.FindStringSubmatch(login); k.isPassword(m[2]) {
			return m[1]
		}
		return login
	})
}

// withoutDockerLogins takes "docker login" out of a join command, unless the rest would then say something else.
func (k *knownPasswords) withoutDockerLogins(text string) string {
	before, err := joincmd.Parse(text)
	if err != nil || len(before.Logins) == 0 {
		return text
	}
	for _, login := range before.Logins {
		k.isPassword(string(login.Password))
	}
	before.Logins = nil
	rest := dockerLogin.ReplaceAllString(text, "")
	if after, err := joincmd.Parse(rest); err != nil || !reflect.DeepEqual(before, after) {
		return text
	}
	return rest
}

// editedLogins gives the verdict on one of nodegate's files, from which every login that can be taken out has been.
func (f *finder) editedLogins(before, after string) verdict {
	hasSecretVariable := slices.ContainsFunc(variable.FindAllStringSubmatch(after, -1), func(m []string) bool {
		name, value := m[1], m[2]
		isToken := name == "CATTLE_TOKEN" || strings.HasPrefix(name, "NODEGATE_") || slices.Contains(f.tokens.seen, strings.TrimRight(value, ";"))
		return !isToken && !unfilled.MatchString(value) && secret.InVariable(name, value) == secret.Value(value)
	})
	if hasSecretVariable || f.passwords.hasLogin(after) {
		return verdict{holds: true, obstacle: neededLogin}
	}
	return rewritten(before, after)
}

// judgeConfigLogins takes the logins out of a config. A user name goes with its password, since it would not load alone.
func (f *finder) judgeConfigLogins(c candidate, raw []byte) (verdict, error) {
	before, _, err := parseYAML(raw)
	if err != nil {
		return verdict{}, err
	}
	after, err := editYAML(&f.tokens, f.passwords.withoutLogins(before), func(settings *yaml.Node, drop func(*yaml.Node, ...string)) (changed bool) {
		for _, entry := range valuesOf(lookUp(settings, "registries")) {
			password, file := lookUp(entry, "password").Value, lookUp(entry, "passwordFile").Value
			if file == "" && (password == "" || f.passwords.isPassword(password)) || f.isRemovable(c, file) {
				drop(entry, "username", "password", "passwordFile")
			} else if f.passwords.isPassword(password) {
				drop(entry, "password")
			}
		}
		for key, section := range map[string]*yaml.Node{"report.webhookTokenFile": settings, "webhookTokenFile": lookUp(settings, "report")} {
			if f.isRemovable(c, lookUp(section, key).Value) {
				drop(section, key)
			}
		}
		command := lookUp(settings, "joinCommand")
		was := command.Value
		command.Value = f.passwords.withoutDockerLogins(was)
		return command.Value != was
	})
	return f.editedLogins(before, after), err
}

// isRemovable reports whether seal deletes the password file that a config names. If it does not, the key stays: either
// clones get the file at boot, or the next search has to find it again.
func (f *finder) isRemovable(from candidate, name string) bool {
	name = namedBy(from, name)
	resolved, err := f.places.root.Resolve(name)
	if name == "" || err != nil {
		return false
	}
	file := f.examine(candidate{name: name, real: resolved, role: asPassword}, f.judgeLogins)
	return file != nil && file.Obstacle == ""
}
