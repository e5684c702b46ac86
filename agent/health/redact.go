package health

import (
	"regexp"

	"github.com/nodegate/nodegate/internal/secret"
)

// loggedSecret matches RKE2's and K3s's own tokens, JSON web tokens, and whatever follows a word that names a secret.
// Before a colon, "pass" names one only as a key or as the end of one, since in a sentence it is the verb.
var loggedSecret = regexp.MustCompile(`K10[0-9a-f]{64}::\S+|eyJ[\w-]+\.[\w.-]+|` +
	`(?im:((?:token|passw(?:or)?d|secret|key|(?:^\s*|[^\s]|[,{:]\s+)pass)["']?\s*[=:]\s*|pass\s*=\s*|--[\w-]*(?:token|password|key)\s+|bearer\s+))\S+`)

// redactor returns a function that masks the given secrets, and whatever looks like one.
func redactor(secrets []secret.Value) func(string) string {
	return func(text string) string {
		return loggedSecret.ReplaceAllString(secret.Redact(text, secrets...), "${1}"+secret.Mask)
	}
}
