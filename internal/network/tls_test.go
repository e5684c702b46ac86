package network

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

type identity struct {
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

// issue makes a certificate for 127.0.0.1 that may also sign others. It is self-signed if issuer is nil.
func issue(t *testing.T, name string, issuer *identity, change func(*x509.Certificate)) *identity {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	kit.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{{127, 0, 0, 1}},
		NotBefore: time.Now().AddDate(0, 0, -2), NotAfter: time.Now().AddDate(0, 0, 2),
	}
	if change != nil {
		change(template)
	}
	if issuer == nil {
		issuer = &identity{template, key}
	}
	raw, err := x509.CreateCertificate(rand.Reader, template, issuer.certificate, public, issuer.key)
	kit.Must(t, err)
	certificate, err := x509.ParseCertificate(raw)
	kit.Must(t, err)
	return &identity{certificate, key}
}

func TestCertificateChain(t *testing.T) {
	t.Parallel()
	root := issue(t, "root", nil, nil)
	middle, inspector := issue(t, "middle", root, nil), issue(t, "inspecting proxy", nil, nil)
	leaf := func(change func(*x509.Certificate)) *identity { return issue(t, "rancher", middle, change) }
	expire := func(c *x509.Certificate) { c.NotAfter = time.Now().AddDate(0, 0, -1) }
	oldMiddle := issue(t, "old middle", root, expire)
	roots := x509.NewCertPool()
	roots.AddCert(root.certificate)

	for name, c := range map[string]struct {
		chain  []*identity
		reason fault.Reason
		says   string
	}{
		"whole":           {[]*identity{leaf(nil), middle}, "", ""},
		"no intermediate": {[]*identity{leaf(nil)}, "certificate-chain-incomplete", `issuer "CN=middle"`},
		"another CA":      {[]*identity{issue(t, "rancher", inspector, nil), inspector}, "certificate-untrusted", "CN=inspecting proxy"},
		"self-signed":     {[]*identity{inspector}, "certificate-untrusted", "caFile"},
		"placeholder":     {[]*identity{issue(t, placeholders[0], nil, nil)}, "certificate-placeholder", "TLS Secret"},
		"expired":         {[]*identity{leaf(expire), middle}, "certificate-expired", `"CN=rancher" has expired`},
		"expired CA":      {[]*identity{issue(t, "rancher", oldMiddle, nil), oldMiddle}, "certificate-expired", `"CN=old middle" has expired`},
		"not yet valid":   {[]*identity{leaf(func(c *x509.Certificate) { c.NotBefore = time.Now().AddDate(0, 0, 1) }), middle}, "clock-wrong", "Set the clock"},
		"other name":      {[]*identity{leaf(func(c *x509.Certificate) { c.IPAddresses = []net.IP{{192, 0, 2, 1}} }), middle}, "certificate-name", "192.0.2.1"},
		"for clients": {[]*identity{leaf(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }), middle},
			"certificate-invalid", "key usage"},
	} {
		t.Run(name, func(t *testing.T) {
			served := tls.Certificate{PrivateKey: c.chain[0].key}
			for _, link := range c.chain {
				served.Certificate = append(served.Certificate, link.certificate.Raw)
			}
			address := listen(t, func(conn net.Conn) {
				answerWith("HTTP/1.1 204 No Content\r\n\r\n")(tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{served}, MinVersion: tls.VersionTLS12}))
			})
			err := get(t.Context(), NewTransport(nil, &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}), "https://"+address)
			if c.reason == "" {
				kit.Must(t, err)
				return
			}
			expect(t, err, c.reason, "is not trusted", c.says)
		})
	}
}
