package cluster

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file finds nodes by the names that an operator types. It does no I/O.

// named returns the node that a name stands for, or nil. The name may be a node's, a Machine's or a node's id in Rancher.
func named(nodes rancher.Nodes, name string) (*rancher.Node, error) {
	found := nodes.Where(func(n rancher.Node) bool {
		return strings.EqualFold(n.Name(), name) || n.Machine == name || n.ID == name
	})
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		return &found[0], nil
	}
	var list []string
	for _, n := range found {
		list = append(list, n.Key()+" ("+n.State+")")
	}
	return nil, fault.Refused.New("node-name-ambiguous", "several nodes are named %s: %s", secret.Quote(name), strings.Join(list, ", ")).
		Fix("Give the one that you mean by its name in that list.")
}

// nameForm matches all that can be the name of a node or a Machine, or a node's id.
var nameForm = regexp.MustCompile(`^[\w.:-]+$`)

// refuseUnlisted returns the error for a name that no node has. With okIfGone there is none, unless the name is probably
// a slip for a listed node, which the caller would then take for removed.
func refuseUnlisted(nodes rancher.Nodes, cluster, name string, okIfGone bool) error {
	const reason fault.Reason = "node-unknown"
	if i := slices.IndexFunc(nodes, func(n rancher.Node) bool { return resembles(name, n) }); i >= 0 {
		return fault.Refused.New(reason, "the cluster %s lists no node named %s, but it lists %s", cluster, secret.Quote(name), describe(nodes[i])).
			Fix("If you mean that node, give its name as it is listed.")
	}
	if !nameForm.MatchString(name) {
		return fault.Refused.New(reason, "no node can be named %s", secret.Quote(name)).Fix("Give each name by itself, as an argument of its own.")
	}
	if okIfGone {
		return nil
	}
	return fault.Refused.New(reason, "the cluster %s lists no node named %s", cluster, secret.Quote(name)).
		Fix("Check the name and the cluster. To accept a node that is gone already, add --ok-if-gone.")
}

// resembles reports whether a name is another way to say a node, or a misspelling of it. Names that differ in a number, or
// in a letter that stands alone, such as web-1 and web-2 or web-a and web-b, are those of siblings, and do not resemble each other.
func resembles(name string, n rancher.Node) bool {
	name = strings.ToLower(strings.TrimSpace(name))
	addresses := []string{n.IPAddress, n.CustomConfig.Address, n.CustomConfig.InternalAddress}
	// The first part of a Machine's name is the same for all, and the rest is random.
	const commonPart = len("custom-")
	switch {
	case name != "" && slices.Contains(addresses, name):
		return true
	case len(n.Machine) > commonPart && len(name) > commonPart+2 && n.Machine[:commonPart] == name[:commonPart]:
		return strings.HasPrefix(n.Machine, name) || levenshtein.ComputeDistance(name, n.Machine) <= 2
	}
	// Either name may lack the domain. Of two domains only the first part counts, which is the one that tells sites apart.
	given, listed := strings.Split(name, "."), strings.Split(strings.ToLower(n.Name()), ".")
	parts := min(len(given), len(listed), 2)
	if _, err := netip.ParseAddr(name); err == nil {
		// RKE1 nodes can be named by their addresses, which have no domain.
		return false
	}
	return misspelt(words(strings.Join(given[:parts], ".")), words(strings.Join(listed[:parts], ".")))
}

var wordForm = regexp.MustCompile(`\pL+|\d+`)

// words splits a name into its runs of letters and of digits. Separators and leading zeros are dropped.
func words(name string) []string {
	found := wordForm.FindAllString(name, -1)
	for i, word := range found {
		found[i] = strings.TrimLeft(word, "0")
	}
	return found
}

// misspelt reports whether two names have the same numbers, and the same words but for one slip of the fingers.
func misspelt(a, b []string) bool {
	isNumber := func(word string) bool { return word == "" || word[0] >= '0' && word[0] <= '9' }
	numbers := func(all []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(word string) bool { return !isNumber(word) })
	}
	if !slices.Equal(numbers(a), numbers(b)) {
		return false
	}
	if strings.Join(a, "") == strings.Join(b, "") {
		return true
	}
	if len(a) != len(b) {
		return false
	}
	slips := 0
	for i := range a {
		if a[i] == b[i] {
			continue
		}
		if slips++; !oneSlip(a[i], b[i]) {
			return false
		}
	}
	return slips == 1
}

// oneSlip reports whether two words differ by two letters that have changed places, or by one letter. Among words of one or
// two letters, such as db and lb, one letter is the whole difference between two names.
func oneSlip(a, b string) bool {
	sameLetters := slices.Equal(slices.Sorted(slices.Values([]rune(a))), slices.Sorted(slices.Values([]rune(b))))
	distance := levenshtein.ComputeDistance(a, b)
	return sameLetters && distance <= 2 || distance == 1 && (len(a) != len(b) || len(a) > 2)
}
