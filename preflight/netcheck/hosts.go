package netcheck

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
)

// MaxHosts bounds a list of peers. Every host tests every other and sends them its results, which must stay small.
const MaxHosts = 100

// allRoles is in the order that peers compare and that reports show.
var allRoles = []string{role.Etcd, role.ControlPlane, role.Worker}

// Host is one member of the cluster that is planned or running.
type Host struct {
	// Name is the name or address as it was given.
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Roles   []string   `json:"roles"`
}

func (h Host) hasAny(roles []string) bool {
	return slices.ContainsFunc(h.Roles, func(name string) bool { return slices.Contains(roles, name) })
}

const peerForm = "Give each peer as ADDRESS or ADDRESS=ROLES, such as 10.0.0.1=etcd,controlplane 10.0.0.2=worker."

var hostName = regexp.MustCompile(`^[a-z0-9]([a-z0-9._-]{0,252})$`)

// listed is one peer of the form ADDRESS or ADDRESS=ROLES.
type listed struct {
	text string
	// place names the file and the line, and is empty for an argument.
	place string
}

// ReadHosts reads peers from arguments, and from a file in which # starts a comment. file may be empty. It looks up those that
// are names. A peer without roles has them all. The result is sorted, so the order in which they are given does not matter.
func ReadHosts(ctx context.Context, args []string, file string) ([]Host, error) {
	peers := splitPeers(strings.Join(args, " "), "")
	if file != "" {
		text, err := hostfs.ReadText(file)
		if err != nil {
			return nil, fault.Usage.New("netcheck-bad-peers", "--peers-file: %w", err)
		}
		given := len(peers)
		for i, line := range strings.Split(text, "\n") {
			line, _, _ = strings.Cut(line, "#")
			peers = append(peers, splitPeers(line, fmt.Sprintf("%s: line %d: ", file, i+1))...)
		}
		if len(peers) == given {
			return nil, fault.Usage.New("netcheck-bad-peers", "--peers-file: %s is empty, or holds only comments", file).Fix(peerForm)
		}
	}
	if len(peers) > MaxHosts {
		return nil, fault.Usage.New("netcheck-bad-peers", "%d peers are more than the limit of %d", len(peers), MaxHosts).
			Fix("Test the servers with one group of workers at a time.")
	}
	var hosts []Host
	for _, peer := range peers {
		host, err := parseHost(ctx, peer.text)
		if i := slices.IndexFunc(hosts, func(h Host) bool { return h.Address == host.Address }); i >= 0 {
			err = fault.Usage.New("netcheck-bad-peers", "the peers %s and %s have the same address", hosts[i].Name, host.Name).
				Fix("Give each host once, with all its roles.")
		}
		if err != nil {
			return nil, fmt.Errorf("%s%w", peer.place, err)
		}
		hosts = append(hosts, host)
	}
	slices.SortFunc(hosts, func(a, b Host) int { return strings.Compare(a.Name, b.Name) })
	return hosts, nil
}

var spacedSign = regexp.MustCompile(`[\s\pZ]*([=,])[\s\pZ]*`)

// splitPeers returns the peers on a line. Spaces, commas and semicolons part them, but after a peer's "=" a comma leads to
// its next role, unless an address or another "=" follows.
func splitPeers(line, place string) (peers []listed) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(spacedSign.ReplaceAllString(line, "$1"), ";", " ")) {
		inRoles := false
		for item := range strings.SplitSeq(word, ",") {
			switch item = strings.Trim(item, `"'`); {
			case item == "":
			case inRoles && !strings.ContainsAny(item, "=.:"):
				peers[len(peers)-1].text += "," + item
			default:
				peers, inRoles = append(peers, listed{item, place}), strings.Contains(item, "=")
			}
		}
	}
	return peers
}

func parseHost(ctx context.Context, peer string) (Host, error) {
	name, roleList, hasRoles := strings.Cut(strings.ToLower(peer), "=")
	host := Host{Name: name, Roles: allRoles}
	if hasRoles {
		given, err := role.Parse(strings.Split(strings.TrimLeft(roleList, `"'`), ",")...)
		if err == nil && len(given) == 0 {
			err = fmt.Errorf("no role follows %s", secret.Quote(peer))
		}
		if err != nil {
			return Host{}, fault.Usage.New("netcheck-bad-peers", "%w", err).Fix(peerForm)
		}
		host.Roles = slices.DeleteFunc(slices.Clone(allRoles), func(role string) bool { return !slices.Contains(given, role) })
	}
	address, err := netip.ParseAddr(name)
	switch {
	case err == nil:
		host.Name = address.Unmap().String()
	case !hostName.MatchString(name):
		return Host{}, fault.Usage.New("netcheck-bad-peers", "the peer %s is neither an IP address nor a host name", secret.Quote(name)).Fix(peerForm)
	default:
		if address, err = lookUp(ctx, name); err != nil {
			return Host{}, err
		}
	}
	host.Address = address.Unmap()
	if !host.Address.IsGlobalUnicast() && !host.Address.IsLoopback() {
		return Host{}, fault.Usage.New("netcheck-bad-peers", "the peer %s is not an address that a node can have", host.Address).Fix(peerForm)
	}
	return host, nil
}

// lookUp returns the lowest of a name's addresses, IPv4 first, so that every host chooses the same one.
func lookUp(ctx context.Context, name string) (netip.Addr, error) {
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return netip.Addr{}, fault.Check.New("netcheck-peer-unknown", "the peer %s cannot be looked up", secret.Quote(name)).
			Fix("Check its spelling and the name servers in /etc/resolv.conf, or give its IP address.")
	}
	return slices.MinFunc(found, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) }).Unmap(), nil
}

func isLocal(address netip.Addr) bool {
	route, err := network.RouteTo(address)
	return err == nil && route.Local
}

// findSelf returns the index of this host in a list, or -1. If named is not empty, it is this host's name or address there.
func findSelf(hosts []Host, named string) (int, error) {
	var matches []int
	for i, host := range hosts {
		if named == "" && isLocal(host.Address) || strings.EqualFold(named, host.Name) || named == host.Address.String() {
			matches = append(matches, i)
		}
	}
	switch len(matches) {
	case 0:
		return -1, nil
	case 1:
		return matches[0], nil
	}
	return -1, fault.Usage.New("netcheck-bad-peers", "both %s and %s are this host", hosts[matches[0]].Name, hosts[matches[1]].Name).
		Fix("Give each host once, by the address that the cluster will use.")
}
