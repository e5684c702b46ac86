package stock

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
)

// ClusterPath is where the stand-in kubelet tells a test which cluster it could serve. A real kubelet has no such path.
const ClusterPath = "/standin/cluster"

// KubeletFailureFile makes the stand-in kubelet answer for a moment after each start, and then exit with the file's text.
const KubeletFailureFile = "/etc/kubernetes/standin-kubelet-failure"

// kubelet leaves the files that a node has. Like a real one, it answers /healthz as soon as it runs, even with another
// cluster's certificates, of which only its log tells.
func (p Process) kubelet(ctx context.Context) error {
	flags := Process{Env: p.Args}
	cluster := flags.getenv("--cluster")
	if err := writeKubeconfig(filepath.Join(p.Root, "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"), flags.getenv("--api-server"), ""); err != nil {
		return err
	}
	files := []string{"/etc/kubernetes/ssl/kube-ca.pem", "/var/lib/kubelet/pods/" + cluster + "/etc-hosts"}
	if slices.Contains(p.Args, "--with-etcd") {
		files = append(files, "/var/lib/etcd/member/snap/db")
	}
	stale := false
	for _, name := range files {
		path := filepath.Join(p.Root, name)
		if old, err := os.ReadFile(path); err == nil {
			stale = stale || string(old) != cluster
		} else if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(cluster), 0o600)); err != nil {
			return err
		}
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	if stale {
		p.klog("Unable to register node with API server", `x509: certificate signed by unknown authority "kube-ca"`)
	} else {
		routes.HandleFunc(ClusterPath, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, cluster) })
	}
	server := &http.Server{Addr: p.HealthAddress, ReadHeaderTimeout: time.Minute, Handler: routes}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	failure, err := os.ReadFile(filepath.Join(p.Root, KubeletFailureFile))
	if err == nil {
		defer p.klog("Failed to start ContainerManager", string(failure))
		time.AfterFunc(50*time.Millisecond, func() { _ = server.Close() })
	}
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return err
	}
	return nil
}

// KubeletStoppedFile keeps the stand-in kubelet of RKE2 or K3s from running, for as long as the file exists.
const KubeletStoppedFile = "/standin-kubelet-stopped"

// runKubelet answers the health check of RKE2's or K3s's kubelet for as long as the host has that kubelet's credentials.
func (a Agent) runKubelet(ctx context.Context) {
	isDue := func() bool {
		file := a.kubeconfig.Load()
		return file != nil && exists(*file) && !exists(a.path(KubeletStoppedFile))
	}
	for sleep(ctx, pollTime/4) {
		if !isDue() {
			continue
		}
		server := &http.Server{Addr: a.Kubelet, ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/healthz" || !isDue() {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			_, _ = io.WriteString(w, "ok")
		})}
		running, ended := context.WithCancel(ctx)
		go func() {
			// The port may still be an RKE1 kubelet's, in which case the next round tries again.
			_ = server.ListenAndServe()
			ended()
		}()
		for isDue() && sleep(running, pollTime) {
			continue
		}
		_ = server.Close()
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// writeKubeconfig gives a kubelet the credentials for an API server, unless it has some. If commonName is not empty, a
// certificate of that name is put beside them.
func writeKubeconfig(file, server, commonName string) error {
	if server == "" || exists(file) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if commonName != "" {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: commonName}, key)
		if err != nil {
			return err
		}
		text := pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: certificate.Raw})
		if err := os.WriteFile(filepath.Join(filepath.Dir(file), "client-kubelet.crt"), text, 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(file, fmt.Appendf(nil, `current-context: default
contexts: [{name: default, context: {cluster: local}}]
clusters: [{name: local, cluster: {server: %q}}]
`, server), 0o600)
}

// klog logs an error as the kubelet does.
func (p Process) klog(message, cause string) {
	fmt.Fprintf(p.Log, "E%s       1 kubelet.go:1] %q err=%q\n", time.Now().Format("0102 15:04:05.000000"), message, cause)
}
