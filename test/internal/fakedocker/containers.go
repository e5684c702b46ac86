package fakedocker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// box is a container.
type box struct {
	id, name string
	created  int64
	request  container.CreateRequest

	mu     sync.Mutex
	log    bytes.Buffer
	cancel context.CancelFunc
	done   chan struct{}
	// restarts counts the starts that the restart policy made.
	restarts atomic.Int32
}

func (b *box) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.log.Write(p)
}

func (b *box) state() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stateLocked()
}

func (b *box) stateLocked() string {
	if b.done == nil {
		return container.StateCreated
	}
	select {
	case <-b.done:
		return container.StateExited
	default:
		return container.StateRunning
	}
}

func (b *box) start(p stock.Process) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stateLocked() == container.StateRunning {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	b.cancel, b.done = cancel, done
	p.Args, p.Env, p.Log = b.request.Cmd, b.request.Env, b
	go func() {
		defer close(done)
		defer cancel()
		for p.Run(ctx, b.request.Image) != nil && !b.request.HostConfig.RestartPolicy.IsNone() {
			if retry.Sleep(ctx, 100*time.Millisecond) != nil {
				return
			}
			b.restarts.Add(1)
		}
	}()
}

func (b *box) halt(ctx context.Context) {
	b.mu.Lock()
	cancel, done := b.cancel, b.done
	b.mu.Unlock()
	if cancel != nil {
		cancel()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (b *box) mounts() (points []container.MountPoint) {
	for _, bind := range b.request.HostConfig.Binds {
		parts := strings.Split(bind, ":")
		points = append(points, container.MountPoint{Source: parts[0], Destination: parts[1], RW: !strings.HasSuffix(bind, ":ro")})
	}
	return points
}

func (e *Engine) routeContainers(mux *http.ServeMux) {
	mux.HandleFunc("GET /containers/json", e.list)
	mux.HandleFunc("POST /containers/create", e.create)
	route := func(pattern string, handle func(http.ResponseWriter, *http.Request, *box)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			e.mu.Lock()
			b := e.find(r.PathValue("id"))
			e.mu.Unlock()
			if b == nil {
				Fail(w, http.StatusNotFound, "No such container: "+r.PathValue("id"))
				return
			}
			handle(w, r, b)
		})
	}
	route("POST /containers/{id}/start", func(_ http.ResponseWriter, _ *http.Request, b *box) { b.start(e.base) })
	route("POST /containers/{id}/stop", func(_ http.ResponseWriter, r *http.Request, b *box) { b.halt(r.Context()) })
	route("POST /containers/{id}/restart", func(_ http.ResponseWriter, r *http.Request, b *box) {
		b.halt(r.Context())
		b.start(e.base)
	})
	route("DELETE /containers/{id}", func(_ http.ResponseWriter, r *http.Request, b *box) {
		b.halt(r.Context())
		e.mu.Lock()
		defer e.mu.Unlock()
		e.containers = slices.DeleteFunc(e.containers, func(other *box) bool { return other == b })
	})
	route("GET /containers/{id}/logs", func(w http.ResponseWriter, _ *http.Request, b *box) {
		b.mu.Lock()
		defer b.mu.Unlock()
		_, _ = stdcopy.NewStdWriter(w, stdcopy.Stdout).Write(b.log.Bytes())
	})
	route("GET /containers/{id}/json", func(w http.ResponseWriter, _ *http.Request, b *box) {
		reply(w, container.InspectResponse{
			ContainerJSONBase: &container.ContainerJSONBase{
				ID: b.id, Name: "/" + b.name, HostConfig: b.request.HostConfig, State: &container.State{Status: b.state()},
				RestartCount: int(b.restarts.Load()),
			},
			Config: b.request.Config, Mounts: b.mounts(),
		})
	})
}

// Log adds to a container's log.
func (e *Engine) Log(name, text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, _ = io.WriteString(e.find(name), text)
}

// Logs returns what every container has logged.
func (e *Engine) Logs() (text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range e.containers {
		b.mu.Lock()
		text += b.log.String()
		b.mu.Unlock()
	}
	return text
}

func (e *Engine) find(idOrName string) *box {
	for _, b := range e.containers {
		if b.id == idOrName || b.name == idOrName {
			return b
		}
	}
	return nil
}

func (e *Engine) create(w http.ResponseWriter, r *http.Request) {
	b := &box{id: strings.ToLower(rand.Text()), created: time.Now().Unix()}
	b.name = cmp.Or(r.FormValue("name"), "unnamed_"+b.id[:6])
	if err := json.NewDecoder(r.Body).Decode(&b.request); err != nil {
		Fail(w, http.StatusBadRequest, err.Error())
		return
	}
	b.request.HostConfig = cmp.Or(b.request.HostConfig, &container.HostConfig{})
	b.request.Hostname = cmp.Or(b.request.Hostname, e.base.Hostname)
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.images[b.request.Image] == "":
		Fail(w, http.StatusNotFound, "No such image: "+b.request.Image)
	case e.find(b.name) != nil:
		Fail(w, http.StatusConflict, "Conflict. The container name "+b.name+" is already in use")
	default:
		e.containers = append(e.containers, b)
		reply(w, container.CreateResponse{ID: b.id})
	}
}

func (e *Engine) list(w http.ResponseWriter, r *http.Request) {
	wanted, err := filters.FromJSON(r.FormValue("filters"))
	if err != nil {
		Fail(w, http.StatusBadRequest, err.Error())
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	found := []container.Summary{}
	for _, b := range e.containers {
		if state := b.state(); (state == container.StateRunning || r.FormValue("all") != "") && wanted.MatchKVList("label", b.request.Labels) {
			found = append(found, container.Summary{
				ID: b.id, Names: []string{"/" + b.name}, Image: b.request.Image, Labels: b.request.Labels, State: state, Created: b.created, Mounts: b.mounts(),
			})
		}
	}
	reply(w, found)
}
