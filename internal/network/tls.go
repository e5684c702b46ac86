package network

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"
)

func (a *Attempt) handshakeFailure(err error) cause {
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificateFailure(a.target.Hostname(), bad, time.Now())
	}
	route := routeTo(a.dialled)
	connected := "TCP connected to " + a.dialled + by(route)
	switch {
	case isTimeout(err):
		return cause{"tls-stalled", connected + ", and the TLS handshake stalled",
			"Small packets pass and the handshake's large ones may not, which points to the path MTU of a tunnel or VPN. Lower this host's MTU, " +
				"clamp the TCP MSS on the tunnel, or let ICMP \"fragmentation needed\" through. Otherwise the server is overloaded, or a firewall holds the handshake."}
	case errors.As(err, new(tls.RecordHeaderError)):
		return cause{"tls-not-spoken", connected + ", which does not speak TLS",
			"Check the port. If a load balancer is in front, it must end TLS itself or pass it to the server's HTTPS port."}
	case wasClosed(err):
		return cause{"tls-closed", connected + ", and the connection was closed during the TLS handshake",
			"A load balancer with no healthy backend does this, and so does a firewall that filters by server name. Check both for " + a.target.Hostname() + "."}
	}
	return cause{"tls-refused", connected + ", and the TLS handshake was refused",
		"The server must serve the name " + a.target.Hostname() + " over TLS 1.2 or later, and must not ask for a client certificate that this host lacks."}
}

func wasClosed(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}

// placeholders are the common names of the certificates that ingress-nginx and Traefik serve for a host that they have none for.
var placeholders = []string{"Kubernetes Ingress Controller Fake Certificate", "TRAEFIK DEFAULT CERT"}

func certificateFailure(name string, bad *tls.CertificateVerificationError, now time.Time) cause {
	const untrusted = "its certificate is not trusted"
	sent := bad.UnverifiedCertificates
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](bad.Err)
	outOfDate := isInvalid && invalid.Reason == x509.Expired
	switch {
	case len(sent) > 0 && slices.Contains(placeholders, sent[0].Subject.CommonName):
		return cause{"certificate-placeholder", fmt.Sprintf("%s, and is an ingress's placeholder (%s)", untrusted, sent[0].Subject.CommonName),
			"The ingress has no certificate for " + name + ". Check that the name is the one in its rules, and that its TLS Secret exists."}
	case outOfDate && now.Before(invalid.Cert.NotBefore):
		return cause{"clock-wrong", untrusted, "The certificate is not valid yet, so this host's clock is probably behind. Set the clock."}
	case outOfDate:
		return cause{"certificate-expired", fmt.Sprintf("%s, because %q has expired", untrusted, invalid.Cert.Subject),
			"If this host's clock is right, renew that certificate on the server."}
	case errors.As(bad.Err, new(x509.HostnameError)):
		return cause{"certificate-name", untrusted, "Use a name that is in the certificate, or add " + name + " to the certificate."}
	case len(sent) > 0 && (errors.As(bad.Err, new(x509.UnknownAuthorityError)) || errors.As(bad.Err, new(x509.SystemRootsError))):
		return unknownIssuer(sent)
	}
	return cause{"certificate-invalid", untrusted, "Have the certificate issued again, for use by a TLS server and from a CA that may sign it."}
}

// unknownIssuer explains a chain that does not end at a trusted CA. A certificate that is sent alone comes either from an
// intermediate CA that the server left out or directly from a private root, and nothing in it tells which.
func unknownIssuer(sent []*x509.Certificate) cause {
	last := sent[len(sent)-1]
	if len(sent) == 1 && !bytes.Equal(last.RawIssuer, last.RawSubject) {
		return cause{"certificate-chain-incomplete", fmt.Sprintf("its certificate is not trusted, and came without that of its issuer %q", last.Issuer),
			"If that issuer is an intermediate CA, have the server or its load balancer send the full chain. If it is your own root CA, give it as caFile."}
	}
	return cause{"certificate-untrusted", fmt.Sprintf("its certificate is not trusted, because its chain ends at %q", last.Issuer),
		"If that is your own CA, or that of a proxy which inspects TLS, give it as caFile. If you do not know it, check where the name leads."}
}
