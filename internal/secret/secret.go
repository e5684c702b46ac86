// Package secret keeps tokens and passwords out of everything that is printed.
package secret

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Mask stands in for a secret.
const Mask = "[redacted]"

// Value is a string that prints as Mask. Convert it to send it.
type Value string

func (Value) String() string { return Mask }

// GoString covers the %#v verb.
func (Value) GoString() string { return Mask }

// MarshalText covers JSON and YAML.
func (Value) MarshalText() ([]byte, error) { return []byte(Mask), nil }

// Digest is the value's SHA-256 in hex.
func (v Value) Digest() string {
	sum := sha256.Sum256([]byte(v))
	return hex.EncodeToString(sum[:])
}

var (
	urlPassword = regexp.MustCompile(`(://[^/:@\s]*:)[^\s/]*@`)
	// Rancher's tokens are 54 characters. Its agent logs all of one, or the first half.
	rancherToken = regexp.MustCompile(`(^|[^a-z0-9])[a-z0-9]{54}($|[^a-z0-9])`)
	loggedToken  = regexp.MustCompile(`(with token (?:starting with )?)[^\s"]+`)
	secretName   = regexp.MustCompile(`(?i)passw|token|secret|credential|(key|pass|pw|pwd|auth)($|_)`)
	userinfo     = regexp.MustCompile(`^(?:[a-zA-Z0-9]+://)?[^/:@\s]*:(.+)@[^@]+$`)
)

// A shorter secret would match ordinary words, and masking those would give it away.
const shortest = 6

// Redact masks the known secrets and whatever looks like one. It also drops control
// characters, so that a server's text cannot drive the terminal.
func Redact(text string, known ...Value) string {
	known = slices.Clone(known)
	slices.SortFunc(known, func(a, b Value) int { return len(b) - len(a) })
	for _, v := range known {
		if len(v) >= shortest {
			text = strings.ReplaceAll(text, string(v), Mask)
		}
	}
	text = urlPassword.ReplaceAllString(text, "${1}"+Mask+"@")
	text = rancherToken.ReplaceAllString(text, "${1}"+Mask+"${2}")
	text = loggedToken.ReplaceAllString(text, "${1}"+Mask)
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Bidi_Control, r) {
			return -1
		}
		return r
	}, text)
}

// InVariable returns the secret part of an environment variable, or nothing.
func InVariable(name, value string) Value {
	if secretName.MatchString(name) {
		return Value(value)
	}
	if m := userinfo.FindStringSubmatch(value); m != nil {
		return Value(m[1])
	}
	return ""
}

// RedactVariable returns an environment variable's value, fit to print.
func RedactVariable(name, value string) string {
	switch part := string(InVariable(name, value)); part {
	case "":
		return value
	case value:
		return Mask
	default:
		return strings.Replace(value, ":"+part+"@", ":"+Mask+"@", 1)
	}
}

var longRun = regexp.MustCompile(`[A-Za-z0-9]{20,}`)

// Quote shows a word of unparsed input in an error. It could be a misplaced token,
// so long runs of letters and digits are masked.
func Quote(word string) string {
	word = longRun.ReplaceAllString(Redact(word), Mask)
	if runes := []rune(word); len(runes) > 80 {
		word = string(runes[:80]) + "..."
	}
	return `"` + word + `"`
}
