// Package owncluster stands in for the API server of a host's own cluster, as the host's kubelet sees it. It is for
// tests that need no root. Its answers are those of kube-apiserver, which the tests on real nodes ask too.
package owncluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/nodegate/nodegate/test/kit"
)

// Behaviour is how the server answers a request for the Node.
type Behaviour int32

// The behaviours.
const (
	Ready Behaviour = iota
	NotReady
	// NodeDeleted answers 404 with a Status.
	NodeDeleted
	// Unauthorized answers 401 with a Status.
	Unauthorized
	// Forbidden answers 403 with a Status, as an API server does while it starts.
	Forbidden
	// Down closes the connection.
	Down
	// ProxyPage answers 404 with a page, as a load balancer with no backend does.
	ProxyPage
)

// Server has one Node.
type Server struct {
	server    *httptest.Server
	nodeName  string
	behaviour atomic.Int32
}

// Start serves a Ready Node of that name until the test ends.
func Start(t testing.TB, nodeName string) *Server {
	s := &Server{nodeName: nodeName}
	s.server = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	s.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.server.StartTLS()
	t.Cleanup(s.server.Close)
	return s
}

// Set changes how the server answers.
func (s *Server) Set(b Behaviour) { s.behaviour.Store(int32(b)) }

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	refuse := func(code int, reason string) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": %q, "code": %d}`, reason, code)
	}
	switch b := Behaviour(s.behaviour.Load()); {
	case b == Down:
		panic(http.ErrAbortHandler)
	case b == ProxyPage:
		http.NotFound(w, r)
	case b == Unauthorized:
		refuse(http.StatusUnauthorized, "Unauthorized")
	case b == Forbidden:
		refuse(http.StatusForbidden, "Forbidden")
	case b == NodeDeleted || r.URL.Path != "/api/v1/nodes/"+s.nodeName:
		refuse(http.StatusNotFound, "NotFound")
	default:
		condition := `"status": "True", "message": "kubelet is posting ready status"`
		if b == NotReady {
			condition = `"status": "False", "message": "cni plugin not initialized"`
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"kind": "Node", "apiVersion": "v1", "status": {"conditions": [{"type": "Ready", %s}]}}`, condition)
	}
}

// Where the distributions keep the kubelet's kubeconfig.
const (
	RKE2Kubeconfig = "/var/lib/rancher/rke2/agent/kubelet.kubeconfig"
	RKE1Kubeconfig = "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"
)

// Login describes a kubelet's credentials.
type Login struct {
	Kubeconfig string
	// CommonName is "system:node:NAME" on RKE2 and K3s, and "system:node" on RKE1.
	CommonName string
	Expired    bool
}

// InstallRKE2 gives the host below root the credentials of an RKE2 kubelet for the server's Node.
func (s *Server) InstallRKE2(t testing.TB, root string) {
	t.Helper()
	s.Install(t, root, Login{Kubeconfig: RKE2Kubeconfig, CommonName: "system:node:" + s.nodeName})
}

// Install writes a kubeconfig below root, with the certificates that it names beside it.
func (s *Server) Install(t testing.TB, root string, login Login) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	kit.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: login.CommonName}, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	if login.Expired {
		template.NotAfter = time.Now().Add(-time.Hour)
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	kit.Must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	kit.Must(t, err)

	dir := path.Dir(login.Kubeconfig)
	asPEM := func(der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	kit.Write(t, root+dir+"/server-ca.crt", asPEM(s.server.Certificate().Raw))
	kit.Write(t, root+dir+"/client-kubelet.crt", asPEM(certificate))
	kit.Write(t, root+dir+"/client-kubelet.key", string(keyPEM))
	kit.Write(t, root+login.Kubeconfig, fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: default
contexts: [{name: default, context: {cluster: local, user: user}}]
clusters: [{name: local, cluster: {server: %q, certificate-authority: %[2]s/server-ca.crt}}]
users: [{name: user, user: {client-certificate: %[2]s/client-kubelet.crt, client-key: %[2]s/client-kubelet.key}}]
`, s.server.URL, dir))
}
