package netcheck

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/network"
)

// findings is what a session has learnt, from which the report is written.
type findings struct {
	network Network
	hosts   []Host
	ports   []Port
	self    int
	peers   []*peer
	// rows holds each host's results. It has nil for a host whose results did not arrive.
	rows          []*status
	source        source
	alone, isNode bool
	strangers     []netip.Addr
	notes         []string
}

// findings is called once every goroutine of the session has ended, so its result needs no lock.
func (s *session) findings(tested Network) findings {
	rows := make([]*status, len(s.hosts))
	rows[s.self] = new(s.status())
	for _, p := range s.peers {
		rows[p.index] = p.theirs
	}
	return findings{
		network: tested, hosts: s.hosts, ports: s.ports, self: s.self, peers: s.peers, rows: rows,
		source: s.source, alone: s.alone, isNode: s.isNode, strangers: s.strangers, notes: s.notes,
	}
}

func (f findings) report() *Report {
	r := &Report{Self: f.hosts[f.self].Name, Hosts: f.hosts, Paths: []Path{}, Gaps: []Gap{}, NotTested: []string{}, Notes: append([]string{}, f.notes...)}
	for from, row := range f.rows {
		for to := range f.hosts {
			if row != nil && to != from {
				r.Paths = append(r.Paths, f.path(from, to, row.Paths[to]))
			}
		}
	}
	for to := range f.hosts {
		r.Gaps = slices.Concat(r.Gaps, f.portGaps(to), f.mtuGaps(to))
	}
	r.Gaps = append(r.Gaps, f.peerGaps()...)
	r.NotTested = append(r.NotTested, f.notTested(r.Paths)...)
	r.Notes = append(r.Notes, f.remarks()...)
	if f.network.isAssumed() {
		f.weighOtherPlugins(r)
	}
	return r
}

func (f findings) path(from, to int, found pathStatus) Path {
	path := Path{From: f.hosts[from].Name, To: f.hosts[to].Name, MTU: found.MTU.Measured, MTUHole: found.MTU.isHole()}
	for i, port := range f.ports {
		if port.neededBetween(f.hosts[from], f.hosts[to]) && !port.forOtherPlugins {
			path.Ports = append(path.Ports, PortResult{port, states[found.Ports[i]]})
		}
	}
	return path
}

// senders returns the names and addresses of the hosts whose path to one host fits.
func (f findings) senders(to int, fits func(pathStatus) bool) (names, addresses []string) {
	for from, row := range f.rows {
		if row == nil || from == to || !fits(row.Paths[to]) {
			continue
		}
		address := f.hosts[from].Address
		if from == f.self && !f.source.IsValid() && (!address.IsValid() || address.IsLoopback()) {
			route, _ := network.RouteTo(f.hosts[to].Address)
			address = route.Source
		}
		names = append(names, f.hosts[from].Name)
		if address.IsValid() {
			addresses = append(addresses, address.String())
		} else {
			addresses = append(addresses, f.hosts[from].Name)
		}
	}
	return names, addresses
}

func (f findings) portGaps(to int) (gaps []Gap) {
	target := f.hosts[to].Name
	for i, port := range f.ports {
		for _, failure := range []result{dropped, refused, unreachable, intercepted} {
			names, addresses := f.senders(to, func(p pathStatus) bool { return p.Ports[i] == failure })
			if len(names) == 0 || port.forOtherPlugins {
				continue
			}
			gap := Gap{Reason: "netcheck-port-blocked", From: names, To: target, Port: port.String()}
			gap.Observed = fmt.Sprintf("%s, for %s, is %s from %s to %s", port, port.Use, states[failure], strings.Join(names, ", "), target)
			gap.Remedy = fmt.Sprintf("Allow %s port %d from %s to %s.", strings.ToUpper(port.Protocol), port.Number, strings.Join(addresses, ", "), target)
			switch {
			case failure == refused && f.isNodeAt(to):
				gap.Remedy += " If no firewall rejects it, the service on that node is not running."
			case failure == unreachable:
				gap.Remedy += " If no firewall rejects it, a route is missing or a host is down."
			case failure == intercepted:
				gap.Remedy += " A proxy or a NAT rule takes these connections in that host's place, or changes their source address."
			}
			gaps = append(gaps, gap)
		}
	}
	return gaps
}

