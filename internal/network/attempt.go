package network

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/idna"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// stage is how far a connection has come.
type stage int

const (
	notStarted stage = iota
	lookingUp
	dialling
	askingProxy
	shakingHands
	exchanging
)

// shortestStall is how long a stage must have lasted before a timeout is blamed on it.
// A caller's deadline can end a healthy connection at any stage.
const shortestStall = time.Second

// Attempt follows one connection through its stages.
type Attempt struct {
	target *url.URL

	mu    sync.Mutex
	stage stage
	since time.Time
	// proxy is the proxy's host and port, or empty on a direct connection.
	proxy string
	// dialled is the IP address and port of the target, or of the proxy if there is one.
	dialled string
	// sent means that the request is on its way. If it took a connection from the pool, net/http may still be opening
	// another for later use, and that one's stages are not this attempt's.
	sent bool
}

// WatchAttempt returns a context under which net and net/http report their progress to an Attempt.
// The proxy may be nil. It is needed only with a library that, unlike net/http, does not report which proxy it dials.
func WatchAttempt(ctx context.Context, target, proxy *url.URL) (context.Context, *Attempt) {
	a := &Attempt{target: target, since: time.Now()}
	if proxy != nil {
		a.proxy = proxy.Host
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:           a.noteFirstHop,
		DNSStart:          func(httptrace.DNSStartInfo) { a.enter(lookingUp) },
		ConnectStart:      func(_, address string) { a.noteDial(address) },
		ConnectDone:       func(_, address string, err error) { a.noteConnection(address, err) },
		TLSHandshakeStart: func() { a.enter(shakingHands) },
		TLSHandshakeDone:  func(_ tls.ConnectionState, err error) { a.noteHandshake(err) },
		GotConn:           func(info httptrace.GotConnInfo) { a.noteUse(info.Conn) },
		WroteHeaders:      func() { a.enter(exchanging) },
	}), a
}

func (a *Attempt) enter(next stage) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.sent {
		a.stage, a.since, a.sent = next, time.Now(), next == exchanging
	}
}

// noteFirstHop learns of a proxy from the address that net/http is about to dial. It also starts the attempt afresh,
// because net/http tries once more if a connection from its pool turns out to be closed.
func (a *Attempt) noteFirstHop(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stage, a.sent = notStarted, false
	host, port, _ := net.SplitHostPort(address)
	name, _ := idna.Punycode.ToASCII(a.target.Hostname())
	if !strings.EqualFold(host, name) || port != portOf(a.target) {
		a.proxy = address
	}
}

// noteDial keeps the first of a name's addresses, because that is the one whose error net.Dialer returns.
func (a *Attempt) noteDial(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stage < dialling {
		a.stage, a.since, a.dialled = dialling, time.Now(), address
	}
}

func (a *Attempt) noteConnection(address string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil || a.stage != dialling {
		return
	}
	a.stage, a.since, a.dialled = shakingHands, time.Now(), address
	if a.proxy != "" {
		a.stage = askingProxy
	}
}

// noteHandshake allows for a proxy that itself speaks TLS, whose handshake comes before the request for a tunnel.
func (a *Attempt) noteHandshake(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && a.proxy != "" && a.stage == shakingHands {
		a.stage, a.since = askingProxy, time.Now()
	}
}

// noteUse covers a connection that is taken from the pool, for which no earlier stage is reported.
func (a *Attempt) noteUse(conn net.Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stage, a.since, a.dialled = exchanging, time.Now(), conn.RemoteAddr().String()
}

func portOf(u *url.URL) string {
	if u.Scheme == "http" {
		return cmp.Or(u.Port(), "80")
	}
	return cmp.Or(u.Port(), "443")
}

// cause is one way in which a connection can fail.
type cause struct {
	reason fault.Reason
	// seen says what failed. The words of the error itself follow it in the message.
	seen   string
	remedy string
}

// Explain turns the error of the watched connection into a passing fault that says where it failed.
// It returns nil, a fault and a cancellation as they are.
func (a *Attempt) Explain(err error) error {
	if err == nil || fault.Known(err) || errors.Is(err, context.Canceled) {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	lasted := time.Since(a.since)
	if a.stage == notStarted || errors.Is(err, context.DeadlineExceeded) && lasted < shortestStall {
		return fmt.Errorf("%s: %w", a.describe(), err)
	}
	c := a.causeOf(err)
	return fault.Passing(fault.Unexpected.New(c.reason, "%s: %s: %w", a.describe(), c.seen, shortError{err}).Fix(c.remedy))
}

// describe names the target without its path or query, which could hold a secret.
func (a *Attempt) describe() string {
	name := a.target.Host
	if a.target.Scheme != "" {
		name = a.target.Scheme + "://" + name
	}
	if a.proxy != "" {
		name += " through the proxy " + a.proxy
	}
	return name
}

func (a *Attempt) causeOf(err error) cause {
	switch {
	case a.proxy != "" && a.stage <= dialling:
		return a.proxyUnreachable(err)
	case a.stage == lookingUp:
		return lookupFailure(a.target.Hostname(), err)
	case a.stage == dialling:
		return dialFailure(a.dialled, routeTo(a.dialled), err)
	case a.stage == askingProxy, isProxyHandshake(err):
		return a.proxyFailure(err)
	case a.stage == shakingHands:
		return a.handshakeFailure(err)
	}
	return a.exchangeFailure(err)
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// shortError shows an error without the addresses that net puts in front of it. The message has them already, and the
// local port differs on every try, which would make one cause look like many in the log.
type shortError struct{ error }

func (s shortError) Unwrap() error { return s.error }

func (s shortError) Error() string {
	if isTimeout(s.error) {
		return "timed out"
	}
	if lookup, ok := errors.AsType[*net.DNSError](s.error); ok {
		// The resolver keeps only the text of a socket error, whose last part is the system's own message.
		return strings.TrimSpace(lookup.Err[strings.LastIndex(lookup.Err, ":")+1:])
	}
	inner := s.error
	for {
		op, ok := errors.AsType[*net.OpError](inner)
		if !ok {
			// A server or a proxy chooses some of these words.
			return secret.Excerpt(inner.Error(), 400)
		}
		inner = op.Err
	}
}
