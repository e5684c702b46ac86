// Package lease paces registrations with slots, each of which is a Kubernetes Lease.
package lease

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/limit"
	"github.com/nodegate/nodegate/internal/textfile"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"

	"github.com/nodegate/nodegate/internal/connect"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

const (
	slotLabel      = "nodegate.io/slot"
	registerSlot   = "register"
	requestTimeout = 10 * time.Second
	maxReply       = 4 << 20
)

// Store is a namespace that holds slots.
type Store struct {
	client    *http.Client
	base      string
	namespace string
	// One of these says how the store is reached.
	config  *rest.Config
	rancher *registration.Server
}

// FromKubeconfig uses the current context of a kubeconfig file.
func FromKubeconfig(path, namespace string) (store *Store, err error) {
	// The library would read a file of any size.
	var config *rest.Config
	if _, err = textfile.Read(path); err == nil {
		config, err = clientcmd.BuildConfigFromFlags("", path)
	}
	if err == nil {
		store, err = fromConfig(config, namespace)
	}
	if err != nil {
		return nil, fault.New(fault.Usage, "lease kubeconfig %s: %w", path, err)
	}
	return store, nil
}

func fromConfig(config *rest.Config, namespace string) (*Store, error) {
	if config.Insecure || !strings.HasPrefix(config.Host, "https://") {
		return nil, errors.New("it does not verify its server, and credentials go only over a verified connection")
	}
	roundTripper, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &Store{client: noRedirects(roundTripper), base: strings.TrimRight(config.Host, "/"), namespace: namespace, config: config}, nil
}

// ThroughRancher uses Rancher's own cluster.
func ThroughRancher(server *registration.Server, token secret.Value, namespace string) *Store {
	return &Store{
		client:    noRedirects(transport.NewBearerAuthRoundTripper(string(token), server.Transport)),
		base:      server.URL + "/k8s/clusters/local",
		namespace: namespace,
		rancher:   server,
	}
}

// The transport would add the token to a request for any host.
func noRedirects(t http.RoundTripper) *http.Client {
	return &http.Client{Transport: connect.Explaining(t), CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// statusError is an answer other than success.
type statusError struct {
	code    int
	message string
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the lease store answered %d %s: %s", e.code, http.StatusText(e.code), e.message), ": ")
}

func hasStatus(err error, code int) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.code == code
}

// open sends a request and returns the body of a successful answer.
func (s *Store) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var status meta.Status
	// A proxy's error page has no message worth showing.
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(&status)
	err = &statusError{resp.StatusCode, status.Message}
	if resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden {
		return nil, fault.New(fault.Rejected, "%w", err).
			Fix("Use the credentials that \"nodegate lease init\" prints. Before 2.6, Rancher takes only its own API tokens here.")
	}
	return nil, err
}

// call sends a request and decodes the answer.
func call[T any](ctx context.Context, s *Store, method, path string, body []byte) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := s.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	raw, err := limit.ReadAll(stream, maxReply)
	if errors.Is(err, limit.ErrTooLarge) {
		return nil, fault.New(fault.Rejected, "the lease store's answer is %w", err).Fix("Give the slots a namespace of their own.")
	}
	result := new(T)
	if err = cmp.Or(err, json.Unmarshal(raw, result)); err != nil {
		return nil, fmt.Errorf("reading the lease store's answer: %w", err)
	}
	return result, nil
}

func (s *Store) leases() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + s.namespace + "/leases"
}

const (
	registerSelector = "labelSelector=" + slotLabel + "%3D" + registerSlot
	anySelector      = "labelSelector=" + slotLabel
)

func nameSelector(name string) string {
	return "fieldSelector=" + url.QueryEscape("metadata.name="+name)
}

var errNoSlots = errors.New("no slots")

func (s *Store) list(ctx context.Context, selector string) (*coordination.LeaseList, error) {
	list, err := call[coordination.LeaseList](ctx, s, http.MethodGet, s.leases()+"?"+selector, nil)
	if err == nil && len(list.Items) == 0 {
		return nil, fault.New(fault.Rejected, "the namespace %s has %w", s.namespace, errNoSlots).Fix("Create them with: nodegate lease init")
	}
	return list, err
}

func (s *Store) get(ctx context.Context, name string) (*coordination.Lease, error) {
	return call[coordination.Lease](ctx, s, http.MethodGet, s.leases()+"/"+url.PathEscape(name), nil)
}

// update fails with a conflict unless l is the store's current version.
func (s *Store) update(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	l.APIVersion, l.Kind, l.ManagedFields = coordination.SchemeGroupVersion.String(), "Lease", nil
	body, err := json.Marshal(l)
	if err != nil {
		return nil, err
	}
	return call[coordination.Lease](ctx, s, http.MethodPut, s.leases()+"/"+l.Name, body)
}

// watch passes on each change after version, until the stream or ctx ends.
func (s *Store) watch(ctx context.Context, selector, version string, changes chan<- *coordination.Lease) error {
	stream, err := s.open(ctx, http.MethodGet, s.leases()+"?"+selector+"&watch=true&resourceVersion="+url.QueryEscape(version), nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	limited := &io.LimitedReader{R: stream}
	decoder := json.NewDecoder(limited)
	for {
		var event struct {
			Type   string
			Object coordination.Lease
		}
		limited.N = maxReply
		if err := decoder.Decode(&event); err != nil {
			return err
		}
		if event.Type != "ADDED" && event.Type != "MODIFIED" {
			return fmt.Errorf("the watch sent %s", event.Type)
		}
		select {
		case changes <- &event.Object:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func holderOf(l *coordination.Lease) string {
	if l.Spec.HolderIdentity == nil {
		return ""
	}
	return *l.Spec.HolderIdentity
}

func durationOf(l *coordination.Lease) time.Duration {
	if l.Spec.LeaseDurationSeconds == nil {
		return 0
	}
	return time.Duration(*l.Spec.LeaseDurationSeconds) * time.Second
}