func (f findings) mtuGaps(to int) (gaps []Gap) {
	var holes []pathMTU
	for _, row := range f.rows {
		if row != nil && row.Paths[to].MTU.isHole() && !slices.Contains(holes, row.Paths[to].MTU) {
			holes = append(holes, row.Paths[to].MTU)
		}
	}
	for _, hole := range holes {
		names, _ := f.senders(to, func(p pathStatus) bool { return p.MTU == hole })
		gaps = append(gaps, Gap{
			Reason: "netcheck-mtu-hole", From: names, To: f.hosts[to].Name,
			Observed: fmt.Sprintf("packets of more than %d bytes from %s to %s are lost without notice, and the sender's MTU is %d",
				hole.Measured, strings.Join(names, ", "), f.hosts[to].Name, hole.Route),
			Remedy: fmt.Sprintf("Set the MTU of the hosts' interfaces to %d, or raise that of the tunnel or switch between them to %d.", hole.Measured, hole.Route),
		})
	}
	return gaps
}

// peerGaps reports the peers that could not be tested. That fails the run, because nothing is known of the way to them.
func (f findings) peerGaps() (gaps []Gap) {
	for _, p := range f.peers {
		gap := Gap{From: []string{f.hosts[f.self].Name}, To: p.Name}
		switch {
		case p.otherList:
			gap.Reason, gap.Observed = "netcheck-lists-differ", "netcheck on "+p.Name+" was started with other peers, roles or ports"
			gap.Remedy = "Start it with the same arguments on every host. If only some can see the cluster's network, name it on all. " +
				"This host took it to be: " + f.network.flags()
		case !p.present():
			gap.Reason, gap.Observed = "netcheck-peer-silent", "no host heard from netcheck on "+p.Name
			gap.Remedy = "Start it there with the same list, within --timeout of the others. If it did run, allow " + f.portsOf(p) + " to " + p.Name + "."
		case !p.measured:
			gap.Reason, gap.Observed = "netcheck-unfinished", "the test of "+p.Name+" did not finish, because netcheck ended there or time ran out here"
			gap.Remedy = "Run netcheck again on every host, and let it end by itself."
		default:
			continue
		}
		gaps = append(gaps, gap)
	}
	return gaps
}

func (f findings) portsOf(p *peer) string {
	var needed []string
	for _, port := range f.ports {
		if port.neededBetween(f.hosts[f.self], p.Host) && !port.forOtherPlugins {
			needed = append(needed, port.String())
		}
	}
	return strings.Join(needed, ", ")
}

// peersWhere names the peers that fit.
func (f findings) peersWhere(fits func(*peer) bool) string {
	var names []string
	for _, p := range f.peers {
		if fits(p) {
			names = append(names, p.Name)
		}
	}
	return shortList(names)
}

