// Package imagefile makes image archives for tests.
package imagefile

import (
	"bytes"
	"compress/gzip"
	"io"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/nodegate/nodegate/test/kit"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Random returns a Linux image of one architecture, whose one layer has about size random bytes.
func Random(architecture string, size int64) (v1.Image, error) {
	image, err := random.Image(size, 1)
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	return mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: config.RootFS})
}

// Tar returns small random images of one architecture in the format of "docker save".
func Tar(t kit.Failer, architecture string, names ...string) []byte {
	images := map[name.Reference]v1.Image{}
	for _, text := range names {
		tag, err := name.NewTag(text)
		kit.Must(t, err)
		images[tag], err = Random(architecture, 2048)
		kit.Must(t, err)
	}
	var archive bytes.Buffer
	kit.Must(t, tarball.MultiRefWrite(images, &archive))
	return archive.Bytes()
}

// Write saves images for this architecture at path, compressed as the end of the path says, and returns the path.
func Write(t kit.Failer, path string, names ...string) string {
	plain := Tar(t, runtime.GOARCH, names...)
	var packed bytes.Buffer
	var w io.WriteCloser
	switch {
	case strings.HasSuffix(path, "gz"):
		w = gzip.NewWriter(&packed)
	case strings.HasSuffix(path, "lz4"):
		w = lz4.NewWriter(&packed)
	case strings.HasSuffix(path, "zst"):
		w, _ = zstd.NewWriter(&packed)
	default:
		kit.Write(t, path, string(plain))
		return path
	}
	_, err := w.Write(plain)
	kit.Must(t, err)
	kit.Must(t, w.Close())
	kit.Write(t, path, packed.String())
	return path
}
