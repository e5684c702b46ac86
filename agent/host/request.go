package host

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
)

// Request is what the operator has asked the node to be. A field is empty if it was left to its default.
type Request struct {
	Name, Address, InternalAddress string
	Roles                          []string
}

// Asked returns what the settings really set. now is what they give on this host.
func Asked(s *config.Settings, now config.Node) Request {
	r := Request{InternalAddress: now.InternalAddress, Roles: s.Roles}
	if s.NameChosen() {
		r.Name = now.Name
	}
	if s.AddressChosen() {
		r.Address = now.Address
	}
	return r
}

// SpeltOut returns what the settings give in so many words, and leaves out what they derive from the host.
func SpeltOut(s *config.Settings) Request {
	literal := func(spec string) string {
		if slices.ContainsFunc(items(spec), func(item string) bool { return net.ParseIP(item) == nil }) {
			return ""
		}
		return spec
	}
	return Request{Name: s.FixedNodeName(), Address: literal(s.AddressSpec), InternalAddress: literal(s.InternalAddressSpec), Roles: s.Roles}
}

// Differences returns one sentence for each value that the host registered otherwise.
func (r Request) Differences(registered node.Spec) []string {
	return slices.Concat(
		differ("name", registered.Name, r.Name), differ("roles", sorted(registered.Roles), sorted(r.Roles)),
		differ("address", registered.Address, r.Address), differ("internal address", registered.InternalAddress, r.InternalAddress))
}

// nodeID is the suffix that RKE2 and K3s add to a node's name under their setting with-node-id.
var nodeID = regexp.MustCompile(`-[0-9a-f]{8}$`)

// Against holds the request against a node: what its host registered, as far as that is saved, and what was just seen of it.
// It returns a sentence for each value that differs, and the names of those that nothing has shown.
func (r Request) Against(registered node.Spec, seen registration.Sight) (differences, unseen []string) {
	name, roles := cmp.Or(seen.Name, registered.Name), seen.Roles
	if nodeID.ReplaceAllString(name, "") == r.Name {
		name = r.Name
	}
	if len(registered.Roles) > 0 && (seen.RolesByLabel || len(roles) == 0) {
		roles = registered.Roles
	}
	if len(r.Roles) > 0 && len(roles) == 0 {
		unseen = append(unseen, "roles")
	}
	differences = append(differ("name", name, r.Name), differ("roles", sorted(roles), sorted(r.Roles))...)
	internal := slices.Concat(items(registered.InternalAddress), seen.InternalAddresses, seen.InUse)
	inUse := func(asked string) bool { return hasAddress(seen.InUse, asked) }
	if len(seen.InUse) > 0 && !slices.ContainsFunc(items(r.InternalAddress), inUse) {
		// What was registered counts only if the Node uses it. One address of a pair is enough, as in a cluster of one IP family.
		internal = seen.InUse
	}
	for _, kind := range []struct {
		what, asked string
		has         []string
	}{
		{"address", r.Address, slices.Concat(items(registered.Address), items(registered.InternalAddress), seen.Addresses)},
		{"internal address", r.InternalAddress, internal},
	} {
		lacks := func(asked string) bool { return !hasAddress(kind.has, asked) }
		switch {
		case !slices.ContainsFunc(items(kind.asked), lacks):
		case len(kind.has) == 0 || !seen.Outcome.NodeExists.Holds():
			// The Node may yet show the address, since a kubelet reports its own whatever was registered.
			unseen = append(unseen, kind.what)
		default:
			differences = append(differences, differ(kind.what, sorted(kind.has), kind.asked)...)
		}
	}
	return differences, unseen
}

func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func sorted(items []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ",")
}

// hasAddress compares IP addresses by value, since an IPv6 address has many spellings, and names without regard to case.
func hasAddress(all []string, one string) bool {
	return slices.ContainsFunc(all, func(other string) bool {
		return strings.EqualFold(one, other) || net.ParseIP(one) != nil && net.ParseIP(one).Equal(net.ParseIP(other))
	})
}
