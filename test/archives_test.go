package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
)

const (
	installerImage = "rancher/system-agent-installer-rke2:v1.30.4-rke2r1"
	runtimeImage   = "rancher/rke2-runtime:v1.30.4-rke2r1"
)

// Every image here is named under a loopback registry, so nothing can fall back to a public one.
func registryConfig(h host, origin, mirror *fleet.Registry) {
	config := "defaultRegistry: " + origin.Host + "\nregistries:\n" + origin.Config(h.t, h.Root)
	if mirror != nil {
		config += "    mirror: " + mirror.Host + "/cache\n" + mirror.Config(h.t, h.Root)
	}
	kit.Write(h.t, h.path("etc/nodegate/config.yaml"), config)
}

func (h host) stagedIn(folder, image string) {
	h.t.Helper()
	files, _ := filepath.Glob(h.path(folder) + "/*")
	tag, err := name.NewTag(image)
	kit.Must(h.t, err)
	for _, file := range files {
		if found, err := tarball.Image(func() (io.ReadCloser, error) { return os.Open(file) }, &tag); err == nil {
			kit.Must(h.t, validate.Image(found))
			return
		}
	}
	h.t.Fatalf("%s is not in %v", image, files)
}

func TestPullStagesArchives(t *testing.T) {
	t.Parallel()
	h, origin, mirror := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1"), fleet.NewRegistry(t, "127.0.0.1")
	h.Env = append(h.Env, "DOCKER_HOST=")
	registryConfig(h, origin, mirror)
	mirror.Push("cache/"+installerImage, runtime.GOARCH)
	origin.Push(runtimeImage, runtime.GOARCH)
	kit.Write(t, h.path("rke2-images-canal.tar.zst"), "a release archive")

	args := []string{"pull", "-o", "json", "--kubernetes-version", rke2Version, "--archive", h.path("rke2-images-canal.tar.zst")}
	if got := decode[report](t, h.run(0, args...)).Pulled; len(got) != 2 {
		t.Fatal(got)
	}
	// Under the name that the plan will ask for, though it came from the mirror.
	h.stagedIn(agentDir+"images", origin.Host+"/"+installerImage)
	h.stagedIn("var/lib/rancher/rke2/agent/images", origin.Host+"/"+runtimeImage)
	kit.Contains(t, h.read("var/lib/rancher/rke2/agent/images/rke2-images-canal.tar.zst"), "a release archive")

	requests := origin.Requests() + mirror.Requests()
	h.unchanged(func() { h.run(0, args...) })
	if origin.Requests()+mirror.Requests() != requests {
		t.Error("staged images were asked for again")
	}

	cluster := newServer(t, sim.Options{}).NewDistribution("prod", "v1.31.0+rke2r1")
	kit.Contains(t, h.join(0, cluster).Stderr, "the plan installs rancher/system-agent-installer-rke2:v1.31.0-rke2r1, but this host has staged")
}

func TestRegistryRefusalsAreToldApart(t *testing.T) {
	t.Parallel()
	h, r := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
	pull := func(code int, args ...string) string {
		return h.run(code, append([]string{"pull", "--kubernetes-version", "v1.30.4+k3s1"}, args...)...).Stderr
	}
	const image = "rancher/system-agent-installer-k3s:v1.30.4-k3s1"
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "defaultRegistry: "+r.Host)
	kit.Contains(t, pull(3), "not trusted", "caFile")
	kit.Write(t, h.path("ca.pem"), r.CA)
	kit.Write(t, h.path("etc/nodegate/config.yaml"), fmt.Sprintf("defaultRegistry: %s\nregistries: {%[1]q: {caFile: /ca.pem}}", r.Host))
	kit.Contains(t, pull(3), "(401)", "login")
	registryConfig(h, r, nil)
	kit.Contains(t, pull(3), "(404)")
	r.Push(image, "s390x")
	kit.Contains(t, pull(3), "built for s390x")

	r.Push(image, runtime.GOARCH)
	r.Refuse(2, http.StatusTooManyRequests, "7200")
	kit.Contains(t, pull(6), "(429)", "2h0m0s")
	r.CutBlobs(true)
	pull(6, "--timeout", "4s")
	if left := kit.Snapshot(t, h.path("var/lib/rancher")); len(left) > 3 {
		t.Errorf("a broken download left %v", left)
	}
	r.CutBlobs(false)
	r.Refuse(2, http.StatusTooManyRequests, "1")
	kit.Contains(t, pull(0), "waiting for 1s, as the registry")
}

func TestJoinStagesTheVersionFromTheAPI(t *testing.T) {
	t.Parallel()
	h, r := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
	server := newServer(t, sim.Options{Dialect: sim.V28, DefaultRegistry: r.Host})
	server.NewDistribution("first-page", "v1.29.0+k3s1")
	cluster := server.NewDistribution("prod", rke2Version)
	r.Push(installerImage, runtime.GOARCH)
	r.Push(runtimeImage, runtime.GOARCH)
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "apiToken: "+sim.APIToken+"\nregistries:\n"+r.Config(t, h.Root))
	h.join(0, cluster)
	h.stagedIn(agentDir+"images", r.Host+"/"+installerImage)
}
