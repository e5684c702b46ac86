package stock

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// kubelet leaves the files that a node has, and is unhealthy on another cluster's certificates, as a real node is.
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
	server := &http.Server{Addr: p.HealthAddress, ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if stale {
			http.Error(w, `x509: certificate signed by unknown authority "kube-ca"`, http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, "ok "+cluster)
	})}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); ctx.Err() == nil {
		return err
	}
	return nil
}
