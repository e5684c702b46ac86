// Package secret keeps tokens and passwords out of everything that is printed.
package secret

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"regexp"
	"strings"
)

// Mask is printed in place of a secret.
const Mask = "[redacted]"

// Value is a string that prints as Mask. Convert it to a plain string in order to send it.
type Value string

// String returns Mask.
func (Value) String() string { return Mask }

// GoString returns Mask, for the %#v verb.
func (Value) GoString() string { return Mask }

// MarshalText returns Mask, for JSON and YAML.
func (Value) MarshalText() ([]byte, error) { return []byte(Mask), nil }

// Digest returns the value's SHA-256 in hex.
func (v Value) Digest() string {
	sum := sha256.Sum256([]byte(v))
	return hex.EncodeToString(sum[:])
}

var (
	secretName = regexp.MustCompile(`(?i)passw|token|secret|credential|(key|pass|pw|pwd|auth)($|_)`)
	userinfo   = regexp.MustCompile(`^(?:[a-zA-Z0-9]+://)?[^/:@\s]*:(.+)@[^@]+$`)
)

// InVariable returns the secret in an environment variable: the whole value if the name suggests a secret,
// or the password if the value is a URL with one. Otherwise it returns "".
func InVariable(name, value string) Value {
	if secretName.MatchString(name) {
		return Value(value)
	}
	if m := userinfo.FindStringSubmatch(value); m != nil {
		return Value(m[1])
	}
	return ""
}

// InHeader returns the credentials that a request carries.
func InHeader(header http.Header) (found []Value) {
	for name, values := range header {
		if !strings.HasSuffix(name, "Authorization") && !secretName.MatchString(name) {
			continue
		}
		for _, value := range values {
			// A scheme such as "Bearer" may come first.
			found = append(found, Value(value[strings.LastIndexByte(value, ' ')+1:]))
		}
	}
	return found
}

// RedactVariable returns an environment variable's value with its secret masked.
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

// RedactError returns an error that wraps err, and whose text has been through Redact.
func RedactError(err error, known ...Value) error {
	return redactedError{text: Redact(err.Error(), known...), cause: err}
}

type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
