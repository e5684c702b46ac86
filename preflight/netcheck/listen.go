package netcheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/retry"
)

// smallSegments keeps TCP segments so small that hosts can exchange results across the very MTU hole that they are to report.
func smallSegments(_, _ string, conn syscall.RawConn) error {
	return setOption(conn, unix.IPPROTO_TCP, unix.TCP_MAXSEG, 536)
}

func setOption(conn syscall.RawConn, level, option, value int) (err error) {
	controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, value) })
	return errors.Join(controlErr, err)
}

// listen opens every port of this host's roles that is free, and serves it until ctx ends.
// It returns before any probe is sent, so a host that has been heard from has all its ports open.
func (s *session) listen(ctx context.Context) {
	for i, port := range s.ports {
		if !s.hosts[s.self].hasAny(port.to) {
			continue
		}
		err := s.open(ctx, i)
		if cause, ok := errors.AsType[*os.SyscallError](err); ok {
			err = cause.Err
		}
		s.mu.Lock()
		if err == nil {
			s.listening.add(i)
		} else {
			s.notes = append(s.notes, fmt.Sprintf("This host could not listen on %s: %v.", port, err))
		}
		s.mu.Unlock()
	}
}

func (s *session) open(ctx context.Context, port int) error {
	address := ":" + strconv.Itoa(int(s.ports[port].Number))
	if s.source.IsValid() {
		address = netip.AddrPortFrom(s.source.Addr, s.ports[port].Number).String()
	}
	if s.ports[port].Protocol == udp {
		conn, err := new(net.ListenConfig).ListenPacket(ctx, udp, address)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		s.servers = append(s.servers, func() { s.answerDatagrams(conn.(*net.UDPConn), port) })
		return nil
	}
	config := net.ListenConfig{Control: smallSegments}
	// A Multipath TCP socket, which is Go's default for listeners, does not take TCP_MAXSEG.
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, tcp, address)
	if err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, 2*MaxHosts)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	s.servers = append(s.servers, func() { s.answerConnections(ctx, listener) })
	return nil
}

func (s *session) answerDatagrams(conn *net.UDPConn, port int) {
	// Only the start of a probe is read. The kernel discards its padding.
	packet := make([]byte, smallestDatagram)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(packet)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		size, isProbe := parseDatagram(probeMark, packet[:max(n, 0)])
		if !isProbe {
			continue
		}
		if p := s.peerAt(from.Addr()); p != nil {
			s.noteDatagram(p, port)
			_, _ = conn.WriteToUDPAddrPort(datagram(answerMark, size, 0), from)
		}
	}
}

func (s *session) answerConnections(ctx context.Context, listener net.Listener) {
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			_ = retry.Sleep(ctx, roundPause)
			continue
		}
		s.workers.Go(func() {
			defer conn.Close()
			if p := s.peerAt(conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()); p != nil {
				s.answer(conn, p)
			}
		})
	}
}

func (s *session) answer(conn net.Conn, p *peer) {
	_ = conn.SetDeadline(time.Now().Add(2 * probeTimeout))
	if _, err := io.WriteString(conn, greeting); err != nil {
		return
	}
	theirs, err := s.readStatus(conn)
	if err != nil {
		return
	}
	s.noteStatus(p, theirs)
	ours := s.status()
	if json.NewEncoder(conn).Encode(ours) == nil {
		s.noteDelivery(p, ours)
	}
}
