// Package fakedocker serves enough of Docker's API to join a host with no root and no engine.
// Containers are goroutines that run the stand-in programs.
package fakedocker

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// Engine is one host's Docker.
type Engine struct {
	// Host is the value for DOCKER_HOST.
	Host   string
	Client *client.Client

	// base is what every container's process starts from.
	base   stock.Process
	server *http.Server

	mu         sync.Mutex
	containers []*box
	// images maps a name to its architecture.
	images    map[string]string
	changes   int
	intercept func(http.ResponseWriter, *http.Request, http.Handler) bool
	down      bool
}

// Start serves on a socket. The stand-in images are already pulled.
func Start(socket string, base stock.Process) (*Engine, error) {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	e := &Engine{Host: "unix://" + socket, base: base, images: map[string]string{}}
	for _, name := range []string{stock.AgentImage, stock.KubeletImage, stock.EtcdImage} {
		e.images[name] = runtime.GOARCH
	}
	if e.Client, err = client.NewClientWithOpts(client.WithHost(e.Host), client.WithVersion(apiVersion)); err != nil {
		return nil, err
	}
	e.base.Docker = e.Client
	e.server = &http.Server{Handler: e.handler(), ReadHeaderTimeout: time.Minute}
	go func() { _ = e.server.Serve(listener) }()
	return e, nil
}

const apiVersion = "1.41"

var versionPrefix = regexp.MustCompile(`^/v1\.\d+`)

func (e *Engine) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", apiVersion) })
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, types.Version{Version: "20.10.24", APIVersion: apiVersion, MinAPIVersion: "1.12", Os: "linux", Arch: runtime.GOARCH})
	})
	mux.HandleFunc("GET /info", func(w http.ResponseWriter, _ *http.Request) {
		// From Docker 25, each runtime lists kilobytes of features.
		runtimes := map[string]system.RuntimeWithStatus{"runc": {Status: map[string]string{"features": strings.Repeat("f", 6000)}}}
		reply(w, system.Info{Runtimes: runtimes, ID: e.Host, Name: e.base.Hostname, ServerVersion: "20.10.24", OSType: "linux", DockerRootDir: "/var/lib/docker", Driver: "overlay2"})
	})
	mux.HandleFunc("GET /images/json", e.listImages)
	mux.HandleFunc("GET /images/", e.inspectImage)
	mux.HandleFunc("POST /images/create", e.pull)
	e.routeContainers(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = versionPrefix.ReplaceAllString(r.URL.Path, "")
		e.mu.Lock()
		intercept, down := e.intercept, e.down
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			e.changes++
		}
		e.mu.Unlock()
		if down {
			panic(http.ErrAbortHandler)
		}
		if intercept == nil || !intercept(w, r, mux) {
			mux.ServeHTTP(w, r)
		}
	})
}

func reply[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

// Fail answers with one of Docker's errors.
func Fail(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	reply(w, map[string]string{"message": message})
}

// Intercept lets f see each request first. It returns true if it has answered.
func (e *Engine) Intercept(f func(http.ResponseWriter, *http.Request) bool) {
	e.Meddle(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool { return f != nil && f(w, r) })
}

// Meddle is Intercept for an f that may pass the request on itself.
func (e *Engine) Meddle(f func(http.ResponseWriter, *http.Request, http.Handler) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.intercept = f
}

// Restart stops the engine and its containers for a while. Those with a restart policy come back.
func (e *Engine) Restart(ctx context.Context, outage time.Duration) {
	e.mu.Lock()
	e.down = true
	running := slices.DeleteFunc(slices.Clone(e.containers), func(b *box) bool { return b.state() != container.StateRunning })
	e.mu.Unlock()
	for _, b := range running {
		b.halt(ctx)
	}
	time.Sleep(outage)
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, b := range running {
		if !b.request.HostConfig.RestartPolicy.IsNone() && e.find(b.id) != nil {
			b.start(e.base)
		}
	}
	e.down = false
}

// Changes counts the requests that were not reads.
func (e *Engine) Changes() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.changes
}

// SetImage adds an image, or removes it if arch is empty.
func (e *Engine) SetImage(name, arch string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.images[name] = arch; arch == "" {
		delete(e.images, name)
	}
}

func (e *Engine) listImages(w http.ResponseWriter, _ *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	reply(w, []image.Summary{{RepoTags: slices.Sorted(maps.Keys(e.images))}})
}

var imagePath = regexp.MustCompile(`^/images/|/json$`)

func (e *Engine) inspectImage(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if arch, ok := e.images[imagePath.ReplaceAllString(r.URL.Path, "")]; ok {
		reply(w, image.InspectResponse{Architecture: arch, Os: "linux"})
	} else {
		Fail(w, http.StatusNotFound, "No such image")
	}
}

var hubPrefix = regexp.MustCompile(`^docker\.io/(library/)?`)

func (e *Engine) pull(w http.ResponseWriter, r *http.Request) {
	e.SetImage(hubPrefix.ReplaceAllString(r.FormValue("fromImage"), "")+":"+r.FormValue("tag"), runtime.GOARCH)
	_, _ = io.WriteString(w, `{"status":"Downloading","id":"a","progressDetail":{"current":1,"total":1}}`)
}

// Close stops the engine and its containers.
func (e *Engine) Close() {
	_ = e.server.Close()
	e.mu.Lock()
	containers := slices.Clone(e.containers)
	e.mu.Unlock()
	for _, b := range containers {
		b.halt(context.Background())
	}
	_ = e.Client.Close()
}
