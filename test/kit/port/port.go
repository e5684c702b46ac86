// Package port keeps TCP ports for tests whose servers stop and start. A port that is merely closed can go to any other
// connection or listener on the machine.
package port

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// Reserve returns the address of a port on an IPv4 address. It refuses connections until somebody listens on it, and the kernel
// hands it to nobody else while this process lives.
func Reserve(ip string) (address string, err error) {
	host, err := netip.ParseAddr(ip)
	if err != nil {
		return "", err
	}
	// A socket that is bound and does not listen keeps the port. SO_REUSEADDR lets a listener that names the port share it.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, &unix.SockaddrInet4{Addr: host.As4()}))
	bound, unnamed := unix.Getsockname(fd)
	if err = errors.Join(err, unnamed); err != nil {
		return "", errors.Join(err, unix.Close(fd))
	}
	return netip.AddrPortFrom(host, uint16(bound.(*unix.SockaddrInet4).Port)).String(), nil
}

// Listen is net.Listen for a listener that has stopped listening by the time that Close returns.
func Listen(address string) (net.Listener, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	raw, err := l.(syscall.Conn).SyscallConn()
	return listener{l, raw}, err
}

type listener struct {
	net.Listener
	raw syscall.RawConn
}

// Close shuts the socket down first. Closing alone would leave it listening in any program that is just being started, which has
// a copy of every socket until it has been loaded.
func (l listener) Close() error {
	_ = l.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) })
	return l.Listener.Close()
}
