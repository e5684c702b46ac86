// Package kube runs a real kube-apiserver, etcd and token controller on loopback.
package kube

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/sim"
)

// AdminToken may do anything.
const AdminToken = "admin-token-for-tests"

// Cluster is a control plane with no nodes.
type Cluster struct {
	URL string
	// Kubeconfig is the administrator's file.
	Kubeconfig string
	Transport  *http.Transport
}

func freePort(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	kit.Must(t, err)
	defer l.Close()
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port
}

func daemon(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(dir, name+".log"))
	kit.Must(t, err)
	cmd := exec.Command(kit.Program(t, name), args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	kit.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of %s's log:\n%s", name, text[max(0, len(text)-1500):])
		}
	})
}

// Start returns once the API server is ready. It stops with the test.
func Start(t *testing.T) *Cluster {
	t.Helper()
	dir := t.TempDir()
	file := func(name, content string) string {
		kit.Write(t, filepath.Join(dir, name), content)
		return filepath.Join(dir, name)
	}
	ca, cert, err := sim.NewCertificate(time.Now(), "127.0.0.1")
	kit.Must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	kit.Must(t, err)
	caFile, keyFile := file("ca.pem", ca+"\n"), file("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))

	etcd, peer, port := "http://127.0.0.1:"+freePort(t), "http://127.0.0.1:"+freePort(t), freePort(t)
	daemon(t, dir, "etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	daemon(t, dir, "kube-apiserver", "--etcd-servers", etcd, "--bind-address", "127.0.0.1", "--secure-port", port,
		"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "198.19.0.0/24",
		"--tls-cert-file", caFile, "--tls-private-key-file", keyFile, "--authorization-mode", "RBAC",
		"--token-auth-file", file("tokens.csv", AdminToken+",admin,1,system:masters\n"),
		"--service-account-key-file", caFile, "--service-account-signing-key-file", keyFile, "--service-account-issuer", "test")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	c := &Cluster{URL: "https://127.0.0.1:" + port, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
	c.Kubeconfig = file("admin.kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "u", "user": {"token": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}`, c.URL, caFile, AdminToken))
	kit.Eventually(t, "kube-apiserver", func() bool {
		status, _ := c.Do(t, AdminToken, http.MethodGet, "/readyz", "")
		return status == http.StatusOK
	})
	daemon(t, dir, "kube-controller-manager", "--kubeconfig", c.Kubeconfig, "--secure-port", "0", "--leader-elect=false",
		"--controllers", "serviceaccount-token", "--service-account-private-key-file", keyFile, "--root-ca-file", caFile)
	return c
}

// Do sends one request. The status is 0 if there was no answer.
func (c *Cluster) Do(t *testing.T, token, method, path, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, c.URL+path, strings.NewReader(body))
	kit.Must(t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(answer)
}
