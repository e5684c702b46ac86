package images

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/limit"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/proxyenv"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/textfile"
)

// Registry is how to use one registry.
type Registry struct {
	Username string
	Password secret.Value
	CAFile   string
	// Mirror, a host with an optional path, is tried first.
	Mirror string
}

// Source says where images come from.
type Source struct {
	Root hostfs.Root
	// Registries' logins come before those that "docker login" has saved.
	Registries map[string]Registry
	// Archives are local files in the format of "docker save".
	Archives []string
	// Env holds the proxy variables for requests that do not go through Docker.
	Env     map[string]string
	Log     logrus.FieldLogger
	Waiting progress.Func
}

func (s Source) registry(host string) (r Registry) {
	// A "docker login" and the config may spell one registry in two ways.
	for key, each := range s.Registries {
		if registryHost(key) == host {
			r.CAFile, r.Mirror = cmp.Or(r.CAFile, each.CAFile), cmp.Or(r.Mirror, each.Mirror)
			if each.Username != "" {
				r.Username, r.Password = each.Username, each.Password
			}
		}
	}
	return r
}

// places lists where to look for an image: its registry's mirror, and then the registry.
func (s Source) places(ref reference.Named) []reference.Named {
	mirror := s.registry(reference.Domain(ref)).Mirror
	if mirrored, err := parse(mirror + ref.String()[len(reference.Domain(ref)):]); mirror != "" && err == nil {
		return []reference.Named{mirrored, ref}
	}
	return []reference.Named{ref}
}

var pullPace = retry.Policy{First: time.Second, Max: 30 * time.Second, Within: 5 * time.Minute}

var rateLimited = regexp.MustCompile(`(?i)toomanyrequests|too many requests|rate limit`)

// Docker passes on a registry's refusal only as text.
var finalErrors = []struct {
	sign        *regexp.Regexp
	why, remedy string
}{
	{regexp.MustCompile(`(?i)no space left`), "the disk is full", "Free space where images are kept."},
	{regexp.MustCompile(`(?i)x509:|HTTP response to HTTPS`), "the registry is not trusted", "Give its CA as caFile under registries."},
	{regexp.MustCompile(`(?i)unauthorized|denied|authentication required|no basic auth|incorrect username|forbidden`),
		"access is denied (401)", "Check the image's name, and give the registry's login under registries in the config."},
	{regexp.MustCompile(`(?i)no matching manifest|no child with platform`), "it is not built for this host", "Use an image that is published for this architecture."},
	{regexp.MustCompile(`(?i)manifest.unknown|name.unknown|not found`), "it does not exist (404)", "Check the name and tag. A mirror must hold this exact version."},
}

// fetch calls once for each place until one works, and starts over while any failure may pass.
func (s Source) fetch(ctx context.Context, ref reference.Named, once func(from reference.Named) error) error {
	image, started := reference.FamiliarString(ref), time.Now()
	err := pullPace.Do(ctx, func() error {
		var passing, final error
		for _, from := range s.places(ref) {
			err := once(from)
			if err == nil || ctx.Err() != nil || fault.Final(err) {
				return err
			}
			if err = s.judge(ctx, from, err); !fault.Final(err) {
				s.Log.Warnf("pulling %s failed, trying again: %v", reference.FamiliarString(from), err)
				passing = err
			} else if final == nil {
				final = err
			}
		}
		// Behind an air gap the registry itself never answers, so the mirror's refusal is the one that counts.
		if final != nil && (passing == nil || isUnreachable(passing)) {
			return final
		}
		return passing
	})
	if err != nil && !fault.Final(err) {
		return fault.New(fault.Timeout, "gave up pulling %s: %w", image, err).
			Fix("Check that the registry can be reached; Docker has proxy settings of its own. Or bake the image into the template.")
	}
	if err == nil {
		s.Log.Infof("pulled %s in %s", image, time.Since(started).Round(100*time.Millisecond))
	}
	return err
}

var unreachable = regexp.MustCompile(`dial tcp|no such host|Client\.Timeout`)

func isUnreachable(err error) bool { return unreachable.MatchString(err.Error()) }

