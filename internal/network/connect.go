// Package network dials, says where a connection failed, and reads the addresses, routes and proxy settings of this host.
package network

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"
)

// This file says where a connection failed: in the name lookup, on the route, in TCP, at the proxy, in TLS, in the
// certificate chain or in HTTP. Each place has its own reason ids and remedies, which docs/reasons/connections.md lists.
//
// Every such error is a passing fault, so retry loops try again, and a timeout keeps its reason and
// remedy. The error that caused it can still be found with errors.Is and errors.As.

const (
	dialTimeout      = 10 * time.Second
	handshakeTimeout = 15 * time.Second
)

// NewTransport returns a transport that takes its proxy from the variables in env, and keeps the status of a proxy's refusal.
// Send requests through Explaining or under Watch to have their failures explained.
func NewTransport(env map[string]string, config *tls.Config) *http.Transport {
	return &http.Transport{
		Proxy:                  ProxyFunc(env),
		OnProxyConnectResponse: keepProxyStatus,
		DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    handshakeTimeout,
		MaxResponseHeaderBytes: 64 << 10,
		IdleConnTimeout:        30 * time.Second,
	}
}

// Explaining wraps a transport that is built on net/http's, so that a request which gets no answer says where it failed.
func Explaining(inner http.RoundTripper) http.RoundTripper { return explaining{inner} }

type explaining struct{ inner http.RoundTripper }

func (e explaining) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, attempt := WatchAttempt(request.Context(), request.URL, nil)
	response, err := e.inner.RoundTrip(request.WithContext(ctx))
	return response, attempt.Explain(err)
}

// ReachTCP opens a connection to host:port without a proxy, and closes it again. It takes 10 s at most.
func ReachTCP(ctx context.Context, address string) error {
	ctx, attempt := WatchAttempt(ctx, &url.URL{Host: address}, nil)
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return attempt.Explain(err)
	}
	return conn.Close()
}
