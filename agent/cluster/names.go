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

const reasonUnknown fault.Reason = "node-unknown"

// named returns the node that a name stands for, or nil. The name may be a node's, a Machine's or a node's id in Rancher.
func (r roster) named(name string) (*rancher.Node, error) {
	found := r.called(name)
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

// spellings finds the nodes that a name may be a slip for. It has each node under its addresses, and under the numbers in its name.
type spellings map[string]rancher.Nodes

func spellingsOf(nodes rancher.Nodes) spellings {
	s := spellings{}
	for _, n := range nodes {
		keys := []string{
			numbersKey(n.Name(), 1), numbersKey(n.Name(), 2), machineKey(n.Machine),
			n.IPAddress, n.CustomConfig.Address, n.CustomConfig.InternalAddress,
		}
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			if key != "" {
				s[key] = append(s[key], n)
			}
		}
	}
	return s
}

// numbersKey returns the numbers in the first parts of a dotted name. resembles compares one part or two, so names that
// resemble each other have the same key for one of those counts.
func numbersKey(name string, parts int) string {
	all := strings.Split(name, ".")
	return "#" + strings.Join(numbers(words(strings.Join(all[:min(len(all), parts)], "."))), " ")
}

// machineKey returns the part of a name that all Machines of a kind have in common.
func machineKey(name string) string { return name[:min(len(name), commonPart)] }

// refuseUnlisted returns the error for a name that no node has. With okIfGone there is none, unless the name is probably
// a slip for a listed node, which the caller would then take for removed.
func (s spellings) refuseUnlisted(cluster, name string, okIfGone bool) error {
	plain := strings.ToLower(strings.TrimSpace(name))
	nodes := slices.Concat(s[plain], s[machineKey(plain)], s[numbersKey(plain, 1)], s[numbersKey(plain, 2)])
	if i := slices.IndexFunc(nodes, func(n rancher.Node) bool { return resembles(plain, n) }); i >= 0 {
		return fault.Refused.New(reasonUnknown, "the cluster %s lists no node named %s, but it lists %s", cluster, secret.Quote(name), describe(nodes[i])).
			Fix("If you mean that node, give its name as it is listed.")
	}
	if !nameForm.MatchString(name) {
		return fault.Refused.New(reasonUnknown, "no node can be named %s", secret.Quote(name)).Fix("Give each name by itself, as an argument of its own.")
	}
	if okIfGone {
		return nil
	}
	return fault.Refused.New(reasonUnknown, "the cluster %s lists no node named %s", cluster, secret.Quote(name)).
		Fix("Check the name and the cluster. To accept a node that is gone already, add --ok-if-gone.")
}

// commonPart is the length of the first part of a Machine's name, which is the same for all. The rest is random.
const commonPart = len(rancher.MachinePrefix)

// resembles reports whether a name in lower case is another way to say a node, or a misspelling of it. Names that differ in a number, or
// in a letter that stands alone, such as web-1 and web-2 or web-a and web-b, are those of siblings, and do not resemble each other.
func resembles(name string, n rancher.Node) bool {
	addresses := []string{n.IPAddress, n.CustomConfig.Address, n.CustomConfig.InternalAddress}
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

// numbers returns those of the words that are numbers.
func numbers(words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word != "" && (word[0] < '0' || word[0] > '9') })
}

// misspelt reports whether two names have the same numbers, and the same words but for one slip of the fingers.
func misspelt(a, b []string) bool {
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
