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
	// Both sides have roles only if nodegate registered the node and the settings are those of a join.
	if len(registered.Roles) > 0 && len(s.Roles) > 0 {
		fields = append(fields,
			field{"labels", listOf(pairs(registered.Labels)), listOf(pairs(now.Labels))},
			field{"taints", listOf(registered.Taints), listOf(s.Taints)})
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
