package lease

import (
	"context"
	"net/http"
	"strconv"
	"sync"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// memory keeps Leases as an API server does, with versions, conflicts and watches. It uses no socket, so it can run on
// synctest's clock. The tests in /test run the same code against a real kube-apiserver.
type memory struct {
	mu sync.Mutex
	// history holds every version ever written. A Lease's version is its place in it, counted from 1.
	history []*coordination.Lease
	current map[string]*coordination.Lease
	// written is closed and replaced at each write.
	written chan struct{}
}

func newMemory(slots int) *memory {
	m := &memory{current: map[string]*coordination.Lease{}, written: make(chan struct{})}
	for _, name := range slotNames(slots) {
		m.write(&coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{slotLabel: registerSlot}}})
	}
	return m
}

func (m *memory) write(l *coordination.Lease) *coordination.Lease {
	l = l.DeepCopy()
	l.ResourceVersion = strconv.Itoa(len(m.history) + 1)
	m.history, m.current[l.Name] = append(m.history, l), l
	close(m.written)
	m.written = make(chan struct{})
	return l.DeepCopy()
}

func selects(options meta.ListOptions, l *coordination.Lease) bool {
	selector, err := labels.Parse(options.LabelSelector)
	return err == nil && selector.Matches(labels.Set(l.Labels)) &&
		(options.FieldSelector == "" || options.FieldSelector == "metadata.name="+l.Name)
}

// link is one host's connection to the memory.
type link struct {
	*memory
	// failure, if set, is the answer to every request. loseReply makes the next update take effect and then fail.
	failure   error
	loseReply bool
	requests  int
}

func (m *memory) connect() *link { return &link{memory: m} }

func (c *link) Acquire(ctx context.Context, r Request) (*Slot, error) {
	return acquire(ctx, c, "test", r)
}
func (c *link) EtcdSlot(cluster string) *Mutex { return &Mutex{store: c, name: etcdName(cluster)} }

func (c *link) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = err
}

func status(code int) error { return &statusError{Code: code, FromAPI: true} }

func serve[T any](c *link, handle func() (*T, error)) (*T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if c.failure != nil {
		return nil, c.failure
	}
	return handle()
}

func (c *link) Get(_ context.Context, name string) (*coordination.Lease, error) {
	return serve(c, func() (*coordination.Lease, error) {
		if c.current[name] == nil {
			return nil, status(http.StatusNotFound)
		}
		return c.current[name].DeepCopy(), nil
	})
}

func (c *link) List(_ context.Context, options meta.ListOptions) (*coordination.LeaseList, error) {
	return serve(c, func() (*coordination.LeaseList, error) {
		list := &coordination.LeaseList{ListMeta: meta.ListMeta{ResourceVersion: strconv.Itoa(len(c.history))}}
		for _, l := range c.current {
			if selects(options, l) {
				list.Items = append(list.Items, *l.DeepCopy())
			}
		}
		return list, nil
	})
}

func (c *link) Create(_ context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	return serve(c, func() (*coordination.Lease, error) {
		if c.current[l.Name] != nil {
			return nil, status(http.StatusConflict)
		}
		return c.write(l), nil
	})
}

func (c *link) Update(_ context.Context, l *coordination.Lease) (*coordination.Lease, error) {
	return serve(c, func() (*coordination.Lease, error) {
		if c.current[l.Name].ResourceVersion != l.ResourceVersion {
			return nil, status(http.StatusConflict)
		}
		written := c.write(l)
		if c.loseReply {
			c.loseReply = false
			return nil, status(http.StatusGatewayTimeout)
		}
		return written, nil
	})
}

func (c *link) Watch(ctx context.Context, options meta.ListOptions, changes chan<- *coordination.Lease) error {
	seen, err := strconv.Atoi(options.ResourceVersion)
	for err == nil {
		c.mu.Lock()
		news, written := c.history[seen:], c.written
		c.mu.Unlock()
		seen += len(news)
		for _, l := range news {
			if !selects(options, l) {
				continue
			}
			select {
			case changes <- l.DeepCopy():
			case <-ctx.Done():
			}
		}
		select {
		case <-written:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
