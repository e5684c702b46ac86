// Package joincmd reads a Rancher join command as people paste it. It never runs anything.
package joincmd

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

const maxLength = 64 << 10

// Command is what a join command says. Its values are not validated, since settings may replace them.
// $(hostname) and its variants appear in them as the template fields {hostname}, {short} and {fqdn}.
type Command struct {
	Method          string
	Server          string
	Token           secret.Value
	CAChecksum      string
	Roles           []string
	NodeName        string
	Address         string
	InternalAddress string
	Labels          []string
	Taints          []string
	Env             map[string]string

	Image         string
	DockerOptions []docker.RunOption
	Logins        []Login
}

// Login is a "docker login" that came with the command.
type Login struct {
	Registry, Username string
	Password           secret.Value
}

var placeholderToken = regexp.MustCompile(
	`(?i)[{}<>$%*\[]|^(__\w+__|x+|\.+|redacted|changeme|null|none|(your|my|some|rancher|registration)?[_-]?token([_-]?here)?)$`)

// IsPlaceholder reports whether a token is a stand-in for a real one, such as {token} or "changeme".
func IsPlaceholder(token string) bool { return placeholderToken.MatchString(token) }

// Parse reads one join command out of text, which is as hostfs.DecodeText returns it. Its error lists all that is refused.
// The command comes with that error if all its values are known, so that the caller can add what is wrong with those.
func Parse(text string) (*Command, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("longer than the limit of %d KiB", maxLength>>10)
	}
	s := &script{vars: map[string]string{}, exported: map[string]string{}, said: map[string]bool{}}
	s.numbered = strings.Contains(strings.TrimSpace(text), "\n")
	s.read(text)
	if s.found == nil {
		s.readVariable()
	}
	switch {
	case s.found == nil && s.otherKind != nil:
		// The rest of such a command is not worth mending.
		return nil, s.otherKind
	case s.found == nil && len(s.refused) == 0:
		return nil, errors.New("it is empty, or holds no docker run or system-agent-install.sh command")
	case s.found == nil, s.incomplete:
		return nil, fault.List(s.refused...)
	}
	s.found.Logins = s.logins
	// Drop any variable that holds the token. The script used it to build the command, and the agent must not get it.
	maps.DeleteFunc(s.found.Env, func(_, value string) bool {
		return len(s.found.Token) > 8 && strings.Contains(value, string(s.found.Token))
	})
	return s.found, fault.List(s.refused...)
}
