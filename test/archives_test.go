package test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/imagefile"
)

const (
	installerImage = "rancher/system-agent-installer-rke2:v1.30.4-rke2r1"
	runtimeImage   = "rancher/rke2-runtime:v1.30.4-rke2r1"
	rke2Images     = "var/lib/rancher/rke2/agent/images/"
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
	imagefile.Write(t, h.path("rke2-images-canal.tar.zst"), "rancher/hardened-calico:v3")

	args := []string{"pull", "-o", "json", "--kubernetes-version", rke2Version, "--archive", h.path("rke2-images-canal.tar.zst")}
	if got := decode[report](t, h.run(0, args...)).Pulled; len(got) != 2 {
		t.Fatal(got)
	}
	// Under the name that the plan will ask for, though it came from the mirror.
	h.stagedIn(agentDir+"images", origin.Host+"/"+installerImage)
	h.stagedIn("var/lib/rancher/rke2/agent/images", origin.Host+"/"+runtimeImage)
	kit.Contains(t, h.read(rke2Images+"rke2-images-canal.tar.zst"), h.read("rke2-images-canal.tar.zst"))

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
	args := []string{"pull", "--kubernetes-version", "v1.30.4+k3s1"}
	pull := func(code int, reason string, more ...string) string {
		return h.fails(code, reason, append(args, more...)...).Stderr
	}
	const image = "rancher/system-agent-installer-k3s:v1.30.4-k3s1"
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "defaultRegistry: "+r.Host)
	kit.Contains(t, pull(3, "registry-untrusted"), "caFile")
	kit.Write(t, h.path("ca.pem"), r.CA)
	kit.Write(t, h.path("etc/nodegate/config.yaml"), fmt.Sprintf("defaultRegistry: %s\nregistries: {%[1]q: {caFile: /ca.pem}}", r.Host))
	kit.Contains(t, pull(3, "registry-denied"), "login")
	registryConfig(h, r, nil)
	pull(3, "image-missing")
	r.Push(image, "s390x")
	kit.Contains(t, pull(3, "image-architecture"), "s390x")

	r.Push(image, runtime.GOARCH)
	r.Refuse(2, http.StatusTooManyRequests, "7200")
	kit.Contains(t, pull(6, "registry-limit"), "2h0m0s")
	r.Refuse(0, 0, "")
	r.CutBlobs(true)
	kit.Must(t, os.MkdirAll(h.path("var/lib/rancher"), 0o755))
	pull(6, "registry-unavailable", "--timeout", "4s")
	if left := kit.Snapshot(t, h.path("var/lib/rancher")); len(left) > 3 {
		t.Errorf("a broken download left %v", left)
	}
	r.CutBlobs(false)
	r.Refuse(2, http.StatusTooManyRequests, "1")
	kit.Contains(t, h.run(0, args...).Stderr, "waiting for 1s, as the registry")
}

func TestArchivesAloneServeAnAirGap(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	// Both archives have one name. Nothing listens at the registry.
	const registry = "127.0.0.1:1/"
	core := imagefile.Write(t, h.path("core/images.tar.zst"), registry+runtimeImage, registry+installerImage)
	cni := imagefile.Write(t, h.path("cni/images.tar.zst"), registry+"rancher/hardened-etcd:v3.5.21-k3s1")
	h.Env = append(h.Env, "NODEGATE_PREFETCH=true", "NODEGATE_DEFAULT_REGISTRY="+strings.TrimSuffix(registry, "/"), "NODEGATE_IMAGE_ARCHIVES="+core+","+cni)
	kit.Contains(t, h.run(0, "pull").Stdout, "images: 2", "images: 1")
	kit.Contains(t, h.run(0, "pull", "--kubernetes-version", rke2Version).Stdout, "2 wanted, 0 pulled")
	staged, _ := filepath.Glob(h.path(rke2Images + "*"))
	if len(staged) != 2 || !kit.Exists(h.path(agentDir+"images/images.tar.zst")) || kit.Exists(h.path("var/lib/rancher/k3s")) {
		t.Fatalf("RKE2's folder has %v", staged)
	}

	cluster.Configure(sim.Spec{DataDirectories: sim.DataDirectories{Distribution: "/data/rke2"}})
	h.join(0, cluster)
	kit.Contains(t, h.read("data/rke2/agent/images/images.tar.zst"), h.read("core/images.tar.zst"))
}

func TestBadArchivesAndListsAreRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, "node")
	good := imagefile.Write(t, h.path("good.tar.gz"), runtimeImage)
	kit.Write(t, h.path("page.tar.zst"), "Not Found\n")
	kit.Write(t, h.path("images.tar.xz"), "xz")
	kit.Write(t, h.path("other.tar"), string(imagefile.Tar(t, "s390x", runtimeImage)))
	kit.Write(t, h.path("sums.txt"), fmt.Sprintf("%x  good.tar.gz\n", sha256.Sum256(nil)))
	kit.Write(t, h.path("list.txt"), "127.0.0.1:1/rancher/hyperkube:v1\n127.0.0.1:1/"+runtimeImage)
	h.Env = append(h.Env, "DOCKER_HOST=")
	h.unchanged(func() {
		h.fails(3, "archive-damaged", "pull", "--archive", h.path("page.tar.zst"))
		kit.Contains(t, h.fails(2, "archive-format", "pull", "--archive", h.path("images.tar.xz")).Stderr, ".tar.zst")
		kit.Contains(t, h.fails(3, "image-architecture", "pull", "--archive", h.path("other.tar")).Stderr, "built for s390x")
		h.fails(3, "archive-checksum", "pull", "--archive", good, "--checksums", h.path("sums.txt"))
		kit.Contains(t, h.fails(2, "image-store-unknown", "pull", "--image-list", h.path("list.txt")).Stderr, "rke1, rke2")
	}, stateDir, "/var/cache")
	h.run(0, "pull", "--archive", fmt.Sprintf("%s@sha256:%x", good, sha256.Sum256([]byte(h.read("good.tar.gz")))))
}

func TestMirrorsInRegistriesYAMLAreUsed(t *testing.T) {
	t.Parallel()
	h, mirror := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
	mirror.Push("cache/moved/system-agent-installer-k3s:v1.30.4-k3s1", runtime.GOARCH)
	kit.Write(t, h.path("etc/mirror.pem"), mirror.CA)
	kit.Write(t, h.path("etc/rancher/k3s/registries.yaml"), fmt.Sprintf(`
mirrors: {"*": {endpoint: ["https://%[1]s/v2/cache"], rewrite: {"^rancher/(.*)": "moved/$1"}}}
configs: {%[1]q: {auth: {username: %s, password: %s}, tls: {ca_file: /etc/mirror.pem}}}`, mirror.Host, fleet.RegistryUser, fleet.RegistryPassword))
	h.Env = append(h.Env, "NODEGATE_DEFAULT_REGISTRY=127.0.0.1:1")
	h.run(0, "pull", "--kubernetes-version", "v1.30.4+k3s1")
	h.stagedIn(agentDir+"images", "127.0.0.1:1/rancher/system-agent-installer-k3s:v1.30.4-k3s1")
}

// A worker of a new cluster gets no plan until the servers have come up.
func TestImagesArePulledWhileThePlanIsAwaited(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reachable, planned bool
		logged             string
	}{
		"the plan wants them":       {true, true, "pulled %s/" + runtimeImage},
		"the plan names other ones": {true, false, "pulled %s/" + runtimeImage},
		"the registry refuses":      {false, true, "were not staged, so it will pull them itself: pulling %s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, r := newHost(t, "node"), fleet.NewRegistry(t, "127.0.0.1")
			o := sim.Options{Dialect: sim.V211}
			if c.planned {
				o.DefaultRegistry = r.Host
			}
			cluster := newServer(t, o).NewDistribution("prod", rke2Version)
			if c.reachable {
				r.Push(installerImage, runtime.GOARCH)
				r.Push(runtimeImage, runtime.GOARCH)
			}
			registryConfig(h, r, nil)
			h.Env = append(h.Env, "NODEGATE_PREFETCH=true")
			p := h.startJoin(cluster, "--roles", "worker")
			awaitLog(t, fmt.Sprintf(c.logged, r.Host), p)
			cluster.AddMachine("server", "etcd", "controlplane")
			pulled := decode[report](t, h.expect(0, p.Wait(), cluster)).Pulled
			left, _ := filepath.Glob(h.path(rke2Images + "*"))
			if kept := c.reachable && c.planned; kept != (len(pulled) == 2) || kept != (len(left) == 1) {
				t.Errorf("pulled %v, and staged %v", pulled, left)
			}
		})
	}
}

func TestImagesThatCannotBeListedFailAPullButNoJoin(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{})
	cluster := server.NewCluster()
	answerInPlace(server, "rkek8ssystemimages", http.StatusForbidden, `{"type": "error", "message": "no"}`)
	h.withAPI(cluster).fails(5, "api-forbidden", "pull", "--command", commandOf(cluster))
	kit.Contains(t, h.with("NODEGATE_PREFETCH=true").join(0, cluster).Stderr, "were not staged")
}
