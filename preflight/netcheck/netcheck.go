// Package netcheck tests the network between a cluster's hosts: the TCP and UDP ports of their roles, and the path MTU.
//
// Before a cluster exists, it runs on every host with the same list. Each listens on the ports of its own roles and probes
// the others'. The hosts exchange their results over whichever TCP port works, so each can print the whole matrix.
// Against a running cluster it runs on one host, listens on nothing, and dials the real services.
//
// It sends only to the hosts in its list and answers only them. Nothing authenticates a peer but its address.
package netcheck

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
)

const (
	// A port is blocked once this many probes have failed, each of which waits for probeTimeout.
	tries        = 3
	probeTimeout = 2 * time.Second
	roundPause   = 400 * time.Millisecond
	// linger is how long a host that has finished stays for a peer which has fallen silent without saying that it has too.
	linger = 3 * (probeTimeout + roundPause)
	// overtime is how long the tests may go on after the wait for peers has ended.
	overtime = time.Minute
	// maxStrangers is how many unlisted addresses the report names.
	maxStrangers = 5
)

// Options says what to test.
type Options struct {
	Hosts   []Host
	Network Network
	// Self is this host's name or address in Hosts. It is needed only if no interface has that address, as behind NAT.
	Self string
	// Running means that Hosts are the nodes of a running cluster, on which netcheck has not been started.
	// This host need not be among them. If it is not, it is tested with Roles, or else as a worker.
	Running bool
	Roles   []string
	// IsNode means that this host belongs to a cluster. It then listens on nothing, because a service that is restarting
	// would find its port taken.
	IsNode bool
	// AllowUntested lets a run pass in which something could not be tested.
	AllowUntested bool
	// Wait is how long to wait for netcheck to be started on the other hosts.
	Wait time.Duration
}

// session is one run on one host.
type session struct {
	hosts  []Host
	ports  []Port
	digest string
	// self is this host's index in hosts, and peers are all the others.
	self          int
	peers         []*peer
	source        source
	alone, isNode bool

	// servers answer on the open ports. They are started once every port is open.
	servers []func()
	workers sync.WaitGroup
	// turns bounds how many peers are probed at once, which matters in a large running cluster.
	turns chan struct{}

	mu        sync.Mutex
	listening portSet
	strangers []netip.Addr
	notes     []string
}

// Run tests the network, and ends by itself no later than a minute after o.Wait. What it finds wrong is in the report.
func Run(ctx context.Context, o Options) (*Report, error) {
	s, err := newSession(o)
	if err != nil {
		return nil, err
	}
	testing, stop := context.WithTimeout(ctx, o.Wait+overtime)
	defer stop()
	if !s.alone && !s.isNode {
		s.listen(testing)
	}
	for _, serve := range s.servers {
		s.workers.Go(serve)
	}
	for _, p := range s.peers {
		s.workers.Go(func() { s.test(testing, p) })
	}
	s.awaitEnd(testing, time.Now().Add(o.Wait))
	stop()
	s.workers.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	report := s.findings(o.Network).report()
	report.allowUntested = o.AllowUntested
	report.NotTested = append(report.NotTested, o.Network.notTested()...)
	return report, nil
}

func newSession(o Options) (*session, error) {
	ports, err := o.Network.Ports()
	if err != nil {
		return nil, err
	}
	self, err := findSelf(o.Hosts, o.Self)
	if err != nil {
		return nil, err
	}
	s := &session{hosts: o.Hosts, ports: ports, self: self, alone: o.Running, isNode: o.IsNode, turns: make(chan struct{}, 2*MaxHosts)}
	switch {
	case self < 0 && !o.Running:
		return nil, fault.Usage.New("netcheck-bad-peers", "this host is not among the peers").
			Fix("Give every host the same list, which includes itself. Behind NAT, say which peer this host is with --self.")
	case self < 0:
		outsider := Host{Name: "this host", Roles: o.Roles}
		if len(o.Roles) == 0 {
			outsider.Roles = []string{role.Worker}
		}
		s.self, s.hosts = len(o.Hosts), append(slices.Clone(o.Hosts), outsider)
	case len(o.Hosts) == 1 && !o.Running:
		return nil, fault.Usage.New("netcheck-bad-peers", "this host is the only peer").Fix(peerForm)
	}
	s.digest = digestOf(s.hosts, ports)
	for i, host := range s.hosts {
		if i != s.self {
			s.peers = append(s.peers, &peer{Host: host, index: i, isNode: o.Running, results: make([]result, len(ports)), failures: make([]int, len(ports))})
		}
	}
	// Debian's /etc/hosts gives a host's own name a loopback address, at which no other host can reach it.
	own := s.hosts[s.self].Address
	onLoopback := !slices.ContainsFunc(s.hosts, func(h Host) bool { return !h.Address.IsLoopback() })
	if own.IsValid() && isLocal(own) && (!own.IsLoopback() || onLoopback) {
		s.source = source{own}
	}
	return s, nil
}

// awaitEnd returns once this host has all its results and no peer needs it any longer, or when ctx ends.
func (s *session) awaitEnd(ctx context.Context, waitUntil time.Time) {
	lastBusy := time.Now()
	for retry.Sleep(ctx, roundPause/4) == nil {
		missing, busy := s.outstanding()
		waiting := len(missing) > 0 && time.Now().Before(waitUntil)
		if waiting {
			retry.Say(ctx, "netcheck-waiting", "netcheck to be started on "+strings.Join(missing, ", "))
		}
		if busy {
			lastBusy = time.Now()
		}
		if !waiting && !busy && !s.neededByPeers(lastBusy) {
			return
		}
	}
}

// outstanding returns the peers that have shown no sign of life, and whether any other is still being tested.
func (s *session) outstanding() (missing []string, busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		if !p.present() {
			missing = append(missing, p.Name)
		}
		busy = busy || p.present() && !s.doneWith(p)
	}
	return missing, busy
}

// neededByPeers reports whether some peer's final results have yet to arrive here, or ours there.
func (s *session) neededByPeers(finished time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	isFinal := func(st *status, sender int) bool {
		return st != nil && (sender == s.self || st.Paths[s.self].Done) && !slices.ContainsFunc(s.peers, func(p *peer) bool {
			return p.index != sender && p.present() && !st.Paths[p.index].Done
		})
	}
	return slices.ContainsFunc(s.peers, func(p *peer) bool {
		silent := time.Since(finished) > linger && time.Since(p.lastContact) > linger
		return p.heard && !p.left && !p.otherList && !silent && !(isFinal(p.theirs, p.index) && isFinal(p.delivered, s.self))
	})
}
