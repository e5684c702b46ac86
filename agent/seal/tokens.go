package seal

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// Each pattern's first group is the token.
var (
	// rancherPatterns match a registration token, an API token, and a variable that can only hold one of them.
	rancherPatterns = []*regexp.Regexp{
		regexp.MustCompile(`(?:^|[^a-zA-Z0-9]|\\[nt])([a-z0-9]{54})(?:$|[^a-zA-Z0-9])`),
		regexp.MustCompile(`\b(token-\w+:\w+)`),
		regexp.MustCompile(`\b(?:CATTLE|NODEGATE(?:_API|_LEASE)?)_TOKEN["']?[=:] ?["']?(\w[\w:.-]*)`),
	}
	// strayPatterns also match a service account's token, a token of any form in a join command,
	// and the keys that hold one in a config or a kubeconfig.
	strayPatterns = append(slices.Clone(rancherPatterns),
		regexp.MustCompile(`\b(eyJ[\w-]+\.eyJ[\w-]*)`),
		regexp.MustCompile(`(?s)(?:--server|system-agent-install|rancher-agent).*?\s["']?(?:--token|-t)`+flagValue),
		regexp.MustCompile(`(?m)(?:^|[\x00{,#])[ \t]*"?(?:token|apiToken|client-key-data)"?: *["']?(\w[\w:./+=-]*)["']? *(?:$|[\x00\r,}#])`),
	)
	// settingPatterns are for one setting or one line of a comment, which may hold a flag without the rest of its command.
	settingPatterns = append(slices.Clone(strayPatterns), regexp.MustCompile(`--token`+flagValue))

	base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{40,}(?:\r?\n[ \t]*[A-Za-z0-9+/]+)*`)
)

const (
	flagValue = `["']?[=,\s][\s\\"']*(\w[\w:.-]*)`
	// A shorter token is not searched for elsewhere, since it could be an ordinary word.
	shortestKnown = 8
	maxUnzipped   = 16 << 20
)

// knownTokens holds the tokens that have been seen, and tells whether a text has one of them or any other.
type knownTokens struct{ seen []string }

// inText reports whether text holds a token that has been seen, or one that matches a pattern.
func (k *knownTokens) inText(text string, patterns []*regexp.Regexp) bool {
	if slices.ContainsFunc(k.seen, func(token string) bool { return strings.Contains(text, token) }) {
		return true
	}
	for _, pattern := range patterns {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			if token := match[1]; len(token) == 54 || !joincmd.IsPlaceholder(token) {
				return true
			}
		}
	}
	return false
}

// inBytes is inText for a file of any encoding.
func (k *knownTokens) inBytes(raw []byte, patterns []*regexp.Regexp) bool {
	return inAnyForm(raw, func(text string) bool { return k.inText(text, patterns) })
}

// inAnyForm reports whether holds is true of a file's text, in any encoding, or inside gzip or base64.
func inAnyForm(raw []byte, holds func(text string) bool) bool {
	if unzipped, err := gzip.NewReader(bytes.NewReader(raw)); err == nil {
		// A damaged file still gives what comes before the damage.
		raw, _ = io.ReadAll(io.LimitReader(unzipped, maxUnzipped))
	}
	// A swap file ends its lines with NUL bytes, so the bytes are searched both with and without them.
	text := withoutNULs(raw)
	if holds(text) || len(text) != len(raw) && holds(string(raw)) {
		return true
	}
	return slices.ContainsFunc(base64Run.FindAllString(text, -1), func(run string) bool {
		decoded, _ := base64.RawStdEncoding.DecodeString(strings.Join(strings.Fields(run), ""))
		return holds(string(decoded))
	})
}

// withoutNULs turns the ASCII in UTF-16 or UTF-32, of either byte order, into plain ASCII. Tokens are ASCII.
func withoutNULs(raw []byte) string { return strings.ReplaceAll(string(raw), "\x00", "") }

// isToken judges a value that is given as a token, and remembers it. A blank or a template's field is none.
func (k *knownTokens) isToken(value string) bool {
	value = strings.TrimSpace(value)
	if value == "" || strings.ContainsAny(value[:1], "{<$") {
		return k.inText(value, settingPatterns)
	}
	if len(value) >= shortestKnown && !joincmd.IsPlaceholder(value) && !slices.Contains(k.seen, value) {
		k.seen = append(k.seen, value)
	}
	return true
}

// commandHasToken judges a join command. One with a placeholder is safe, and gets its token at boot.
// The command's registry passwords are returned, since they may look like tokens.
func (k *knownTokens) commandHasToken(text string) (has bool, passwords []string) {
	command, err := joincmd.Parse(text)
	if err != nil {
		// Something else may fill the command in at boot.
		isTemplate := strings.ContainsAny(text, "{<$") || strings.TrimSpace(text) == ""
		return !isTemplate || k.inText(text, settingPatterns), nil
	}
	for _, login := range command.Logins {
		passwords = append(passwords, string(login.Password))
	}
	token := string(command.Token)
	return !joincmd.IsPlaceholder(token) && k.isToken(token) || k.inText(token, rancherPatterns), passwords
}

func (k *knownTokens) judgeCommandFile(raw []byte) verdict {
	text, err := hostfs.DecodeText(bytes.NewReader(raw))
	if err != nil {
		return verdict{holds: k.inBytes(raw, settingPatterns)}
	}
	has, passwords := k.commandHasToken(text)
	if has {
		return verdict{holds: true}
	}
	// The command itself must stay, but an older one may be left beside it in a comment.
	lines := slices.DeleteFunc(strings.SplitAfter(text, "\n"), k.isCommentWithToken)
	return k.edited(text, strings.Join(lines, ""), passwords)
}

func (k *knownTokens) isCommentWithToken(line string) bool {
	return strings.IndexAny(strings.TrimSpace(line), "#;") == 0 && k.inText(line, settingPatterns)
}

// emptied stands in for a file that has nothing left in it, but that something may still expect to find.
const emptied = "# nodegate seal took the tokens out of this file.\n"

// edited gives the verdict on a file from which every token that can be taken out has been.
func (k *knownTokens) edited(before, after string, passwords []string) verdict {
	rest := after
	for _, password := range passwords {
		if len(password) >= shortestKnown {
			rest = strings.ReplaceAll(rest, password, "")
		}
	}
	if k.inBytes([]byte(rest), settingPatterns) {
		return verdict{holds: true, obstacle: "The token is part of a setting that clones may need. Take it out yourself."}
	}
	return rewritten(before, after)
}

// rewritten gives the verdict on a file that holds no secret once it is changed from before to after.
func rewritten(before, after string) verdict {
	v := verdict{holds: after != before, without: []byte(after)}
	if strings.TrimSpace(after) == "" {
		v.without = []byte(emptied)
	}
	return v
}

// judgeKubeconfig lets a kubeconfig stay if it holds no credentials itself, as when a plugin or another file gives them.
func (f *finder) judgeKubeconfig(c candidate, raw []byte) verdict {
	kubeconfig, err := clientcmd.Load(raw)
	if err != nil {
		return verdict{holds: true}
	}
	holds := f.tokens.inBytes(raw, strayPatterns)
	for _, user := range kubeconfig.AuthInfos {
		holds = f.tokens.isToken(user.Token) || holds || len(user.ClientKeyData) > 0 || user.Password != "" || user.AuthProvider != nil
		f.places.addNamed(c, user.TokenFile, asToken)
		f.places.addNamed(c, user.ClientKey, asToken)
	}
	return verdict{holds: holds}
}
