package images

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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// This file talks to a registry without Docker.

const (
	// maxConfig bounds an image's config, which the registry library reads whole at whatever size the manifest gives.
	maxConfig = 4 << 20
	// silenceLimit is how long a registry may send nothing before the download is given up and tried again.
	silenceLimit = time.Minute
)

// open reads an image's manifest. The watcher sees every answer, also those for the layers that are read later.
func (s Source) open(ctx context.Context, from origin, arch string, watcher *answerWatcher) (v1.Image, error) {
	host := reference.Domain(from.ref)
	registry, err := name.NewRegistry(host)
	if err != nil {
		return nil, err
	}
	var ref name.Reference
	switch named := from.ref.(type) {
	case reference.Digested:
		ref = registry.Repo(reference.Path(from.ref)).Digest(named.Digest().String())
	case reference.Tagged:
		ref = registry.Repo(reference.Path(from.ref)).Tag(named.Tag())
	}
	trust, err := s.trustFor(host)
	if err != nil {
		return nil, fault.Check.New("registry-untrusted", "reading the certificates for %s: %w", host, err).Fix("Correct the path, or put the file there.")
	}
	login, guarded := s.loginFor(host), true
	if (trust.InsecureSkipVerify || from.endpoint != nil && from.endpoint.Scheme == "http") && !isLoopback(&url.URL{Host: host}) {
		// registries.yaml has asked for this connection, and RKE2 will send that file's login over it too. No other login goes that way.
		onHost := s.hostRegistries().access(host).login(host)
		if login.Username != onHost.Username {
			s.Log.Warnf("only a login in registries.yaml is sent to %s, since that file turns off TLS or its verification", host)
		}
		login, guarded = onHost, false
	}
	auth := authn.Anonymous
	if login.Username != "" || login.IdentityToken != "" || login.RegistryToken != "" {
		auth = authn.FromConfig(authn.AuthConfig{
			Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
		})
	}
	guarded = guarded && auth != authn.Anonymous
	watcher.next = route{origin: from, host: registry.RegistryStr(), guarded: guarded, next: s.transport(trust), aside: s.transportsAside(host, guarded)}
	found, err := remote.Image(ref, remote.WithContext(ctx), remote.WithTransport(watcher), remote.WithAuth(auth),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}), remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
	if err != nil {
		return nil, err
	}
	manifest, err := found.Manifest()
	if err == nil && (manifest.Config.Size < 0 || manifest.Config.Size > maxConfig) {
		return nil, fault.Check.New("image-name", "the config of %s is %w", ref, hostfs.TooLarge(maxConfig)).Fix("Check that the name is an image's.")
	}
	return found, err
}

func (s Source) transport(trust *tls.Config) http.RoundTripper {
	return &http.Transport{
		Proxy: network.ProxyFunc(s.Env), TLSClientConfig: trust, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 15 * time.Second, ResponseHeaderTimeout: silenceLimit, IdleConnTimeout: 10 * time.Second,
	}
}

// transportsAside serves the other hosts that have TLS settings in registries.yaml, since a registry may send its client to one
// for a token or a layer. A guarded login never goes to a host that is not verified.
func (s Source) transportsAside(registry string, guarded bool) map[string]func() (http.RoundTripper, error) {
	aside := map[string]func() (http.RoundTripper, error){}
	for host, entry := range s.hostRegistries().Configs {
		if registryHost(host) != registry && entry.TLS != (access{}).TLS && (!guarded || !entry.TLS.InsecureSkipVerify) {
			aside[host] = sync.OnceValues(func() (http.RoundTripper, error) {
				trust, err := s.trustFor(host)
				return s.transport(trust), err
			})
		}
	}
	return aside
}

