package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/nodegate/nodegate/internal/secret"
)

const requestTimeout = 10 * time.Second

// request starts a request that is sent only once. By itself client-go would repeat one that got a 429, ten times and with
// no jitter. That would keep a crowd of hosts in step, and hide the overload from the callers, which back off.
func (c *Client) request(verb string) *rest.Request {
	return c.rest.Verb(verb).MaxRetries(0).SetHeader("User-Agent", "nodegate")
}

func (c *Client) leases(verb string) *rest.Request {
	return c.request(verb).Namespace(c.Namespace).Resource("leases")
}

// withoutKlog silences client-go, which would write to standard error past nodegate's redaction.
func withoutKlog(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// send sends the request that build returns, and decodes a successful answer.
func send[T any](ctx context.Context, c *Client, build func() *rest.Request) (*T, error) {
	if c.unusable != nil {
		return nil, c.unusable
	}
	ctx, cancel := context.WithTimeout(withoutKlog(ctx), requestTimeout)
	defer cancel()
	result := build().Do(ctx)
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
func (c *Client) Get(ctx context.Context, name string) (*coordination.Lease, error) {
	return send[coordination.Lease](ctx, c, func() *rest.Request { return c.leases(http.MethodGet).Name(name) })
}

// List reads the Leases that the options select, or one page of them.
func (c *Client) List(ctx context.Context, options meta.ListOptions) (*coordination.LeaseList, error) {
	return send[coordination.LeaseList](ctx, c, func() *rest.Request { return c.selecting(options) })
}

func (c *Client) selecting(options meta.ListOptions) *rest.Request {
	return c.leases(http.MethodGet).SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion)
}

// Create makes a Lease. It fails with a conflict if one of that name exists.
func (c *Client) Create(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	return send[coordination.Lease](ctx, c, func() *rest.Request { return c.leases(http.MethodPost).Body(l) })
}

// Update replaces a Lease. It fails with a conflict unless l is the store's current version.
func (c *Client) Update(ctx context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	next := l.DeepCopy()
	// The API server keeps its own copy of these, so sending them would only make each write larger.
	next.ManagedFields = nil
	return send[coordination.Lease](ctx, c, func() *rest.Request { return c.leases(http.MethodPut).Name(l.Name).Body(next) })
}

// Rehearse has the store judge a write of a Lease, and keep nothing of it. A Lease with no version is one to be created.
func (c *Client) Rehearse(ctx context.Context, l *coordination.Lease) error {
	_, err := send[coordination.Lease](ctx, c, func() *rest.Request {
		request := c.leases(http.MethodPut).Name(l.Name)
		if l.ResourceVersion == "" {
			request = c.leases(http.MethodPost)
		}
		return request.Param("dryRun", meta.DryRunAll).Body(l)
	})
	// The store looks for conflicts only once it has allowed the write.
	if HasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

// Delete deletes a Lease. If version is not empty, it fails with a conflict unless that is the Lease's current version.
func (c *Client) Delete(ctx context.Context, name, version string) error {
	options := &meta.DeleteOptions{}
	if version != "" {
		options.Preconditions = &meta.Preconditions{ResourceVersion: &version}
	}
	_, err := send[struct{}](ctx, c, func() *rest.Request { return c.leases(http.MethodDelete).Name(name).Body(options) })
	return err
}

// Watch passes on each change to the Leases that the options select. It always ends with an error, which says why.
func (c *Client) Watch(ctx context.Context, options meta.ListOptions, changes chan<- *coordination.Lease) error {
	if c.unusable != nil {
		return c.unusable
	}
	options.Watch = true
	stream, err := c.selecting(options).Watch(withoutKlog(ctx))
	if err != nil {
		return explain(err)
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		l, isLease := event.Object.(*coordination.Lease)
		if !isLease || event.Type != watch.Added && event.Type != watch.Modified {
			return fmt.Errorf("the watch sent %s", event.Type)
		}
		select {
		case changes <- l:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("the store ended the watch")
}

// Apply creates an object of any kind from its JSON, or merges that into the object if it exists.
// The collection is the API path of the object's kind, such as /api/v1/namespaces.
func (c *Client) Apply(ctx context.Context, collection, name string, object []byte) error {
	_, err := send[struct{}](ctx, c, func() *rest.Request {
		return c.request(http.MethodPost).AbsPath(collection).SetHeader("Content-Type", "application/json").Body(object)
	})
	if !HasStatus(err, http.StatusConflict) {
		return err
	}
	_, err = send[struct{}](ctx, c, func() *rest.Request {
		return c.request(http.MethodPatch).AbsPath(collection, name).SetHeader("Content-Type", string(types.MergePatchType)).Body(object)
	})
	return err
}

// AccountToken reads the token in a service account's Secret. It is empty until the controller manager has filled it in.
func (c *Client) AccountToken(ctx context.Context, secretName string) (secret.Value, error) {
	found, err := send[struct{ Data struct{ Token []byte } }](ctx, c, func() *rest.Request {
		return c.request(http.MethodGet).AbsPath(path.Join("/api/v1/namespaces", c.Namespace, "secrets", secretName))
	})
	if err != nil {
		return "", err
	}
	return secret.Value(found.Data.Token), nil
}
