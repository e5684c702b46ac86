package realnode

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/nodegate/nodegate/test/internal/rke2"
)

// supervisor stands in for port 9345 of an RKE2 server, where a worker with the cluster's token gets its certificates.
type supervisor struct {
	ca               tls.Certificate
	token, apiServer string

	mu sync.Mutex
	// passwords holds the node password that each node name first came with.
	passwords map[string]string
}

func (s *supervisor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req rke2.Request
	if json.NewDecoder(r.Body).Decode(&req) != nil || req.Token != s.token {
		http.Error(w, "not authorized", http.StatusUnauthorized)
		return
	}
	if !s.acceptPassword(req) {
		http.Error(w, "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match", http.StatusForbidden)
		return
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	grant, err := s.grant(req.NodeName, net.ParseIP(host).To4())
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(grant)
}

func (s *supervisor) acceptPassword(req rke2.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.passwords[req.NodeName] == "" {
		s.passwords[req.NodeName] = req.NodePassword
	}
	return s.passwords[req.NodeName] == req.NodePassword
}

func (s *supervisor) grant(node string, address net.IP) (rke2.Grant, error) {
	ca := encodePEM("CERTIFICATE", s.ca.Certificate[0])
	files := map[string]string{"server-ca.crt": ca, "client-ca.crt": ca}
	var failures error
	for file, template := range map[string]*x509.Certificate{
		"client-kubelet":    {Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}},
		"client-kube-proxy": {Subject: pkix.Name{CommonName: "system:kube-proxy"}},
		"serving-kubelet":   {Subject: pkix.Name{CommonName: node}, DNSNames: []string{node}, IPAddresses: []net.IP{address}},
	} {
		cert, key, err := s.sign(template)
		files[file+".crt"], files[file+".key"], failures = cert, key, errors.Join(failures, err)
	}
	return rke2.Grant{APIServer: s.apiServer, PodCIDR: fmt.Sprintf("10.42.%d.0/24", address[3]), Files: files}, failures
}

// sign returns a new certificate and its key as PEM. The certificate is valid for as long as the CA is.
func (s *supervisor) sign(template *x509.Certificate) (cert, key string, err error) {
	ca, err := x509.ParseCertificate(s.ca.Certificate[0])
	if err != nil {
		return "", "", err
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template.NotBefore, template.NotAfter = ca.NotBefore, ca.NotAfter
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca, &private.PublicKey, s.ca.PrivateKey)
	if err != nil {
		return "", "", err
	}
	keyDER, err := x509.MarshalECPrivateKey(private)
	return encodePEM("CERTIFICATE", certDER), encodePEM("EC PRIVATE KEY", keyDER), err
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
