package netcheck

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

// peer is what this host knows of another. Apart from Host and index, its fields are guarded by the session's lock.
type peer struct {
	Host
	index int

	// heard means that netcheck is known to run there, from its own packets or from a third host's results.
	heard bool
	// isNode means that a kubelet runs there, so its ports belong to real services.
	isNode bool
	// left means that its netcheck has ended, and otherList that it was started with other peers or ports.
	left, otherList bool
	lastContact     time.Time

	// results and failures hold the latest result for each port, and how many probes of it have failed.
	results  []result
	failures []int
	received portSet
	mtu      pathMTU
	measured bool

	// theirs is the latest status that it sent, and delivered the latest of ours that it got. Either may be nil.
	theirs, delivered *status
}

// present reports whether the peer is known to be up and listening, so that a failed probe is the network's doing.
func (p *peer) present() bool { return p.heard || p.isNode }

// listensOn reports whether netcheck on the peer has said that it listens on a port.
func (p *peer) listensOn(port int) bool { return p.theirs != nil && p.theirs.Listening.has(port) }

// pending returns the ports of a peer that still have to be probed.
func (s *session) pending(p *peer) (ports []int) {
	if p.left || p.otherList {
		return nil
	}
	for i, port := range s.ports {
		// A running node's tunnel answers no probe, so silence on a UDP port means something only if netcheck listens on it.
		mute := port.Protocol == udp && !p.listensOn(i) && (p.isNode || p.theirs != nil)
		open := p.results[i] == answered || p.results[i] == accepted && !p.listensOn(i)
		if port.neededBetween(s.hosts[s.self], p.Host) && !mute && !open && p.failures[i] < tries {
			ports = append(ports, i)
		}
	}
	return ports
}

func (s *session) doneWith(p *peer) bool {
	return p.left || p.otherList || p.present() && p.measured && len(s.pending(p)) == 0
}

// answeredPort returns a port of that protocol on which the peer's netcheck has answered, or -1.
func (p *peer) answeredPort(ports []Port, protocol string) int {
	for i, port := range ports {
		if port.Protocol == protocol && p.results[i] == answered {
			return i
		}
	}
	return -1
}

// test probes one peer in rounds until ctx ends.
func (s *session) test(ctx context.Context, p *peer) {
	for {
		select {
		case s.turns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		s.probeRound(ctx, p)
		s.measureOnce(ctx, p)
		<-s.turns
		if retry.Sleep(ctx, roundPause) != nil {
			return
		}
	}
}

// probeRound probes each pending port once. It also dials a port that is known to work, to exchange results.
func (s *session) probeRound(ctx context.Context, p *peer) {
	s.mu.Lock()
	ports, wasPresent, channel := s.pending(p), p.present(), p.answeredPort(s.ports, tcp)
	if channel >= 0 && !p.left {
		ports = append(ports, channel)
	}
	s.mu.Unlock()

	results := make([]result, len(s.ports))
	var probes sync.WaitGroup
	for _, port := range ports {
		probes.Go(func() { results[port] = s.probe(ctx, p, port) })
	}
	probes.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	if channel >= 0 && results[channel] == refused {
		p.left = true
	}
	if p.left || ctx.Err() != nil {
		return
	}
	for _, port := range ports {
		s.record(p, port, results[port], wasPresent)
	}
}

// record notes the result of one probe. A failure counts only if the peer was present before the probe was sent.
func (s *session) record(p *peer, port int, r result, wasPresent bool) {
	switch {
	case r == accepted && p.listensOn(port):
		r = intercepted
	case r == accepted && s.ports[port].Number == kubeletPort && p.theirs == nil:
		p.isNode = true
	case r == refused && p.isNode && s.ports[port].onSomeNodes:
		// The refusal came back, so the way is open.
		r = accepted
	case r == refused && !p.isNode && p.theirs != nil && !p.listensOn(port):
		r = untested
	case r == answered:
		p.heard, p.lastContact = true, time.Now()
	}
	if p.results[port] == answered {
		return
	}
	p.results[port] = r
	if !r.isOpen() && wasPresent {
		p.failures[port]++
	}
}

// measureOnce measures the path MTU when the peer's ports have been tested.
func (s *session) measureOnce(ctx context.Context, p *peer) {
	s.mu.Lock()
	due := p.present() && !s.doneWith(p) && !p.measured && len(s.pending(p)) == 0
	port := p.answeredPort(s.ports, udp)
	s.mu.Unlock()
	if !due {
		return
	}
	var mtu pathMTU
	if port >= 0 {
		mtu = s.source.measureMTU(ctx, p.Address, s.ports[port].Number)
	}
	if mtu.Measured == 0 {
		mtu = s.source.measureMTU(ctx, p.Address, 0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.mtu, p.measured = mtu, true
}

// peerAt returns the peer that has an address. For any other address it returns nil, and keeps the address for the report.
func (s *session) peerAt(address netip.Addr) *peer {
	address = address.Unmap()
	if i := slices.IndexFunc(s.peers, func(p *peer) bool { return p.Address == address }); i >= 0 {
		return s.peers[i]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.strangers) < maxStrangers && !slices.Contains(s.strangers, address) {
		s.strangers = append(s.strangers, address)
	}
	return nil
}

func (s *session) noteDatagram(p *peer, port int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.heard, p.lastContact = true, time.Now()
	p.received.add(port)
}

func (s *session) noteStatus(p *peer, theirs status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.heard, p.lastContact = true, time.Now()
	if theirs.Digest != s.digest {
		p.otherList = true
		return
	}
	p.theirs, p.isNode = &theirs, theirs.IsNode
	for _, third := range s.peers {
		third.heard = third.heard || theirs.Paths[third.index].Heard
	}
	// A tunnel sends to the same port in both directions and needs no replies. So a UDP port is open if our probe arrived,
	// even if a stateless filter dropped the answer.
	for i, port := range s.ports {
		if port.Protocol == udp && theirs.Paths[s.self].Received.has(i) {
			p.results[i] = answered
		}
	}
}

func (s *session) noteDelivery(p *peer, ours status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.delivered = &ours
}

// status returns this host's results so far.
func (s *session) status() status {
	s.mu.Lock()
	defer s.mu.Unlock()
	ours := status{Digest: s.digest, IsNode: s.isNode, Listening: s.listening, Paths: make([]pathStatus, len(s.hosts))}
	ours.Paths[s.self].Ports = make([]result, len(s.ports))
	for _, p := range s.peers {
		ports := slices.Clone(p.results)
		for i, r := range ports {
			// A failure is not a result until it has been repeated.
			if !r.isOpen() && p.failures[i] < tries || s.ports[i].Protocol == udp && r != answered && p.theirs != nil && !p.listensOn(i) {
				ports[i] = untested
			}
		}
		ours.Paths[p.index] = pathStatus{Heard: p.heard, Done: s.doneWith(p), Received: p.received, Ports: ports, MTU: p.mtu}
	}
	return ours
}
