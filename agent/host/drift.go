package host

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file finds where a host's settings no longer match what it registered as.
// Rancher reads the name, the addresses, the roles, the labels and the taints only once, so a later change has no effect.

// DriftReason is the id of a difference.
const DriftReason fault.Reason = "settings-drifted"

// DriftFromSettings returns one sentence for each difference. random fills {random} in the node name.
// What either side does not know, such as the labels of a host that a person joined, is no difference.
func DriftFromSettings(registered node.Spec, s *config.Settings, random string) []string {
	now, err := s.LocalNode(random)
	if err != nil {
		return []string{fmt.Sprintf("the settings no longer fit this host: %v", err)}
	}
	return append(Asked(s, now).Differences(registered), driftOfMarks(registered, s, now)...)
}

// driftOfMarks returns a sentence if the labels differ, and one if the taints do. now is what the settings give on this host.
func driftOfMarks(registered node.Spec, s *config.Settings, now config.Node) (differences []string) {
	// The saved node has roles only if nodegate registered it. The settings are whole only with the join command's token.
	if len(registered.Roles) == 0 || s.Token == "" {
		return nil
	}
	differences = differ("taints", listOf(registered.Taints), listOf(s.Taints))
	// A label keeps its braces if it needs a value that only DNS or the cloud can give.
	if labels := listOf(pairs(now.Labels)); !strings.Contains(labels, "{") {
		differences = append(differences, differ("labels", listOf(pairs(registered.Labels)), labels)...)
	}
	return differences
}

// differ returns one sentence if both values are known and are not the same.
func differ(what, has, asked string) []string {
	if has == "" || asked == "" || strings.EqualFold(has, asked) {
		return nil
	}
	return []string{fmt.Sprintf("the node has the %s %s, and the settings give %s", what, has, asked)}
}

func pairs(labels map[string]string) (items []string) {
	for name := range maps.Keys(labels) {
		items = append(items, name+"="+labels[name])
	}
	return items
}

func listOf(items []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(items)), ","), "(none)")
}

// DriftFromNode returns one sentence for each label or taint that the host registered with, and that its Node now lacks.
func DriftFromNode(registered node.Spec, node node.Object) (differences []string) {
	for _, label := range slices.Sorted(slices.Values(pairs(registered.Labels))) {
		if !slices.Contains(pairs(node.Labels), label) {
			differences = append(differences, "the Node lacks the label "+label+", which it registered with")
		}
	}
	for _, taint := range registered.Taints {
		if !slices.Contains(node.Taints, strings.Replace(taint, "=:", ":", 1)) {
			differences = append(differences, "the Node lacks the taint "+taint+", which it registered with")
		}
	}
	return differences
}