// trustFor returns the TLS settings for a registry: the system's CAs, and what the settings and registries.yaml add.
// Like wharfie, it only warns of a file in registries.yaml that cannot be read, since the pull may not need that file.
func (s Source) trustFor(host string) (*tls.Config, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if file := s.registry(host).CAFile; file != "" {
		if err := addCA(roots, file); err != nil {
			return nil, err
		}
	}
	onHost := s.hostRegistries().access(host).TLS
	trust := &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12, InsecureSkipVerify: onHost.InsecureSkipVerify}
	if onHost.CAFile != "" {
		if err := addCA(roots, s.Root.Literal(onHost.CAFile)); err != nil {
			s.Log.Warnf("the ca_file for %s in registries.yaml is not used: %v", host, err)
		}
	}
	if onHost.CertFile+onHost.KeyFile != "" {
		if own, err := tls.LoadX509KeyPair(s.Root.Literal(onHost.CertFile), s.Root.Literal(onHost.KeyFile)); err != nil {
			s.Log.Warnf("the client certificate for %s in registries.yaml is not used; it takes both cert_file and key_file: %v", host, err)
		} else {
			trust.Certificates = []tls.Certificate{own}
		}
	}
	return trust, nil
}

func addCA(roots *x509.CertPool, file string) error {
	ca, err := hostfs.ReadText(file)
	if err == nil && !roots.AppendCertsFromPEM([]byte(ca)) {
		return fmt.Errorf("%s holds no PEM certificate", file)
	}
	return err
}

var errUnprotectedLogin = errors.New("a login is not sent over plain HTTP")

// route sends requests to an origin's own path and scheme, and keeps logins off plain HTTP.
type route struct {
	origin
	host string
	// guarded means that requests may carry a login that needs TLS. A token that anyone can get needs none.
	guarded bool
	next    http.RoundTripper
	// aside replaces next for some other hosts.
	aside map[string]func() (http.RoundTripper, error)
}

func (t route) RoundTrip(r *http.Request) (*http.Response, error) {
	// A redirect already has the address that the registry wants.
	if rest, isAPI := strings.CutPrefix(r.URL.Path, "/v2/"); isAPI && t.endpoint != nil && r.URL.Host == t.host && r.Response == nil {
		r = r.Clone(r.Context())
		r.URL.Scheme, r.URL.Path = t.endpoint.Scheme, t.endpoint.Path+"/"+rest
		if query := r.URL.Query(); t.standsFor != "" {
			query.Set("ns", t.standsFor)
			r.URL.RawQuery = query.Encode()
		}
	}
	// An identity token travels in the body of a POST.
	carriesLogin := r.Header.Get("Authorization") != "" || r.Method == http.MethodPost
	if t.guarded && carriesLogin && r.URL.Scheme != "https" && !isLoopback(r.URL) {
		return nil, errUnprotectedLogin
	}
	if open, own := t.aside[r.URL.Host]; own {
		next, err := open()
		if err != nil {
			return nil, err
		}
		return next.RoundTrip(r)
	}
	return t.next.RoundTrip(r)
}

// answerWatcher notes the Retry-After header, which the registry library does not pass on, and ends a download that stalls.
type answerWatcher struct {
	next  http.RoundTripper
	pause atomic.Int64
}

func (w *answerWatcher) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	resp, err := w.next.RoundTrip(r.WithContext(ctx))
	if err != nil {
		cancel(nil)
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		w.pause.Store(int64(retry.AskedPause(resp.Header)))
	}
	resp.Body = watchForStall(resp.Body, cancel)
	return resp, nil
}

// explain adds to an error the pause that the registry asked for, if it asked for one.
func (w *answerWatcher) explain(err error) error {
	return retry.Later(err, time.Duration(w.pause.Load()))
}

// stallGuard is the body of an answer. It cancels the request if one read takes longer than silenceLimit.
type stallGuard struct {
	io.ReadCloser
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func watchForStall(body io.ReadCloser, cancel context.CancelCauseFunc) stallGuard {
	timer := time.AfterFunc(silenceLimit, func() { cancel(fmt.Errorf("the registry sent nothing for %s", silenceLimit)) })
	return stallGuard{body, timer, cancel}
}

func (g stallGuard) Read(p []byte) (int, error) {
	g.timer.Reset(silenceLimit)
	defer g.timer.Stop()
	return g.ReadCloser.Read(p)
}

func (g stallGuard) Close() error {
	g.timer.Stop()
	defer g.cancel(nil)
	return g.ReadCloser.Close()
}

func compressedSize(image v1.Image) (size int64) {
	if manifest, err := image.Manifest(); err == nil {
		for _, layer := range manifest.Layers {
			size += layer.Size
		}
	}
	return size
}
