package rke1

import (
	"net"
	"strings"
	"sync"
	"time"
)

// usage records how the server uses our tunnel. It is safe for concurrent use.
type usage struct {
	mu sync.Mutex
	// dialled is set by any connection. open and last count only those that provision the host.
	dialled bool
	open    int
	last    time.Time
}

// provisions reports whether a connection to this address is part of provisioning. Until the cluster's own agent connects,
// Rancher also reaches the Kubernetes API through a node's tunnel (rancher/rancher v2.11.3, pkg/dialer/factory.go). Its
// watches there never end, and it opens them again if they are cut.
func provisions(network, address string) bool {
	return network != "tcp" || !strings.HasSuffix(address, ":6443")
}

// track dials on the server's behalf, and notes the dial and any provisioning that goes over the connection.
func (u *usage) track(network, address string, dial func() (net.Conn, error)) (net.Conn, error) {
	u.mu.Lock()
	u.dialled = true
	u.mu.Unlock()
	if !provisions(network, address) {
		return dial()
	}
	u.note(+1)
	conn, err := dial()
	if err != nil {
		u.note(-1)
		return nil, err
	}
	return &trackedConn{Conn: conn, usage: u}, nil
}

// note records activity now, and a change in the number of open connections.
func (u *usage) note(opened int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.open += opened
	u.last = time.Now()
}

func (u *usage) wasDialled() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.dialled
}

// idle reports whether provisioning has stopped using the tunnel: afterClose has passed since its last connection closed, or
// whileOpen since any data moved. Rancher keeps connections open for reuse, so an open one does not prove use.
func (u *usage) idle(afterClose, whileOpen time.Duration) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.open > 0 {
		return time.Since(u.last) > whileOpen
	}
	return time.Since(u.last) > afterClose
}

// trackedConn notes each read, each write and its closing.
type trackedConn struct {
	net.Conn
	usage  *usage
	closed sync.Once
}

func (c *trackedConn) Read(p []byte) (int, error) {
	defer c.usage.note(0)
	return c.Conn.Read(p)
}

func (c *trackedConn) Write(p []byte) (int, error) {
	defer c.usage.note(0)
	return c.Conn.Write(p)
}

func (c *trackedConn) Close() error {
	c.closed.Do(func() { c.usage.note(-1) })
	return c.Conn.Close()
}