// judge makes a fault of a refusal that is final. For a rate limit it waits as long as the registry asks.
func (s Source) judge(ctx context.Context, from reference.Named, err error) error {
	image := reference.FamiliarString(from)
	if rateLimited.MatchString(err.Error()) {
		pause := s.retryAfter(ctx, from)
		if deadline, ok := ctx.Deadline(); ok && pause > time.Until(deadline) {
			return fault.New(fault.Timeout, "pulling %s: the registry limits pulls (429), and asks for a wait of %s", image, pause).
				Fix("Log in to it under registries, set a mirror, or bake the image into the template.")
		}
		if pause > 0 {
			s.Waiting(fmt.Sprintf("%s, as the registry of %s asks (429)", pause, image))
			_ = retry.Sleep(ctx, pause)
		}
		return fmt.Errorf("the registry limits pulls (429): %w", err)
	}
	for _, final := range finalErrors {
		if final.sign.MatchString(err.Error()) {
			return fault.New(fault.Check, "pulling %s: %s: %w", image, final.why, err).Fix(final.remedy)
		}
	}
	return err
}

// pauseWatcher notes the Retry-After header, which neither Docker nor the registry library passes on.
type pauseWatcher struct {
	http.RoundTripper
	pause atomic.Int64
}

func (w *pauseWatcher) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := w.RoundTripper.RoundTrip(r)
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32); err == nil {
			w.pause.Store(int64(seconds) * int64(time.Second))
		} else if at, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
			w.pause.Store(int64(time.Until(at).Round(time.Second)))
		}
	}
	return resp, err
}

// retryAfter asks once more, directly, to read the header.
func (s Source) retryAfter(ctx context.Context, from reference.Named) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	watcher := &pauseWatcher{}
	_, _ = s.open(ctx, from, "", watcher)
	return time.Duration(watcher.pause.Load())
}

// httpsOnly keeps logins off the plain HTTP that the registry library falls back to for private addresses.
type httpsOnly struct{ http.RoundTripper }

func (h httpsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	host := r.URL.Hostname()
	if r.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() && r.Header.Get("Authorization") != "" {
		return nil, errors.New("the registry gave an HTTP response to HTTPS, and a login is not sent unprotected")
	}
	return h.RoundTripper.RoundTrip(r)
}

// open reads an image's manifest from a registry, without Docker.
func (s Source) open(ctx context.Context, from reference.Named, arch string, watcher *pauseWatcher) (v1.Image, error) {
	ref, err := name.ParseReference(from.String())
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	host := reference.Domain(from)
	if file := s.registry(host).CAFile; file != "" {
		ca, err := textfile.Read(file)
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM([]byte(ca))
	}
	watcher.RoundTripper = httpsOnly{&http.Transport{
		Proxy: proxyenv.Func(s.Env), TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, TLSHandshakeTimeout: 15 * time.Second,
		ResponseHeaderTimeout: time.Minute, IdleConnTimeout: 10 * time.Second,
	}}
	login := s.loginFor(host)
	auth := authn.Anonymous
	if login.Username != "" || login.IdentityToken != "" || login.RegistryToken != "" {
		auth = authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken})
	}
	found, err := remote.Image(ref, remote.WithContext(ctx), remote.WithTransport(watcher), remote.WithAuth(auth),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}), remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
	if err != nil {
		return nil, err
	}
	// The library reads a config whole, at whatever size the manifest gives.
	manifest, err := found.Manifest()
	if err == nil && (manifest.Config.Size < 0 || manifest.Config.Size > maxConfig) {
		return nil, fault.New(fault.Check, "the config of %s is %w", ref, limit.Exceeded(maxConfig)).Fix("Check that the name is an image's.")
	}
	return found, err
}

const maxConfig = 4 << 20

func compressedSize(image v1.Image) (size int64) {
	if manifest, err := image.Manifest(); err == nil {
		for _, layer := range manifest.Layers {
			size += layer.Size
		}
	}
	return size
}

// freeBytes is the most there can be if the disk cannot be measured.
func (s Source) freeBytes(dir string) int64 {
	stat, err := s.Root.FreeSpace(dir)
	if err != nil || stat.Blocks == 0 {
		return 1 << 62
	}
	return int64(stat.Bavail) * stat.Bsize
}

func (s Source) needSpace(dir string, needed int64) error {
	if free := s.freeBytes(dir); free < needed {
		return fault.New(fault.Check, "the images need at least %s in %s, which has %s free",
			units.BytesSize(float64(needed)), dir, units.BytesSize(float64(free))).Fix("Free space or grow the disk. Nothing was downloaded.")
	}
	return nil
}
