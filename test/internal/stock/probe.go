package stock

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"os"
	"time"
)

// Probe is a health check that a plan asks the agent to run.
type Probe struct {
	InitialDelaySeconds int     `json:"initialDelaySeconds"`
	TimeoutSeconds      int     `json:"timeoutSeconds"`
	SuccessThreshold    int     `json:"successThreshold"`
	FailureThreshold    int     `json:"failureThreshold"`
	HTTPGet             HTTPGet `json:"httpGet"`
}

// HTTPGet is a probe's request. The certificates and the key are paths on the host.
type HTTPGet struct {
	URL        string `json:"url"`
	ClientCert string `json:"clientCert,omitempty"`
	ClientKey  string `json:"clientKey,omitempty"`
	CACert     string `json:"caCert,omitempty"`
}

// ProbeStatus is one entry of a plan Secret's probe-statuses.
type ProbeStatus struct {
	Healthy      bool `json:"healthy,omitempty"`
	SuccessCount int  `json:"successCount,omitempty"`
	FailureCount int  `json:"failureCount,omitempty"`
}

// After returns the status after one more result. Health changes only when a threshold is reached, so a probe stays
// healthy through a single failure (rancher/system-agent v0.3.12, pkg/prober/prober.go).
func (s ProbeStatus) After(p Probe, passed bool) ProbeStatus {
	successes, failures := cmp.Or(p.SuccessThreshold, 1), cmp.Or(p.FailureThreshold, 3)
	if passed {
		count := min(s.SuccessCount+1, successes)
		return ProbeStatus{Healthy: s.Healthy || count == successes, SuccessCount: count}
	}
	count := min(s.FailureCount+1, failures)
	return ProbeStatus{Healthy: s.Healthy && count < failures, FailureCount: count}
}

// probeTLS loads a probe's certificates. Like the real agent, it logs each missing file and goes on.
func (a Agent) probeTLS(name string, get HTTPGet) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if get.ClientCert != "" {
		pair, err := tls.LoadX509KeyPair(a.path(get.ClientCert), a.path(get.ClientKey))
		if err != nil {
			a.logf("error", "error loading x509 client cert/key for probe %s (%s/%s): %v", name, get.ClientCert, get.ClientKey, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if get.CACert != "" {
		ca, err := os.ReadFile(a.path(get.CACert))
		if err != nil {
			a.logf("error", "error loading CA cert for probe (%s) %s: %v", name, get.CACert, err)
		}
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			a.logf("error", "error while appending ca cert to pool for probe %s", name)
		}
	}
	return config
}

// probe sends a probe's request once, and reports whether it passed.
func (a Agent) probe(ctx context.Context, name string, p Probe) bool {
	client := http.Client{Timeout: time.Duration(cmp.Or(p.TimeoutSeconds, 1)) * time.Second, Transport: &http.Transport{
		TLSClientConfig: a.probeTLS(name, p.HTTPGet), DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(a.Addresses[address], address))
		},
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.HTTPGet.URL, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode < http.StatusBadRequest
}
