package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file warns of input that is valid, and yet is unlikely to mean what its author intended.
// None of it is an error, because a config that an earlier release loaded must still load.

// mapKeys are the keys whose values stand on indented lines.
var mapKeys = []string{"lease", "report", "labels", "env", "registries"}

// commonLabels are config keys that people also use as the names of labels.
var commonLabels = []string{"cluster", "env", "roles", "server", "address", "images"}

// unfilled matches a variable that a shell, Terraform, Ansible or a person should have replaced.
var unfilled = regexp.MustCompile(`\$\{[^}]+\}|\{\{.*\}\}|\$\(|(^|[,=])(<[A-Za-z][\w .-]*>|\$[A-Za-z_]\w*)(,|$)`)

// warnOfSlips looks at one YAML document for wrong indents and unfilled variables. It quotes no value, since any may be a secret.
func (s *Settings) warnOfSlips(file string, document *yaml.Node) {
	if document.Kind != yaml.MappingNode {
		return
	}
	warn := func(node *yaml.Node, format string, args ...any) {
		s.warn("%s: line %d: %s", file, node.Line, fmt.Sprintf(format, args...))
	}
	for i := 0; i < len(document.Content); i += 2 {
		key, content := document.Content[i], document.Content[i+1]
		if slices.Contains(mapKeys, key.Value) && content.Tag == nullTag && i+2 < len(document.Content) {
			if next := document.Content[i+2]; next.Line == key.Line+1 {
				warn(key, "%s has nothing under it; if %s belongs to it, indent that line", key.Value, next.Value)
			}
		}
		if content.Kind == yaml.MappingNode {
			for pair := range slices.Chunk(content.Content, 2) {
				name := pair[0].Value
				switch {
				case key.Value == "registries" && pair[1].Tag == nullTag:
					warn(pair[0], "the registry %s has nothing under it; indent its settings further", name)
				case key.Value != "labels" && key.Value != "env":
				case IsKey(name) && !slices.Contains(commonLabels, name):
					warn(pair[0], "%s is read as an entry of %s; if it is the setting of that name, take its indent away", name, key.Value)
				}
			}
		}
		// The command and the node name may hold $(hostname), and report their own placeholders.
		if key.Value != "joinCommand" && key.Value != "nodeName" {
			for _, scalar := range unfilledScalars(content) {
				warn(scalar, "a value of %s looks like a variable that was never filled in; nodegate uses it as it stands", key.Value)
			}
		}
	}
}

func unfilledScalars(node *yaml.Node) (found []*yaml.Node) {
	if node.Kind == yaml.ScalarNode && unfilled.MatchString(node.Value) {
		found = append(found, node)
	}
	for _, child := range node.Content {
		found = append(found, unfilledScalars(child)...)
	}
	return found
}

// otherToken matches a Rancher API token and a service account's token. A join token has neither form.
var otherToken = regexp.MustCompile(`^((ext/)?(token|kubeconfig)-[\w-]+:\w+|eyJ[\w-]+\.[\w-]+\.[\w-]+)$`)

// warnOfUnusedSettings warns of settings that have no effect, or not the intended one, beside the others.
func (s *Settings) warnOfUnusedSettings() {
	if otherToken.MatchString(string(s.Token)) {
		s.warn("the join token has the form of an API or lease token; give such a token as apiToken, or indented under lease")
	}
	if s.Method == SystemAgent && len(s.DockerVersions) > 0 {
		s.warn("dockerVersions is not used, since RKE2 and K3s do not run on Docker")
	}
	if s.rolesOptional {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(s.given)) {
		// The cluster's own lock, which takes an API token, goes by the lease's durations too.
		if strings.HasPrefix(key, "lease.") && !s.Lease.Enabled() && (s.APIToken == "" || key == "lease.namespace") {
			s.warn("%s is not used, since the lease has no token and no kubeconfig", key)
		}
	}
}

// syntaxRemedy returns advice for a YAML syntax error. It looks for the usual invisible causes, such as a tab,
// which the parser's own message does not name.
func syntaxRemedy(text string) string {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("Line %d is indented with a tab. Use spaces.", i+1)
		case strings.Contains(line, ":\u00a0") || strings.HasPrefix(line, "\u00a0"):
			return fmt.Sprintf("Line %d has a no-break space, as text from a web page does. Type a plain one.", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("Line %d is a Markdown fence. Delete it.", i+1)
		}
	}
	return "Write a long command as a block: \"joinCommand: |\", then the command on indented lines."
}
