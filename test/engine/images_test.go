package engine

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/image"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func (h *host) hasImage(name string) bool {
	_, err := h.docker.ImageInspect(h.t.Context(), name)
	return err == nil
}

func TestPullsFromARegistry(t *testing.T) {
	cluster, h, r := newServer(t, sim.Options{}).NewCluster(), newHost(t, "node"), fleet.NewRegistry(t, gateway)
	plain, foreign := r.Push("plain:1", runtime.GOARCH), r.Push("foreign:1", "s390x")
	join := func(code int, images ...string) string {
		kit.Write(t, h.path("/etc/nodegate/config.yaml"), fmt.Sprintf("joinCommand: %s --all-roles\nimages: [%s]", commandOf(cluster), strings.Join(images, ", ")))
		result := h.run(code, "join")
		if strings.Contains(result.String(), fleet.RegistryPassword) || code != 0 && len(cluster.Records()) != 0 {
			t.Fatalf("records %v after %s", cluster.Records(), result)
		}
		return result.Stderr
	}
	registries := func(text string) { kit.Write(t, h.path("/etc/nodegate/config.d/registry.yaml"), "registries:\n"+text) }
	kit.Contains(t, join(3, plain), "not trusted")
	kit.Write(t, h.path("/root/ca.pem"), r.CA)
	registries(fmt.Sprintf("  %q: {caFile: /root/ca.pem}", r.Host))
	kit.Contains(t, join(3, plain), "(401)", "registry's login")

	saved := base64.StdEncoding.EncodeToString([]byte(fleet.RegistryUser + ":" + fleet.RegistryPassword))
	kit.Write(t, h.path("/root/.docker/config.json"), fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Host, saved))
	kit.Contains(t, join(3, r.Host+"/absent:1"), "(404)")
	kit.Contains(t, join(3, foreign), "built for s390x")
	h.sh("rm -r /root/.docker")

	registries(r.Config(t, h.path("")))
	flaky, limited := r.Push("flaky:1", runtime.GOARCH), r.Push("limited:1", runtime.GOARCH)
	r.Refuse(2, http.StatusServiceUnavailable, "")
	kit.Contains(t, h.run(0, "pull", "--image", flaky).Stderr, "failed, trying again")
	r.Refuse(3, http.StatusTooManyRequests, "2")
	kit.Contains(t, h.run(0, "pull", "--image", limited).Stderr, "waiting for 2s", "(status 429)")

	kit.Contains(t, join(0, plain, limited), "pulled "+plain)
	requests := r.Requests()
	if h.run(0, "pull"); r.Requests() != requests {
		t.Error("images that were present were asked for")
	}
}

func TestAirGap(t *testing.T) {
	h, mirror := newHost(t, "node"), fleet.NewRegistry(t, gateway)
	// Nothing listens at the origin.
	const origin = gateway + ":1"
	mirror.Push("cache/team/app:1", runtime.GOARCH)
	kit.Write(t, h.path("/etc/nodegate/config.yaml"), fmt.Sprintf("registries:\n  %q: {mirror: %s/cache}\n%s", origin, mirror.Host, mirror.Config(t, h.path(""))))
	if h.run(0, "pull", "--image", origin+"/team/app:1"); !h.hasImage(origin + "/team/app:1") {
		t.Fatal("the image lacks its own name")
	}
	kit.Contains(t, h.run(3, "pull", "--image", origin+"/team/absent:1").Stderr, mirror.Host, "(404)")

	h.importImage(origin + "/saved:1")
	stream, err := h.docker.ImageSave(t.Context(), []string{origin + "/saved:1"})
	kit.Must(t, err)
	archive, err := io.ReadAll(stream)
	kit.Must(t, err)
	kit.Must(t, os.WriteFile(h.path("/root/images.tar"), archive, 0o600))
	_, err = h.docker.ImageRemove(t.Context(), origin+"/saved:1", image.RemoveOptions{})
	kit.Must(t, err)
	h.sh("gzip -1 /root/images.tar; head -c 5000 /root/images.tar.gz >/root/cut.tar.gz")
	kit.Contains(t, h.run(3, "pull", "--archive", "/root/cut.tar.gz").Stderr, "cut.tar.gz")
	kit.Contains(t, h.run(0, "pull", "--image", origin+"/saved:1", "--archive", "/root/images.tar.gz").Stderr, "loaded")
	if r := h.run(0, "pull", "--archive", "/root/images.tar.gz"); strings.Contains(r.Stderr, "loaded") {
		t.Error("an archive was loaded twice")
	}
}

func TestFullDiskIsReportedBeforePulling(t *testing.T) {
	h, r := newHost(t, "node"), fleet.NewRegistry(t, gateway)
	big := r.PushSized("big:1", runtime.GOARCH, 20<<20)
	kit.Write(t, h.path("/etc/nodegate/config.yaml"), "registries:\n"+r.Config(t, h.path("")))
	// 120 MiB are left: more than any pull needs, and less than this one does.
	h.sh(`mount -o remount,size=$(( $(df -m --output=used /var/lib | tail -1) + 120 ))m /var/lib`)
	kit.Contains(t, h.run(3, "pull", "--image", big).Stderr, "need at least 140", "Nothing was downloaded")
	kit.Contains(t, h.run(3, "check").Stdout, "fail     disk")
}
