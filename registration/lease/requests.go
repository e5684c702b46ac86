package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const requestTimeout = 10 * time.Second

// request starts a request that is sent only once. By itself client-go would repeat one that got a 429, ten times and with
// no jitter. That would keep a crowd of hosts in step, and hide the overload from the callers, which back off.
func (s *Store) request(verb string) *rest.Request {
	return s.rest.Verb(verb).MaxRetries(0).SetHeader("User-Agent", "nodegate")
}

func (s *Store) leases(verb string) *rest.Request {
	return s.request(verb).Namespace(s.Namespace).Resource("leases")
}

// withoutKlog silences client-go, which would write to standard error past nodegate's redaction.
func withoutKlog(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// send sends a request, and decodes a successful answer.
func send[T any](ctx context.Context, request *rest.Request) (*T, error) {
	ctx, cancel := context.WithTimeout(withoutKlog(ctx), requestTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, explain(err)
	}
	raw, _ := result.Raw() // Its error is the one above.
	answer := new(T)
	if err := json.Unmarshal(raw, answer); err != nil {
		return nil, fmt.Errorf("reading the lease store's answer: %w", err)
	}
	return answer, nil
}

// Get reads one Lease.
func (s *Store) Get(ctx context.Context, name string) (*coordination.Lease, error) {
	return send[coordination.Lease](ctx, s.leases(http.MethodGet).Name(name))
}

// List reads the Leases that the options select, or one page of them.
func (s *Store) List(ctx context.Context, options meta.ListOptions) (*coordination.LeaseList, error) {
	return send[coordination.LeaseList](ctx, s.selecting(options))
}

func (s *Store) selecting(options meta.ListOptions) *rest.Request {
	return s.leases(http.MethodGet).SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion)
}

// Create makes a Lease. It fails with a conflict if one of that name exists.
func (s *Store) Create(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	return send[coordination.Lease](ctx, s.leases(http.MethodPost).Body(l))
}

// Update replaces a Lease. It fails with a conflict unless l is the store's current version.
func (s *Store) Update(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	next := l.DeepCopy()
	// The API server keeps its own copy of these, so sending them would only make each write larger.
	next.ManagedFields = nil
	return send[coordination.Lease](ctx, s.leases(http.MethodPut).Name(l.Name).Body(next))
}

// rehearse has the store judge a write of a Lease, and keep nothing of it. A Lease with no version is one to be created.
func (s *Store) rehearse(ctx context.Context, l *coordination.Lease) error {
	request := s.leases(http.MethodPut).Name(l.Name)
	if l.ResourceVersion == "" {
		request = s.leases(http.MethodPost)
	}
	_, err := send[coordination.Lease](ctx, request.Param("dryRun", meta.DryRunAll).Body(l))
	// The store looks for conflicts only once it has allowed the write.
	if HasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

// Delete deletes a Lease. If version is not empty, it fails with a conflict unless that is the Lease's current version.
func (s *Store) Delete(ctx context.Context, name, version string) error {
	options := &meta.DeleteOptions{}
	if version != "" {
		options.Preconditions = &meta.Preconditions{ResourceVersion: &version}
	}
	_, err := send[struct{}](ctx, s.leases(http.MethodDelete).Name(name).Body(options))
	return err
}

// Watch passes on each change to the Leases that the options select. It always ends with an error, which says why.
func (s *Store) Watch(ctx context.Context, options meta.ListOptions, changes chan<- *coordination.Lease) error {
	options.Watch = true
	stream, err := s.selecting(options).Stream(withoutKlog(ctx))
	if err != nil {
		return explain(err)
	}
	defer stream.Close()
	// client-go's own watch parses each event three times, and the waiter that is to claim a slot waits for that.
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType
			Object coordination.Lease
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return errors.New("the store ended the watch")
		} else if err != nil {
			return fmt.Errorf("reading the watch: %w", err)
		}
		if event.Type != watch.Added && event.Type != watch.Modified {
			return fmt.Errorf("the watch sent %s", event.Type)
		}
		select {
		case changes <- &event.Object:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
