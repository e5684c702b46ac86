// Package memserver runs an HTTP server whose connections stay in memory, so that a test can use it inside a synctest bubble.
package memserver

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

// URL is an address for such a server. It is never looked up.
const URL = "http://rancher.invalid"

// Start serves until the test ends, and returns a transport whose every request reaches the handler.
func Start(t *testing.T, handler http.HandlerFunc) *http.Transport {
	transport := httptest.NewTestServer(t, handler).Client().Transport.(*http.Transport)
	// A dial can outlive its cancelled request, and even the server. Its connection must be closed and not kept for reuse,
	// because a bubble fails if any goroutine is left in it.
	transport.DisableKeepAlives = true
	return transport
}
