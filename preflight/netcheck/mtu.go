package netcheck

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/network"
)

const (
	// smallestMTU is the size of packet that every IPv4 host must take, and where the search starts.
	smallestMTU = 576
	// largestMTU is the most that the length of an IPv4 packet can be.
	largestMTU = 65535
	// sizesPerRound probes are sent at once, so that three rounds find any MTU up to 9000.
	sizesPerRound = 24
	// sizeTimeout is how long the answers to one round are waited for.
	sizeTimeout = 700 * time.Millisecond
	// transportHeader is the length of a UDP header, and of an ICMP echo's.
	transportHeader = 8
)

// pathMTU is a measurement. It is zero if none could be made.
type pathMTU struct {
	// Measured is the largest packet that arrived.
	Measured int `json:"measured"`
	// Route is the largest that the kernel would send, after any ICMP message that the probes caused.
	Route int `json:"route"`
	// Link is the MTU of the interface, from which a pod network takes its own.
	Link int `json:"link"`
}

// isHole reports whether packets that the sender takes to be small enough are lost, and nothing tells it so.
func (m pathMTU) isHole() bool { return m.Measured > 0 && m.Measured < m.Route }

// neverFragment makes a socket send every packet whole, even one that is larger than a path MTU which the kernel has learnt.
func neverFragment(to netip.Addr) func(_, _ string, conn syscall.RawConn) error {
	return func(_, _ string, conn syscall.RawConn) error {
		if to.Is4() {
			return setOption(conn, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
		}
		return setOption(conn, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE)
	}
}

// sizer sends packets of a chosen size and learns which arrived. A size is that of the payload.
type sizer struct {
	net.Conn
	encode func(size int) []byte
	// receive returns the size that the next packet confirms, or 0 if that packet is no answer.
	receive func() (size int, err error)
}

// measureMTU finds the largest packet that reaches a peer. It uses netcheck's own UDP port there, or ping if udpPort is 0.
func (s source) measureMTU(ctx context.Context, to netip.Addr, udpPort uint16) pathMTU {
	route, err := network.RouteTo(to)
	if err != nil {
		return pathMTU{}
	}
	var z sizer
	if udpPort != 0 {
		z, err = s.udpSizer(ctx, netip.AddrPortFrom(to, udpPort))
	} else {
		z, err = s.pingSizer(ctx, to)
	}
	if err != nil {
		return pathMTU{}
	}
	defer z.Close()
	defer context.AfterFunc(ctx, func() { _ = z.Close() })()
	headers := ipv4.HeaderLen + transportHeader
	if to.Is6() {
		headers = ipv6.HeaderLen + transportHeader
	}
	payload := searchLargest(smallestMTU-headers, min(route.MTU, largestMTU)-headers, z.largestOf)
	after, err := network.RouteTo(to)
	if payload == 0 || err != nil || ctx.Err() != nil {
		return pathMTU{}
	}
	return pathMTU{Measured: payload + headers, Route: min(after.MTU, largestMTU), Link: min(after.LinkMTU, largestMTU)}
}

// searchLargest returns the largest size from low to high that arrives, or 0 if that cannot be told.
// largestOf sends a packet of each size, and returns the largest that arrived or 0.
//
// A lost packet must not pass for a limit. So a limit counts only once the next size up, and the largest, have been lost in
// several rounds in which a packet of the limit's size did arrive.
func searchLargest(low, high int, largestOf func(sizes []int) int) int {
	best, ceiling := 0, high
	for confirmed, silent := 0, 0; best < high && confirmed < tries; {
		floor := max(best, low)
		sizes := []int{floor}
		if best > 0 {
			for i := range sizesPerRound {
				sizes = append(sizes, floor+1+(ceiling-floor-1)*i/(sizesPerRound-1))
			}
		}
		sizes = slices.Compact(append(sizes, high))
		switch got := largestOf(sizes); {
		case got < floor:
			silent++
			if silent == 2*tries || best == 0 && silent == tries {
				return 0
			}
		case got == best:
			confirmed++
			ceiling = best + 1
		default:
			best, confirmed, ceiling = got, 0, high
			// The next size that was tried and lost bounds the search. If the limit's own neighbour has just got through
			// after all, the earlier bound came from a lost packet, and the next size is the largest again.
			if i := slices.IndexFunc(sizes, func(size int) bool { return size > got }); i >= 0 {
				ceiling = sizes[i]
			}
		}
	}
	return best
}

// largestOf sends one packet of each size, in rising order, and returns the largest size that is confirmed in time.
func (z sizer) largestOf(sizes []int) (largest int) {
	_ = z.SetDeadline(time.Now().Add(sizeTimeout))
	for _, size := range sizes {
		// A router's ICMP message about an earlier packet is reported by the next call, which then sends nothing.
		if _, err := z.Write(z.encode(size)); err != nil {
			_, _ = z.Write(z.encode(size))
		}
	}
	for largest < sizes[len(sizes)-1] {
		size, err := z.receive()
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			break
		}
		// An answer to an earlier round is as good as one to this round.
		largest = max(largest, min(size, sizes[len(sizes)-1]))
	}
	return largest
}

func (s source) udpSizer(ctx context.Context, to netip.AddrPort) (sizer, error) {
	conn, err := s.dialUDP(ctx, to)
	packet := make([]byte, smallestDatagram)
	return sizer{
		Conn:   conn,
		encode: func(size int) []byte { return datagram(probeMark, size, size) },
		receive: func() (int, error) {
			n, err := conn.Read(packet)
			size, _ := parseDatagram(answerMark, packet[:n])
			return size, err
		},
	}, err
}

// pingSizer needs the right to open a raw socket. An echo comes back at full size, so it tests the way back too.
func (s source) pingSizer(ctx context.Context, to netip.Addr) (sizer, error) {
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	dialer := net.Dialer{LocalAddr: &net.IPAddr{IP: s.ipFor(to)}, Control: neverFragment(to)}
	conn, err := dialer.DialContext(ctx, network, to.String())
	id, packet := rand.IntN(1<<16), make([]byte, 64)
	return sizer{
		Conn: conn,
		encode: func(size int) []byte {
			raw, _ := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: id, Seq: size, Data: make([]byte, size)}}).Marshal(nil)
			return raw
		},
		receive: func() (int, error) {
			n, _, err := conn.(*net.IPConn).ReadFrom(packet)
			if err != nil {
				return 0, err
			}
			message, err := icmp.ParseMessage(reply.Protocol(), packet[:n])
			if err != nil {
				return 0, err
			}
			if echo, ok := message.Body.(*icmp.Echo); ok && message.Type == reply && echo.ID == id {
				return echo.Seq, nil
			}
			return 0, nil
		},
	}, err
}
