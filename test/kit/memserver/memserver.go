// Package memserver runs an HTTP server whose connections stay in memory, so that a test can use it inside a synctest bubble.
package memserver

import (
	"context"
	"net"
	"net/http"
	"testing"
)

// URL is an address for such a server. It is never looked up.
const URL = "http://rancher.invalid"

// Start serves until the test ends, and returns a transport whose every request reaches the handler.
func Start(t *testing.T, handler http.HandlerFunc) *http.Transport {
	incoming := make(listener)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(incoming) }()
	t.Cleanup(func() { _ = server.Close() })
	return &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		incoming <- theirs
		return ours, nil
	}}
}

// listener hands the server each connection that is sent to it.
type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l listener) Close() error { close(l); return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }
