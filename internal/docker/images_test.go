package docker

import (
	"strings"
	"testing"

	"github.com/docker/docker/api/types/system"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestFailureIsReadInBothItsForms(t *testing.T) {
	for _, message := range []string{`{"errorDetail": {"message": "no space"}}`, `{"error": "no space"}`} {
		if err := follow(strings.NewReader(`{"status": "Pulling"}`+message), func(Progress) {}); err == nil || err.Error() != "no space" {
			t.Errorf("%s: %v", message, err)
		}
	}
}

func TestImageDir(t *testing.T) {
	store := [][2]string{{"driver-type", "io.containerd.snapshotter.v1"}}
	for _, c := range []struct {
		status               [][2]string
		socket, config, want string
	}{
		{nil, "", "", "/data/docker"},
		{store, "/run/containerd/containerd.sock", "#root = \"/a\"\n[plugin]\nroot = \"/b\"", "/var/lib/containerd"},
		{store, "/run/containerd/containerd.sock", "version = 2\n\nroot = '/data/containerd'", "/data/containerd"},
		{store, "/var/run/docker/containerd/containerd.sock", "", "/data/docker"},
	} {
		root, err := hostfs.At(t.TempDir())
		kit.Must(t, err)
		kit.Write(t, root.Literal("/etc/containerd/config.toml"), c.config)
		info := Info{DockerRootDir: "/data/docker", DriverStatus: c.status, Containerd: &system.ContainerdInfo{Address: c.socket}}
		if got := ImageDir(root, info); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