// shortList joins names, and cuts a long list short.
func shortList(names []string) string {
	const shown = 10
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// isNodeAt reports whether the host with that index is a running node.
func (f findings) isNodeAt(index int) bool {
	return index == f.self && f.isNode || slices.ContainsFunc(f.peers, func(p *peer) bool { return p.index == index && p.isNode })
}

// wasSkipped reports whether any host's path to one host has a port untested. A peer whose test did not finish has a gap instead.
func (f findings) wasSkipped(paths []Path, to int, port Port) bool {
	if slices.ContainsFunc(f.peers, func(p *peer) bool { return p.index == to && !p.measured }) {
		return false
	}
	return slices.ContainsFunc(paths, func(path Path) bool {
		return path.To == f.hosts[to].Name && slices.ContainsFunc(path.Ports, func(r PortResult) bool { return r.String() == port.String() && r.State == Untested })
	})
}

func (f findings) notTested(paths []Path) (lines []string) {
	add := func(format string, fits func(*peer) bool) {
		if names := f.peersWhere(func(p *peer) bool { return p.measured && fits(p) }); names != "" {
			lines = append(lines, fmt.Sprintf(format, names))
		}
	}
	for _, port := range f.ports {
		var nodes, others []string
		for i, host := range f.hosts {
			switch {
			case !f.wasSkipped(paths, i, port):
			case f.isNodeAt(i):
				nodes = append(nodes, host.Name)
			default:
				others = append(others, host.Name)
			}
		}
		if len(nodes) > 0 {
			lines = append(lines, fmt.Sprintf("%s to %s, because a running node answers no probe on that port.", port, shortList(nodes)))
		}
		if len(others) > 0 {
			lines = append(lines, fmt.Sprintf("%s to %s, because netcheck could not use that port.", port, shortList(others)))
		}
	}
	add("The path MTU to %s. It takes an open UDP port of netcheck's there, or else root here and an answer to ping.",
		func(p *peer) bool { return p.mtu.Measured == 0 })
	add("Connections from %s, because netcheck does not run there.", func(p *peer) bool { return !p.heard })
	add("Connections from %s, whose results could not reach this host. Read them there.", func(p *peer) bool { return p.heard && p.theirs == nil })
	return lines
}

// weighOtherPlugins says what follows if Calico, which was assumed, is not the cluster's plugin. A firewall that is right for
// Calico closes the port of Canal and Cilium, so that is only a note. A host on which the port is held has run one of those,
// which puts the assumption in doubt, and the run does not pass.
func (f findings) weighOtherPlugins(r *Report) {
	r.Notes = append(r.Notes, "Nothing says which network plugin the cluster has, so the ports are those of Calico, Rancher's default. "+
		"For another, give --cni.")
	i := slices.IndexFunc(f.ports, func(p Port) bool { return p.forOtherPlugins })
	if i < 0 {
		return
	}
	var blocked, held []string
	for to, row := range f.rows {
		if senders, _ := f.senders(to, func(p pathStatus) bool { return p.Ports[i] != untested && !p.Ports[i].isOpen() }); len(senders) > 0 {
			blocked = append(blocked, f.hosts[to].Name)
		}
		if row != nil && !f.alone && !row.IsNode && !row.Listening.has(i) {
			held = append(held, f.hosts[to].Name)
		}
	}
	if len(blocked) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%s to %s is blocked, which would break %s.", f.ports[i], shortList(blocked), f.ports[i].Use))
	}
	if len(held) > 0 {
		r.NotTested = append(r.NotTested, fmt.Sprintf("%s to %s, because netcheck could not use that port. What holds it may be %s, "+
			"so name the cluster's plugin with --cni.", f.ports[i], shortList(held), f.ports[i].Use))
	}
}

// remarks returns what is worth knowing and is no gap.
func (f findings) remarks() (lines []string) {
	if f.isNode && !f.alone {
		lines = append(lines, "This host is or was a node, so netcheck listened on none of its ports. If nothing runs here any more, use --force.")
	}
	for _, p := range f.peers {
		if p.mtu.Measured > 0 && !p.mtu.isHole() && p.mtu.Measured < p.mtu.Link {
			lines = append(lines, fmt.Sprintf("The path to %s carries %d bytes and this host's interface %d. The kernel knows that, "+
				"but a pod network takes its MTU from the interface, so set the CNI's MTU to fit the path.", p.Name, p.mtu.Measured, p.mtu.Link))
		}
	}
	otherSource := f.peersWhere(func(p *peer) bool {
		route, err := network.RouteTo(p.Address)
		return err == nil && !route.Local && f.source.ipFor(p.Address) != nil && route.Source != f.source.Addr
	})
	if otherSource != "" {
		lines = append(lines, fmt.Sprintf("The probes came from %s, but the route to %s gives other programs another source address. Allow that one too.", f.source, otherSource))
	}
	for _, address := range f.strangers {
		lines = append(lines, fmt.Sprintf("%s, which is not in the list, tried this host's ports and got no answer. It may be a peer behind NAT.", address))
	}
	return lines
}
