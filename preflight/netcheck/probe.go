package netcheck

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// result is how a probe of one port ended. The values are sent to peers, so their order is fixed.
type result uint8

const (
	untested result = iota
	// answered means that netcheck on the peer got the probe.
	answered
	// accepted means that something other than netcheck took the connection.
	accepted
	dropped
	refused
	unreachable
	// intercepted means that something else took the connection although netcheck listens on that port of the peer.
	intercepted
	lastResult = intercepted
)

func (r result) isOpen() bool { return r == answered || r == accepted }

func resultOf(err error) result {
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return dropped
	}
	switch {
	// This host's own firewall makes the sending of a datagram fail with EPERM.
	case errors.Is(err, syscall.EPERM):
		return dropped
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET):
		return refused
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EACCES), errors.Is(err, syscall.EINVAL):
		return unreachable
	}
	// The trouble is this host's own, such as too many open files, and says nothing about the path.
	return untested
}

// source sends probes from this host's address in the list. The address is not valid if no interface has it.
type source struct{ netip.Addr }

// ipFor returns the address to send from, which is the one that the peers know this host by. It is nil if the kernel
// must choose, as it must behind NAT.
func (s source) ipFor(to netip.Addr) net.IP {
	if !s.IsValid() || s.Is4() != to.Is4() {
		return nil
	}
	return s.AsSlice()
}

func (s *session) probe(ctx context.Context, p *peer, port int) result {
	to := netip.AddrPortFrom(p.Address, s.ports[port].Number)
	if s.ports[port].Protocol == udp {
		return s.source.probeUDP(ctx, to)
	}
	dialer := net.Dialer{Timeout: probeTimeout, LocalAddr: &net.TCPAddr{IP: s.source.ipFor(p.Address)}, Control: smallSegments}
	conn, err := dialer.DialContext(ctx, tcp, to.String())
	if err != nil {
		return resultOf(err)
	}
	defer conn.Close()
	if s.alone {
		return accepted
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	first := make([]byte, len(greeting))
	_, err = io.ReadFull(conn, first)
	if to.Port() == kubeletPort && errors.Is(err, io.EOF) {
		// A kubelet would wait for a TLS handshake. It is netcheck that hangs up, on an address that is not in its list.
		return intercepted
	}
	if string(first) != greeting {
		return accepted
	}
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	ours := s.status()
	if json.NewEncoder(conn).Encode(ours) != nil {
		return answered
	}
	if theirs, err := s.readStatus(conn); err == nil {
		s.noteStatus(p, theirs)
		s.noteDelivery(p, ours)
	}
	return answered
}

func (s source) probeUDP(ctx context.Context, to netip.AddrPort) result {
	conn, err := s.dialUDP(ctx, to)
	if err != nil {
		return resultOf(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	if _, err := conn.Write(datagram(probeMark, smallestDatagram, 0)); err != nil {
		return resultOf(err)
	}
	packet := make([]byte, smallestDatagram)
	for {
		n, err := conn.Read(packet)
		if err != nil {
			return resultOf(err)
		}
		if _, ok := parseDatagram(answerMark, packet[:n]); ok {
			return answered
		}
	}
}

func (s source) dialUDP(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: s.ipFor(to.Addr())}, Control: neverFragment(to.Addr())}
	return dialer.DialContext(ctx, udp, to.String())
}
