package realnode

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/nodegate/nodegate/test/internal/rke2"
)

// untilStopped is a script that does nothing, and ends on SIGTERM even as the first process of a container.
const untilStopped = "trap exit TERM; sleep 2147483647 & wait"

// busyboxImage returns rke2.Image as an archive that containerd can import.
var busyboxImage = sync.OnceValues(func() ([]byte, error) {
	files, err := busyboxFiles()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil })
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"sh", "-c", untilStopped}, Env: []string{"PATH=/bin:/usr/sbin:/usr/bin"}},
	})
	if err != nil {
		return nil, err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	err = tarball.Write(name.MustParseReference(rke2.Image), image, &archive)
	return archive.Bytes(), err
})

// busyboxFiles returns the image's one layer. Its links into /usr let a pod that mounts the host's /usr run Debian's programs.
func busyboxFiles() ([]byte, error) {
	program, err := os.ReadFile(partsDir() + "/busybox")
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	err = w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))})
	_, failed := w.Write(program)
	link := func(path, target string) {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target}))
	}
	for applet := range strings.FieldsSeq("sh sleep cat cp ls mkdir httpd wget") {
		link("bin/"+applet, "busybox")
	}
	link("lib", "usr/lib")
	link("lib64", "usr/lib64")
	err = errors.Join(err, failed, w.Close())
	return layer.Bytes(), err
}
