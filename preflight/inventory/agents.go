package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/secret"
)

// readAgent records the server, token and node name of one of RKE1's agent containers. The registration container has
// the token of the join command. share-mnt and cattle-node-agent have the cluster's system token, which outlives that one.
func (s *scanner) readAgent(summary docker.Container, details docker.Details) error {
	h := s.host
	words := commandWords(details)
	setting := func(variable string, flags ...string) string {
		return cmp.Or(flagValue(words, flags...), LastValue(details.Config.Env, variable))
	}
	agent := Agent{
		Source:     nameOf(summary),
		Server:     setting("CATTLE_SERVER", "--server", "-s"),
		Token:      secret.Value(setting("CATTLE_TOKEN", "--token", "-t")),
		CAChecksum: setting("CATTLE_CA_CHECKSUM", "--ca-checksum", "-c"),
		Ours:       summary.Labels[OwnLabel] != "",
		System:     !IsRegistrationAgent(summary), Created: summary.Created,
	}
	for _, m := range details.Mounts {
		if m.Destination == "/cattle-credentials" {
			// The volume is a tmpfs, which is empty until the kubelet has run since boot.
			token, err := h.Root.ReadFile(path.Join(m.Source, "token"))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("reading the token of %s: %w", agent.Source, err)
			}
			agent.Token = cmp.Or(agent.Token, secret.Value(strings.TrimSpace(string(token))))
		}
	}
	if agent.Server == "" {
		return nil
	}
	name := setting("CATTLE_NODE_NAME", "--node-name", "-n")
	if name == "" {
		hostname, err := os.Hostname()
		if err != nil {
			return err
		}
		name, _, _ = strings.Cut(cmp.Or(details.Config.Hostname, hostname), ".")
	}
	addOnce(&h.NodeNames, name)
	h.Agents = append(h.Agents, agent)
	return nil
}

// commandWords returns the words of a container's command. It splits each argument, because share-mnt gets
// a whole command line as one argument.
func commandWords(details docker.Details) []string {
	return strings.Fields(strings.Join(slices.Concat(details.Config.Entrypoint, details.Config.Cmd), " "))
}

// flagValue returns the last value given to any of the flags.
func flagValue(words []string, flags ...string) (value string) {
	for i, word := range words {
		flag, attached, ok := strings.Cut(word, "=")
		switch {
		case !slices.Contains(flags, flag):
		case ok:
			value = attached
		case i+1 < len(words):
			value = words[i+1]
		}
	}
	return value
}

// LastValue returns the value of the last NAME=VALUE among words, such as an environment or a command's arguments.
func LastValue(words []string, name string) (value string) {
	for _, pair := range words {
		if v, ok := strings.CutPrefix(pair, name+"="); ok {
			value = v
		}
	}
	return value
}

// ServerCAFile is where RKE1's agent saves the CA of a Rancher server that has its own.
const ServerCAFile = "/etc/kubernetes/ssl/certs/serverca"
