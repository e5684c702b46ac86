// Package sim simulates the side of a Rancher server that joining hosts see, on the real remotedialer server.
//
// The race is not scripted as an answer. Records have resource versions, a controller writes to each new
// one, and reads come from a cache that lags. A request that creates and then updates loses if the
// controller's write lands in between.
package sim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rancher/remotedialer"

	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit/port"
)

// Dialect is a range of Rancher versions.
type Dialect string

// The dialects.
const (
	// V24 refuses websockets with status 200, and provisions without waiting for a worker.
	V24 Dialect = "2.4"
	// V28 refuses with 400 or 401, and answers 503 to every role until the first provisioning has ended.
	V28 Dialect = "2.8"
	// V26 is 2.6.8, which answers a system agent's wrong token with 401.
	V26 Dialect = "2.6"
	// V211 is 2.11.3, whose real answers the RKE2 and K3s side copies. It is strict about its CA by default.
	V211 Dialect = "2.11"
	// V214 pages /v1 lists as V215 does, and refuses to filter Machines by their cluster.
	V214 Dialect = "2.14"
	// V215 pages /v1 lists as 2.12 and later do. It has no RKE1, and does not retry a failed plan.
	V215 Dialect = "2.15"
)

// from212 reports whether the dialect has the SQL cache behind /v1, and no /v3/connect/config.
func (d Dialect) from212() bool { return d == V214 || d == V215 }

// Dialects lists those that differ for RKE1.
var Dialects = []Dialect{V24, V28}

// A real v2.4.5 refused 27 of 60 first handshakes from stock agents.
const controllerWins = 0.45

// Options has defaults for all that is left out.
type Options struct {
	// WholePages gives each page of a list as many items as were asked for, as Rancher does. A large cluster needs that.
	WholePages bool
	Dialect    Dialect
	// Release is the server-version setting.
	Release string
	// IP is an address on loopback, or in a namespace of the test's own.
	IP   string
	Seed uint64
	// CacheLag is how long a write takes to reach the cache that lookups read.
	CacheLag time.Duration
	// Backoff follows a provisioning run that dropped a host. Rancher's starts at 30 s.
	Backoff time.Duration
	// Pace scales the delays of a real server: 1 is real time, 0.01 is a hundred times as fast, and 0 leaves them out.
	Pace float64
	// Linger is how long a deleted cluster answers as if alive. By default it is 20 s, scaled by Pace.
	Linger time.Duration
	// SystemStore sets agent-tls-mode to system-store. From V211 the default is strict.
	SystemStore bool
	// PublicCA leaves the CA's checksum out of the install script, as a server with an empty cacerts setting does.
	PublicCA bool
	// Installer is the body of the install script.
	Installer       string
	DefaultRegistry string
}

// Writes queue for one store. A client that asks again at once after each conflict makes six of them, so this
// is no faster than a real v2.4.5 was for such a client: 100 hosts in 1.8 s, and 500 in 11 s.
const writeTime = 3700 * time.Microsecond

// awaitWrite returns once a write of this cluster has had its turn in the server's queue.
func (c *Cluster) awaitWrite() {
	s := c.server
	s.mu.Lock()
	c.stats.Turns++
	if c.stats.FirstWrite.IsZero() {
		c.stats.FirstWrite = time.Now()
	}
	s.busyUntil = time.Now().Add(max(0, time.Until(s.busyUntil)) + writeTime)
	done := s.busyUntil
	s.mu.Unlock()
	time.Sleep(time.Until(done))
}

// Interceptor sees each request first, and returns true if it has answered.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler) bool

// Server is a running simulator.
type Server struct {
	URL string
	// CA is the cacerts setting, which has no final newline.
	CA string

	options Options
	// ownURL leads to the clusters' own API servers.
	ownURL      string
	stopServing atomic.Pointer[func()]
	certificate tls.Certificate
	tunnels     *remotedialer.Server
	stop        context.CancelFunc
	ctx         context.Context // The life of the server's own goroutines

	// justRestarted makes the next registration fail.
	justRestarted atomic.Bool

	mu        sync.Mutex
	random    *rand.Rand
	version   int
	uids      int
	busyUntil time.Time
	tokens    map[string]*Cluster
	clusters  []*Cluster
	machines  []*Machine
	intercept Interceptor
	conns     map[net.Conn]bool
}

// Start listens and serves until Close.
func Start(o Options) (*Server, error) {
	o.Dialect, o.IP = cmp.Or(o.Dialect, V24), cmp.Or(o.IP, "127.0.0.1")
	o.CacheLag, o.Backoff = cmp.Or(o.CacheLag, 30*time.Millisecond), cmp.Or(o.Backoff, 30*time.Second)
	o.Installer = cmp.Or(o.Installer, stock.Installer)
	address, err := port.Reserve(o.IP)
	if err != nil {
		return nil, err
	}
	listener, err := port.Listen(address)
	if err != nil {
		return nil, err
	}
	ca, cert, err := NewCertificate(time.Now(), o.IP, "rancher.example.test")
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL: "https://" + address, CA: ca, options: o, certificate: cert,
		random: rand.New(rand.NewPCG(o.Seed, 1)), tokens: map[string]*Cluster{}, conns: map[net.Conn]bool{},
	}
	s.options.Linger = cmp.Or(o.Linger, s.paced(lingerTime))
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.tunnels = remotedialer.New(s.authorizeTunnel, s.refuse)
	s.clusters = []*Cluster{{ID: localID, Name: localID, Token: "unused-local-token", server: s, imported: true}}
	if err := s.serveOwnAPIs(o.IP); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.serve(listener)
	return s, nil
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/ping", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "pong") })
	mux.HandleFunc("/v3/settings/cacerts", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"id": "cacerts", "value": s.CA})
	})
	mux.Handle("/v3/connect", s.tunnels)
	mux.Handle("/v3/connect/register", s.tunnels)
	if !s.options.Dialect.from212() {
		mux.HandleFunc("/v3/connect/config", s.serveConfig)
	}
	s.routeMachines(mux)
	s.routeAPI(mux)
	s.routeDownstream(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The limit of the ingress in front of most servers.
		if len(r.Header.Get("X-API-Tunnel-Params")) > 8<<10 {
			http.Error(w, "<html>400 Request Header Or Cookie Too Large</html>", http.StatusBadRequest)
			return
		}
		s.mu.Lock()
		intercept := s.intercept
		s.mu.Unlock()
		if intercept == nil || !intercept(w, r, mux) {
			mux.ServeHTTP(w, r)
		}
	})
}

// Intercept sets the interceptor, or removes it.
func (s *Server) Intercept(i Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = i
}

// Checksum is the CA's checksum in join commands.
func (s *Server) Checksum() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s.CA+"\n"))) }

// DropTunnels cuts every tunnel, as a restart does.
func (s *Server) DropTunnels() {
	s.mu.Lock()
	conns := s.conns
	s.conns = map[net.Conn]bool{}
	s.mu.Unlock()
	for conn := range conns {
		_ = conn.Close()
	}
}

// Close takes the server down, and its clusters with it.
func (s *Server) Close() {
	s.stop()
	s.Stop()
}
