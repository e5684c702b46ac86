package netcheck

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
)

// Report is the outcome of a run.
type Report struct {
	// Self is this host's name in Hosts.
	Self  string `json:"self"`
	Hosts []Host `json:"hosts"`
	// Paths has this host's own paths, and those of every peer whose results arrived.
	Paths []Path `json:"paths"`
	Gaps  []Gap  `json:"gaps"`
	// NotTested says what could not be tested and why. Notes are findings that need not stop a cluster.
	NotTested []string `json:"notTested"`
	Notes     []string `json:"notes"`

	// allowUntested means that what is in NotTested was not asked for.
	allowUntested bool
}

// Path is the way from one host to another.
type Path struct {
	From  string       `json:"from"`
	To    string       `json:"to"`
	Ports []PortResult `json:"ports"`
	// MTU is the largest packet that arrived, or 0 if it could not be measured.
	MTU int `json:"mtu"`
	// MTUHole means that larger packets are lost, and the sender is not told.
	MTUHole bool `json:"mtuHole"`
}

// PortResult is the state of one port on one path.
type PortResult struct {
	Port
	State State `json:"state"`
}

// State is open, untested, or one of the ways in which a port is blocked: dropped, refused, unreachable and intercepted.
type State string

// The states in which a port is not known to be blocked.
const (
	Open     State = "open"
	Untested State = "untested"
)

var states = [...]State{
	untested: Untested, answered: Open, accepted: Open,
	dropped: "dropped", refused: "refused", unreachable: "unreachable", intercepted: "intercepted",
}

// Gap is one thing to put right. It covers every host that has the same trouble with one destination.
type Gap struct {
	Reason fault.Reason `json:"reason"`
	From   []string     `json:"from"`
	To     string       `json:"to"`
	// Port is of the form 9345/tcp. It is empty if the gap is not about one port.
	Port     string `json:"port,omitempty"`
	Observed string `json:"observed"`
	Remedy   string `json:"remedy"`
}

// Unmet returns an error that sums up the gaps, or else what was not tested. It is nil only if some port was seen open.
func (r *Report) Unmet() error {
	if len(r.Gaps) == 0 {
		return r.untested()
	}
	first := r.Gaps[0]
	if len(r.Gaps) == 1 {
		return fault.Check.New(first.Reason, "%s", first.Observed).Fix(first.Remedy)
	}
	return fault.Check.New(first.Reason, "the network has %d gaps, and the first is that %s", len(r.Gaps), first.Observed).Fix(first.Remedy)
}

func (r *Report) untested() error {
	sawOpen := slices.ContainsFunc(r.Paths, func(path Path) bool {
		return slices.ContainsFunc(path.Ports, func(p PortResult) bool { return p.State == Open })
	})
	switch {
	case !sawOpen:
		return fault.Check.New(reasonUntested, "no port was tested").Fix("Name at least one other host that is up.")
	case len(r.NotTested) == 0 || r.allowUntested:
		return nil
	}
	return fault.Check.New(reasonUntested, "no gap was found, but this was not tested: %s", strings.Join(r.NotTested, " ")).
		Fix("Free any port that is held, and run netcheck as root on every host. A running node can answer only in part: to accept that, use --allow-untested.")
}

const reasonUntested fault.Reason = "netcheck-untested"

// report is called once every goroutine of the session has ended.
func (s *session) report() *Report {
	r := &Report{Self: s.hosts[s.self].Name, Hosts: s.hosts, Paths: []Path{}, Gaps: []Gap{}, NotTested: []string{}, Notes: append([]string{}, s.notes...)}
	rows := make([]*status, len(s.hosts))
	rows[s.self] = new(s.status())
	for _, p := range s.peers {
		rows[p.index] = p.theirs
	}
	for from, row := range rows {
		for to := range s.hosts {
			if row != nil && to != from {
				r.Paths = append(r.Paths, s.path(from, to, row.Paths[to]))
			}
		}
	}
	for to := range s.hosts {
		r.Gaps = slices.Concat(r.Gaps, s.portGaps(rows, to), s.mtuGaps(rows, to))
	}
	r.Gaps = append(r.Gaps, s.peerGaps()...)
	r.NotTested = append(r.NotTested, s.notTested(r.Paths)...)
	r.Notes = append(r.Notes, s.remarks()...)
	return r
}

func (s *session) path(from, to int, found pathStatus) Path {
	path := Path{From: s.hosts[from].Name, To: s.hosts[to].Name, MTU: found.MTU.Measured, MTUHole: found.MTU.isHole()}
	for i, port := range s.ports {
		if port.neededBetween(s.hosts[from], s.hosts[to]) {
			path.Ports = append(path.Ports, PortResult{port, states[found.Ports[i]]})
		}
	}
	return path
}

// senders returns the names and addresses of the hosts whose path to one host fits.
func (s *session) senders(rows []*status, to int, fits func(pathStatus) bool) (names, addresses []string) {
	for from, row := range rows {
		if row == nil || from == to || !fits(row.Paths[to]) {
			continue
		}
		address := s.hosts[from].Address
		if from == s.self && !s.source.IsValid() && (!address.IsValid() || address.IsLoopback()) {
			route, _ := network.RouteTo(s.hosts[to].Address)
			address = route.Source
		}
		names = append(names, s.hosts[from].Name)
		if address.IsValid() {
			addresses = append(addresses, address.String())
		} else {
			addresses = append(addresses, s.hosts[from].Name)
		}
	}
	return names, addresses
}

