// Package kube runs a real kube-apiserver, etcd and kube-controller-manager.
package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/port"
)

// AdminToken may do anything.
const AdminToken = "admin-token-for-tests"

// Cluster is a control plane.
type Cluster struct {
	URL string
	// CA signs the API server's certificate, and any client certificate that it accepts.
	CA tls.Certificate
	// Kubeconfig is the administrator's file.
	Kubeconfig string
	Transport  *http.Transport

	dir     string
	daemons map[string]*exec.Cmd
}

func (c *Cluster) run(name string, args ...string) error {
	log, err := os.Create(filepath.Join(c.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err = cmd.Start(); err == nil {
		c.daemons[name] = cmd
	}
	return err
}

func (c *Cluster) kill(name string) {
	_ = c.daemons[name].Process.Kill()
	_ = c.daemons[name].Wait()
}

// Close stops the control plane.
func (c *Cluster) Close() {
	for name := range c.daemons {
		c.kill(name)
	}
}

// Restart kills the API server, and returns once a new one is ready.
func (c *Cluster) Restart(ctx context.Context) error {
	c.kill("kube-apiserver")
	// Left running, it would back off for up to a minute.
	c.kill("kube-controller-manager")
	again := func(name string) error { return c.run(name, c.daemons[name].Args[1:]...) }
	return errors.Join(again("kube-apiserver"), c.awaitReady(ctx), again("kube-controller-manager"))
}

func (c *Cluster) awaitReady(ctx context.Context) error {
	return retry.Policy{First: 100 * time.Millisecond, Max: 200 * time.Millisecond, Within: 3 * time.Minute}.Do(ctx, func() error {
		if status, answer := c.Send(ctx, AdminToken, http.MethodGet, "/readyz", ""); status != http.StatusOK {
			log, _ := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.log"))
			return fmt.Errorf("kube-apiserver is not ready: %s\n%s", answer, log[max(0, len(log)-1500):])
		}
		return nil
	})
}

// Launch starts a control plane on loopback that is meant to have no nodes, and returns once the API server is ready.
func Launch(ctx context.Context, dir string) (*Cluster, error) {
	address, err := port.Reserve("127.0.0.1")
	if err != nil {
		return nil, err
	}
	return launch(ctx, dir, address, "serviceaccount-token")
}

// LaunchForNodes is Launch for a control plane that real kubelets join, on port 6443 of an address of this process.
// It has no scheduler, so each pod must name its node.
func LaunchForNodes(ctx context.Context, dir, address string) (*Cluster, error) {
	return launch(ctx, dir, net.JoinHostPort(address, "6443"),
		"serviceaccount-token,serviceaccount,root-ca-cert-publisher,endpointslice,nodelifecycle,persistentvolume-binder,podgc,disruption")
}

func launch(ctx context.Context, dir, listen, controllers string) (_ *Cluster, err error) {
	address, apiPort, _ := net.SplitHostPort(listen)
	etcd, err := port.Reserve("127.0.0.1")
	if err != nil {
		return nil, err
	}
	peer, err := port.Reserve("127.0.0.1")
	if err != nil {
		return nil, err
	}
	etcd, peer = "http://"+etcd, "http://"+peer
	c := &Cluster{URL: "https://" + listen, dir: dir, daemons: map[string]*exec.Cmd{}}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	ca, cert, err := sim.NewCertificate(time.Now(), "127.0.0.1", address)
	if err != nil {
		return nil, err
	}
	c.CA = cert
	der, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	file := func(name, content string) string {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	caFile, keyFile := file("ca.pem", ca+"\n"), file("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	tokens := file("tokens.csv", AdminToken+",admin,1,system:masters\n")
	c.Kubeconfig = file("admin.kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "u", "user": {"token": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}`, c.URL, caFile, AdminToken))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	c.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}

	err = errors.Join(err,
		c.run("etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer),
		c.run("kube-apiserver", "--etcd-servers", etcd, "--bind-address", address, "--secure-port", apiPort,
			"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "198.19.0.0/24",
			"--tls-cert-file", caFile, "--tls-private-key-file", keyFile, "--client-ca-file", caFile, "--token-auth-file", tokens,
			"--authorization-mode", "Node,RBAC", "--enable-admission-plugins", "NodeRestriction", "--allow-privileged",
			"--service-account-key-file", caFile, "--service-account-signing-key-file", keyFile, "--service-account-issuer", "test"))
	if err == nil {
		err = c.awaitReady(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, c.run("kube-controller-manager", "--kubeconfig", c.Kubeconfig, "--secure-port", "0", "--leader-elect=false",
		"--controllers", controllers, "--service-account-private-key-file", keyFile, "--root-ca-file", caFile)
}

// Start is Launch for a test, with which it stops.
func Start(t *testing.T) *Cluster {
	t.Helper()
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager"} {
		kit.Program(t, name)
	}
	c, err := Launch(t.Context(), t.TempDir())
	kit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// Do sends one request. The status is 0 if there was no answer.
func (c *Cluster) Do(t *testing.T, token, method, path, body string) (int, string) {
	return c.Send(t.Context(), token, method, path, body)
}

// Send is Do for a caller that is not a test.
func (c *Cluster) Send(ctx context.Context, token, method, path, body string) (int, string) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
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

// Proxy passes requests on to the API server as its administrator.
func (c *Cluster) Proxy() http.Handler {
	return &httputil.ReverseProxy{Transport: c.Transport, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "https", strings.TrimPrefix(c.URL, "https://"), ""
		r.Out.Header.Set("Authorization", "Bearer "+AdminToken)
	}}
}

// LeaseRequests is how many requests for Leases the API server has finished, by its own count.
func (c *Cluster) LeaseRequests(ctx context.Context) (count int) {
	_, metrics := c.Send(ctx, AdminToken, http.MethodGet, "/metrics", "")
	for line := range strings.Lines(metrics) {
		if _, value, _ := strings.Cut(line, "} "); strings.HasPrefix(line, "apiserver_request_total{") && strings.Contains(line, `resource="leases"`) {
			var n float64
			_, _ = fmt.Sscan(value, &n)
			count += int(n)
		}
	}
	return count
}
