package sim

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/nodegate/nodegate/test/kit/port"
)

// serve answers on the listener until the server is stopped.
func (s *Server) serve(listener net.Listener) {
	server := &http.Server{
		Handler: s.handler(), ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateHijacked {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.conns[conn] = true
			}
		},
	}
	s.stopServing.Store(new(func() {
		// The server would not close a listener that it has yet to start on.
		_, _ = listener.Close(), server.Close()
	}))
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{s.certificate}, MinVersion: tls.VersionTLS12}))
	}()
}

// Stop cuts every connection and refuses new ones, until Resume. The clusters are kept.
func (s *Server) Stop() {
	(*s.stopServing.Load())()
	s.DropTunnels()
}

// Resume listens again after Stop. As on a real server that has just started, the first registration of an RKE2 or
// K3s host then fails with "timeout waiting", because the controllers are not running yet.
func (s *Server) Resume() error {
	listener, err := port.Listen(strings.TrimPrefix(s.URL, "https://"))
	if err != nil {
		return err
	}
	s.justRestarted.Store(true)
	s.serve(listener)
	return nil
}

// ReplaceCA restarts the server with a certificate from a new CA, which its commands pin from then on.
func (s *Server) ReplaceCA() error {
	host, _, _ := net.SplitHostPort(strings.TrimPrefix(s.URL, "https://"))
	ca, certificate, err := NewCertificate(time.Now(), host, "rancher.example.test")
	if err != nil {
		return err
	}
	s.Stop()
	s.mu.Lock()
	s.CA, s.certificate = ca, certificate
	s.mu.Unlock()
	return s.Resume()
}