func (s *session) portGaps(rows []*status, to int) (gaps []Gap) {
	target := s.hosts[to].Name
	for i, port := range s.ports {
		for _, failure := range []result{dropped, refused, unreachable, intercepted} {
			names, addresses := s.senders(rows, to, func(p pathStatus) bool { return p.Ports[i] == failure })
			if len(names) == 0 {
				continue
			}
			gap := Gap{Reason: "netcheck-port-blocked", From: names, To: target, Port: port.String()}
			gap.Observed = fmt.Sprintf("%s, for %s, is %s from %s to %s", port, port.Use, states[failure], strings.Join(names, ", "), target)
			gap.Remedy = fmt.Sprintf("Allow %s port %d from %s to %s.", strings.ToUpper(port.Protocol), port.Number, strings.Join(addresses, ", "), target)
			switch {
			case failure == refused && s.isNodeAt(to):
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

func (s *session) mtuGaps(rows []*status, to int) (gaps []Gap) {
	var holes []pathMTU
	for _, row := range rows {
		if row != nil && row.Paths[to].MTU.isHole() && !slices.Contains(holes, row.Paths[to].MTU) {
			holes = append(holes, row.Paths[to].MTU)
		}
	}
	for _, hole := range holes {
		names, _ := s.senders(rows, to, func(p pathStatus) bool { return p.MTU == hole })
		gaps = append(gaps, Gap{
			Reason: "netcheck-mtu-hole", From: names, To: s.hosts[to].Name,
			Observed: fmt.Sprintf("packets of more than %d bytes from %s to %s are lost without notice, and the sender's MTU is %d",
				hole.Measured, strings.Join(names, ", "), s.hosts[to].Name, hole.Route),
			Remedy: fmt.Sprintf("Set the MTU of the hosts' interfaces to %d, or raise that of the tunnel or switch between them to %d.", hole.Measured, hole.Route),
		})
	}
	return gaps
}

// peerGaps reports the peers that could not be tested. That fails the run, because nothing is known of the way to them.
func (s *session) peerGaps() (gaps []Gap) {
	for _, p := range s.peers {
		gap := Gap{From: []string{s.hosts[s.self].Name}, To: p.Name}
		switch {
		case p.otherList:
			gap.Reason, gap.Observed = "netcheck-lists-differ", "netcheck on "+p.Name+" was started with other peers, roles or ports"
			gap.Remedy = "Start it with the same arguments on every host."
		case !p.present():
			gap.Reason, gap.Observed = "netcheck-peer-silent", "no host heard from netcheck on "+p.Name
			gap.Remedy = "Start it there with the same list, within --timeout of the others. If it did run, allow " + s.portsOf(p) + " to " + p.Name + "."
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

func (s *session) portsOf(p *peer) string {
	var needed []string
	for _, port := range s.ports {
		if port.neededBetween(s.hosts[s.self], p.Host) {
			needed = append(needed, port.String())
		}
	}
	return strings.Join(needed, ", ")
}

// peersWhere names the peers that fit.
func (s *session) peersWhere(fits func(*peer) bool) string {
	var names []string
	for _, p := range s.peers {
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
func (s *session) isNodeAt(index int) bool {
	return index == s.self && s.isNode || slices.ContainsFunc(s.peers, func(p *peer) bool { return p.index == index && p.isNode })
}

// wasSkipped reports whether any host's path to one host has a port untested. A peer whose test did not finish has a gap instead.
func (s *session) wasSkipped(paths []Path, to int, port Port) bool {
	if slices.ContainsFunc(s.peers, func(p *peer) bool { return p.index == to && !p.measured }) {
		return false
	}
	return slices.ContainsFunc(paths, func(path Path) bool {
		return path.To == s.hosts[to].Name && slices.ContainsFunc(path.Ports, func(r PortResult) bool { return r.String() == port.String() && r.State == Untested })
	})
}

func (s *session) notTested(paths []Path) (lines []string) {
	add := func(format string, fits func(*peer) bool) {
		if names := s.peersWhere(func(p *peer) bool { return p.measured && fits(p) }); names != "" {
			lines = append(lines, fmt.Sprintf(format, names))
		}
	}
	for _, port := range s.ports {
		var nodes, others []string
		for i, host := range s.hosts {
			switch {
			case !s.wasSkipped(paths, i, port):
			case s.isNodeAt(i):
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

// remarks returns what is worth knowing and is no gap.
func (s *session) remarks() (lines []string) {
	if s.isNode && !s.alone {
		lines = append(lines, "This host is or was a node, so netcheck listened on none of its ports. If nothing runs here any more, use --force.")
	}
	for _, p := range s.peers {
		if p.mtu.Measured > 0 && !p.mtu.isHole() && p.mtu.Measured < p.mtu.Link {
			lines = append(lines, fmt.Sprintf("The path to %s carries %d bytes and this host's interface %d. The kernel knows that, "+
				"but a pod network takes its MTU from the interface, so set the CNI's MTU to fit the path.", p.Name, p.mtu.Measured, p.mtu.Link))
		}
	}
	otherSource := s.peersWhere(func(p *peer) bool {
		route, err := network.RouteTo(p.Address)
		return err == nil && !route.Local && s.sourceFor(p.Address) != nil && route.Source != s.source
	})
	if otherSource != "" {
		lines = append(lines, fmt.Sprintf("The probes came from %s, but the route to %s gives other programs another source address. Allow that one too.", s.source, otherSource))
	}
	for _, address := range s.strangers {
		lines = append(lines, fmt.Sprintf("%s, which is not in the list, tried this host's ports and got no answer. It may be a peer behind NAT.", address))
	}
	return lines
}
