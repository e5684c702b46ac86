package trial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// maxSources keeps the number of sockets well under the usual limit of open files.
	maxSources = 64
	// arrivalTime is how long a packet gets to cross a veth pair, which the kernel nearly always does before the call that sends it returns.
	arrivalTime = 150 * time.Millisecond
	peerLink    = "nodegate-peer"
)

// Port is a port on which other nodes must reach this one.
type Port struct {
	UDP    bool
	Number int
}

// Way is how other nodes reach this one: from some addresses, through a network card, to the node's address.
type Way struct {
	From      []netip.Addr
	Interface string
	To        netip.Addr
}

// Shut returns the ports that the rules let none of the way's sources reach. It loads the rules into a throw-away
// namespace whose card has the name and address of the host's, and connects from a second namespace.
// So the host's own links, rules, counters and logs stay as they are.
func (r *Ruleset) Shut(ctx context.Context, way Way, ports []Port) (shut []Port, err error) {
	if !turnsAway.MatchString(r.text()) {
		return nil, nil
	}
	if beyondLab.MatchString(r.text()) {
		return nil, untried(errors.New("the rules depend on more than addresses and ports"))
	}
	if len(way.From) == 0 || len(way.From) > maxSources {
		return nil, untried(errors.New("the rules name too many addresses"))
	}
	lab := &lab{way: way}
	defer lab.close()
	err = Isolated(unix.CLONE_NEWNET, func() error {
		if err := lab.build(); err != nil {
			return err
		}
		if err := lab.awaitLink(); err != nil {
			return err
		}
		if err := r.load(ctx); err != nil {
			return err
		}
		shut, err = lab.knock(ports, arrivalTime)
		return err
	})
	if err != nil {
		return nil, untried(err)
	}
	return shut, nil
}

// lab is two network namespaces with a veth pair between them. Its methods run on the thread that plays the node.
type lab struct {
	way Way
	// peer is the namespace that plays the other nodes, and open holds every descriptor to close.
	peer int
	open []int
}

func (l *lab) close() {
	for _, fd := range l.open {
		_ = unix.Close(fd)
	}
}

func (l *lab) keep(fd int, err error) (int, error) {
	if err == nil {
		l.open = append(l.open, fd)
	}
	return fd, err
}

func (l *lab) asPeer(do func() error) error {
	return Isolated(0, func() error {
		if err := unix.Setns(l.peer, unix.CLONE_NEWNET); err != nil {
			return err
		}
		return do()
	})
}

func (l *lab) build() error {
	err := Isolated(unix.CLONE_NEWNET, func() (err error) {
		l.peer, err = l.keep(unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0))
		return err
	})
	if err != nil {
		return err
	}
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.PeerNamespace = l.way.Interface, peerLink, netlink.NsFd(l.peer)
	if err := netlink.LinkAdd(pair); err != nil {
		return err
	}
	return errors.Join(bringUp(l.way.Interface, l.way.To), l.asPeer(func() error { return bringUp(peerLink, l.way.From...) }))
}

// awaitLink returns once a packet has crossed the pair. The kernel readies links and IPv6 addresses in the background, and a
// port that seemed shut before then would say nothing about the rules.
func (l *lab) awaitLink() error {
	const tries, firstPort = 10, 40000
	for try := range tries {
		if lost, err := l.knock([]Port{{UDP: true, Number: firstPort + try}}, arrivalTime*time.Duration(try)/tries); err != nil || len(lost) == 0 {
			return err
		}
	}
	return errors.New("no packet crosses a veth pair")
}

// bringUp gives a link its addresses, and the default route.
func bringUp(name string, addrs ...netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	bits := addrs[0].BitLen()
	// With one hardware address on both ends, no packet waits for ARP, which repeats a lost question only after a second.
	err = errors.Join(netlink.LinkSetHardwareAddr(link, net.HardwareAddr{2, 0, 0, 0, 0, 1}), netlink.LinkSetARPOff(link), netlink.LinkSetUp(link))
	for _, addr := range addrs {
		single := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, bits)}
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: single, Flags: unix.IFA_F_NODAD}))
	}
	everywhere := &net.IPNet{IP: make(net.IP, bits/8), Mask: net.CIDRMask(0, bits)}
	return errors.Join(err, netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: everywhere}))
}

// knock listens on each port, sends to it from each source, and returns the ports at which nothing arrived.
func (l *lab) knock(ports []Port, patience time.Duration) (shut []Port, err error) {
	var listeners []unix.PollFd
	for _, port := range ports {
		fd, err := l.socket(port.UDP, l.way.To, port.Number)
		if err == nil && !port.UDP {
			err = unix.Listen(fd, maxSources)
		}
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	if err := l.asPeer(func() error { return l.send(ports) }); err != nil {
		return nil, err
	}
	// A listener is readable once it has a datagram, or a connection whose handshake has gone both ways.
	silent := func(listener unix.PollFd) bool { return listener.Revents&unix.POLLIN == 0 }
	for end := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		last := time.Now().After(end)
		if _, err := unix.Poll(listeners, 0); err == nil && (last || !slices.ContainsFunc(listeners, silent)) {
			break
		} else if err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
	for i, listener := range listeners {
		if silent(listener) {
			shut = append(shut, ports[i])
		}
	}
	return shut, nil
}

func (l *lab) send(ports []Port) error {
	for _, port := range ports {
		for _, source := range l.way.From {
			fd, err := l.socket(port.UDP, source, 0)
			if err != nil {
				return err
			}
			// Only what arrives counts, so the errors of a connection that is under way or refused do not matter.
			_ = unix.Connect(fd, socketAddress(l.way.To, port.Number))
			if port.UDP {
				_, _ = unix.Write(fd, []byte{0})
			}
		}
	}
	return nil
}

// socket returns a bound socket that does not block, in the calling thread's namespace.
func (l *lab) socket(udp bool, addr netip.Addr, port int) (int, error) {
	family, kind := unix.AF_INET, unix.SOCK_STREAM
	if addr.Is6() {
		family = unix.AF_INET6
	}
	if udp {
		kind = unix.SOCK_DGRAM
	}
	fd, err := l.keep(unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	if err != nil {
		return 0, err
	}
	// A reset on closing frees the namespaces at once. A connection that lingered would keep them for minutes.
	return fd, errors.Join(unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Bind(fd, socketAddress(addr, port)))
}

func socketAddress(addr netip.Addr, port int) unix.Sockaddr {
	if addr.Is6() {
		return &unix.SockaddrInet6{Addr: addr.As16(), Port: port}
	}
	return &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
}
