package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
)

// This file runs the probes of a plan as Rancher's agent does (rancher/system-agent at a396bb4, pkg/prober/prober.go).
// The agent reports only whether each passes, and logs why not only at the level "debug".

// probe is the request of one of a plan's probes. The last three fields name files on the host.
type probe struct {
	URL                           string
	Insecure                      bool
	CACert, ClientCert, ClientKey string
}

// RunProbes runs the named probes of a plan at once, and says why each fails. Real causes come first, and the rest in the
// order in which a node's programs depend on each other. Under --root it runs nothing, since the ports are not the host's.
func (d Distribution) RunProbes(ctx context.Context, plan *Plan, names []string) []Cause {
	if !d.Root.Live() {
		return nil
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return plan.requests[name].URL == "" })
	lowestLast := []string{"kube-apiserver", "etcd", "kubelet"}
	slices.SortStableFunc(names, func(a, b string) int { return slices.Index(lowestLast, b) - slices.Index(lowestLast, a) })
	causes := make([]Cause, len(names))
	var running sync.WaitGroup
	for i, name := range names {
		running.Go(func() { causes[i] = d.explainProbe(ctx, name, plan.requests[name]) })
	}
	running.Wait()
	return slices.Concat(
		slices.DeleteFunc(slices.Clone(causes), func(c Cause) bool { return c.Follows }),
		slices.DeleteFunc(causes, func(c Cause) bool { return !c.Follows }))
}

func (d Distribution) explainProbe(ctx context.Context, name string, p probe) Cause {
	c := Cause{Reason: "probes-failing"}
	err := p.run(ctx, d.Root)
	if err == nil {
		c.Seen, c.Follows = "the probe "+name+" passes now, and Rancher's agent has not reported that", true
		c.Remedy = "If this lasts, see: journalctl -u rancher-system-agent"
		return c
	}
	c.Seen = quote(fmt.Sprintf("the probe %s fails at %s: %v", name, p.URL, err), d.AllSecrets())
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		// The error has the present time, which would make one cause look like many in the log.
		c.Seen = fmt.Sprintf("the probe %s fails, because the certificate at %s %s", name, p.URL, Validity(invalid.Cert))
		c.Reason, c.Remedy = CertificateExpired, RenewalOf(p.CACert, invalid.Cert)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		c.Remedy = "The program serves a certificate that the probe's CA, " + p.CACert + ", does not vouch for. Take any certificate " +
			"options of your own out of its arguments, and rotate the cluster's certificates in Rancher."
	case errors.Is(err, errLocalhost):
		c.Remedy = `Put the line "127.0.0.1 localhost" in /etc/hosts.`
	case errors.Is(err, syscall.ECONNREFUSED) && p.answersOnOtherLoopback(ctx):
		c.Remedy = "The program listens on the loopback address of the other IP version. Set the cluster's stackPreference to match."
	default:
		return d.explainSilence(ctx, name, c)
	}
	return c
}

// explainSilence looks for why the program behind a probe is not serving: in its own log, or else in the kubelet's.
func (d Distribution) explainSilence(ctx context.Context, name string, c Cause) Cause {
	pod, found := StaticPodProgram(d.Root, name, d.AllSecrets())
	if name == "calico" {
		pod, found = CrashedPod(d.Root, NetworkPods, d.AllSecrets())
	}
	if found && pod.LastError != "" {
		own := pod.Cause("control-plane-down")
		own.Seen += "; " + c.Seen
		// Each of these programs logs errors on its way up.
		own.Follows = own.Follows || pod.Restarts == 0 && !isKnown(pod.LastError)
		return own
	}
	notStarted := regexp.MustCompile(`Error syncing pod.*(kube|calico)-system[/_]` + regexp.QuoteMeta(name) + `-`)
	if said := d.KubeletRepeats(ctx, notStarted); said != "" && !found {
		kubelet := Program{Name: "the pod " + name, State: "not started by the kubelet", LastError: said, LogHint: d.LogFile()}
		own := kubelet.Cause("control-plane-down")
		own.Seen, own.Follows = own.Seen+"; "+c.Seen, false
		return own
	}
	c.Follows, c.Remedy = true, "See its log below /var/log/pods. If it has none, the kubelet's log says why it was not started."
	return c
}

var (
	errLocalhost = errors.New("the name localhost does not lead to this host")
	// failedPart matches a check that Kubernetes' health endpoints list as failed.
	failedPart = regexp.MustCompile(`(?m)^\[-\].*`)
)

// run sends the request, through no proxy.
func (p probe) run(ctx context.Context, root hostfs.Root) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL, nil)
	if err != nil {
		return err
	}
	if request.URL.Hostname() == "localhost" {
		if ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", "localhost"); !slices.ContainsFunc(ips, net.IP.IsLoopback) {
			return errLocalhost
		}
	}
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: p.trust(root)}).RoundTrip(request)
	if err != nil {
		return withoutAddresses(err)
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusBadRequest {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10))
	if parts := failedPart.FindAllString(string(body), 3); parts != nil {
		return fmt.Errorf("%s: %s", response.Status, strings.Join(parts, ", "))
	}
	return fmt.Errorf("%s: %s", response.Status, body)
}

// trust returns the probe's TLS settings. As the agent does, it goes on without a file that cannot be read.
func (p probe) trust(root hostfs.Root) *tls.Config {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(root.Text(p.CACert)))
	config := &tls.Config{RootCAs: roots, InsecureSkipVerify: p.Insecure}
	if pair, err := tls.X509KeyPair([]byte(root.Text(p.ClientCert)), []byte(root.Text(p.ClientKey))); err == nil && !p.Insecure {
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

func (p probe) answersOnOtherLoopback(ctx context.Context) bool {
	u, err := url.Parse(p.URL)
	if err != nil {
		return false
	}
	other, isLoopback := map[string]string{"127.0.0.1": "::1", "::1": "127.0.0.1"}[u.Hostname()]
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return isLoopback && network.ReachTCP(ctx, net.JoinHostPort(other, u.Port())) == nil
}
