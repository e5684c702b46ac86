// Package drift finds where a host's settings no longer match what it registered as.
// Rancher reads the name, the addresses, the roles, the labels and the taints only once, so a later change has no effect.
package drift

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/kubelet"
	"github.com/nodegate/nodegate/registration"
)

// Reason is the id of a difference.
const Reason fault.Reason = "settings-drifted"

// FromSettings returns one sentence for each difference. random fills {random} in the node name.
// What either side does not know, such as the labels of a host that a person joined, is no difference.
func FromSettings(registered registration.Node, s *config.Settings, random string) (differences []string) {
	now, err := s.LocalNode(random)
	if err != nil {
		return []string{fmt.Sprintf("the settings no longer fit this host: %v", err)}
	}
	type field struct{ what, was, is string }
	fields := []field{
		{"name", strings.ToLower(registered.Name), now.Name},
		{"address", registered.Address, now.Address},
		{"internal address", registered.InternalAddress, now.InternalAddress},
		{"roles", strings.Join(registered.Roles, ","), strings.Join(s.Roles, ",")},
	}
	// The saved node has roles only if nodegate registered it. The settings are whole only with the join command's token.
	if len(registered.Roles) > 0 && s.Token != "" {
		fields = append(fields, field{"taints", listOf(registered.Taints), listOf(s.Taints)})
		// A label keeps its braces if it needs a value that only DNS or the cloud can give.
		if labels := listOf(pairs(now.Labels)); !strings.Contains(labels, "{") {
			fields = append(fields, field{"labels", listOf(pairs(registered.Labels)), labels})
		}
	}
	for _, f := range fields {
		if f.was != "" && f.is != "" && f.was != f.is {
			differences = append(differences,
				fmt.Sprintf("the node registered with the %s %s, and the settings now give %s; the node keeps the first", f.what, f.was, f.is))
		}
	}
	return differences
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

// FromNode returns one sentence for each label or taint that the host registered with, and that its Node now lacks.
func FromNode(registered registration.Node, node kubelet.Node) (differences []string) {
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
