package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/transport"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

const (
	// headStart is how long each way is tried before the next one is too, and probeTimeout bounds the search for one that works.
	headStart    = 250 * time.Millisecond
	probeTimeout = 5 * time.Second
)

// way is one route to a cluster's API.
type way struct {
	url string
	// direct means that an API server itself answers, and not Rancher.
	direct bool
	open   func(context.Context) (http.RoundTripper, error)
}

func rancherWay(home Home, token secret.Value, verified func(context.Context) (*rancher.Server, error)) way {
	return way{url: home.Server + "/k8s/clusters/" + url.PathEscape(home.ID), open: func(ctx context.Context) (http.RoundTripper, error) {
		server, err := verified(ctx)
		if err != nil {
			return nil, err
		}
		return transport.NewBearerAuthRoundTripper(string(token), server.Transport), nil
	}}
}

// send sends a request along the way, whatever server its URL names.
func (w *way) send(req *http.Request) (*http.Response, error) {
	next, err := w.open(req.Context())
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	if req.URL, err = url.Parse(w.url + req.URL.RequestURI()); err != nil {
		return nil, err
	}
	req.Host = ""
	return next.RoundTrip(req)
}

// ways sends each request along a way that has worked, and looks for another once that one fails. It finds a way with
// reads of its own, so a write is never sent twice.
type ways struct {
	all       []way
	namespace string
	chosen    atomic.Pointer[way]
}

func (ws *ways) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	w := ws.chosen.Load()
	if w == nil {
		if w, err = ws.choose(req.Context()); err != nil {
			return nil, err
		}
		ws.chosen.Store(w)
	}
	if resp, err = w.send(req); err != nil || resp.StatusCode == http.StatusUnauthorized || resp.StatusCode >= http.StatusInternalServerError {
		ws.chosen.CompareAndSwap(w, nil)
	}
	return resp, err
}

var errUnverified = errors.New("an API server's certificate does not verify")

// choose returns the first way that lists the store's Leases. If none does, it returns an API server that refuses the account, so
// that the caller sees that refusal. Rancher's refusal says only that it passes no such token on.
func (ws *ways) choose(ctx context.Context) (*way, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	type outcome struct {
		*way
		status int
		err    error
	}
	outcomes := make(chan outcome, len(ws.all))
	for i := range ws.all {
		go func() {
			o := outcome{way: &ws.all[i], err: retry.Sleep(ctx, time.Duration(i)*headStart)}
			if o.err == nil {
				o.status, o.err = o.probe(ctx, ws.namespace)
			}
			outcomes <- o
		}()
	}
	var refuser *way
	var failures []string
	cause := errors.New("no way to the cluster works")
	for range ws.all {
		switch o := <-outcomes; {
		case o.status == http.StatusOK:
			return o.way, nil
		case o.direct && (o.status == http.StatusUnauthorized || o.status == http.StatusForbidden):
			refuser = o.way
		default:
			// Only the text is kept, since one way's lasting fault is no reason to stop trying the others.
			failures = append(failures, fmt.Sprintf("%s: %v", o.url, cmp.Or(o.err, fmt.Errorf("answered %d", o.status))))
			if o.direct && isUnverified(o.err) {
				cause = errUnverified
			}
		}
	}
	if refuser != nil {
		return refuser, nil
	}
	slices.Sort(failures)
	return nil, fmt.Errorf("%w (%s)", cause, strings.Join(failures, "; "))
}

func (w *way) probe(ctx context.Context, namespace string) (status int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/"+namespace+"/leases?limit=1", nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("User-Agent", "nodegate")
	resp, err := w.send(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	// The answer is read to its end, so that the connection can be used again.
	_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, maxReply))
	return resp.StatusCode, nil
}
