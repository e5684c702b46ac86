package stock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// ClusterPath is where the stand-in kubelet tells a test which cluster it could serve. A real kubelet has no such path.
const ClusterPath = "/standin/cluster"

// KubeletFailureFile makes the stand-in kubelet answer for a moment after each start, and then exit with the file's text.
const KubeletFailureFile = "/etc/kubernetes/standin-kubelet-failure"

// kubelet leaves the files that a node has. Like a real one, it answers /healthz as soon as it runs, even with another
// cluster's certificates, of which only its log tells.
func (p Process) kubelet(ctx context.Context) error {
	var cluster string
	for _, arg := range p.Args {
		if value, ok := strings.CutPrefix(arg, "--cluster="); ok {
			cluster = value
		}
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

// klog logs an error as the kubelet does.
func (p Process) klog(message, cause string) {
	fmt.Fprintf(p.Log, "E%s       1 kubelet.go:1] %q err=%q\n", time.Now().Format("0102 15:04:05.000000"), message, cause)
}
