package rancher

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
)

// CA returns the cacerts setting of a verified server, which is empty if the server has a public certificate.
func (s *Server) CA(ctx context.Context) (string, error) {
	reply, err := s.Get(ctx, "/cacerts", nil)
	if err == nil && reply.Status != http.StatusOK {
		err = Trust{URL: s.URL}.notRancher("/cacerts", reply)
	}
	return reply.Body, err
}

// OwnCA describes the CA that a server offers, if that CA vouches for the server. Nothing has verified the server, so the
// answer is only for a message.
func (t Trust) OwnCA(ctx context.Context) (description string, vouches bool) {
	ca, err := t.fetchCA(ctx)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM([]byte(ca)) {
		return "", false
	}
	server, err := t.ping(ctx, roots)
	if err != nil {
		return "", false
	}
	server.Transport.CloseIdleConnections()
	return describeCA(ca), true
}

// Pins reports whether the trust's checksum is that of a saved CA, with or without its final newline.
func (t Trust) Pins(ca string) bool {
	return t.CAChecksum == checksum(ca) || t.CAChecksum == checksum(ca+"\n")
}

// UnknownCA reports whether a request failed because the server's chain ends at no trusted CA.
func UnknownCA(err error) bool {
	return errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.SystemRootsError))
}
