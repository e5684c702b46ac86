package images

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/nodegate/nodegate/internal/secret"
)

// maxDocument bounds each JSON file that is read from an archive.
const maxDocument = 16 << 20

// members is what one pass over a tar stream has seen.
type members struct {
	// architectures has every file's name as a key. The value is empty unless the file is an image's config.
	architectures map[string]string
	// saved is the list that "docker save" writes, and index that of an OCI layout. An archive may have both.
	saved tarball.Manifest
	index v1.IndexManifest
}

func readMembers(r *tar.Reader) (*members, error) {
	m := &members{architectures: map[string]string{}}
	buffer := bufio.NewReaderSize(nil, 64<<10)
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return m, nil
		}
		if err != nil {
			return nil, err
		}
		name, sum := path.Clean(header.Name), sha256.New()
		buffer.Reset(io.TeeReader(r, sum))
		if err := m.add(name, buffer); err != nil {
			return nil, err
		}
		// A blob is named after its checksum, which is the only guard of the content in an archive that is not compressed.
		if want, isBlob := strings.CutPrefix(name, "blobs/sha256/"); isBlob && header.Typeflag == tar.TypeReg && want != hex.EncodeToString(sum.Sum(nil)) {
			return nil, fmt.Errorf("%s is damaged", secret.Quote(name))
		}
	}
}

// add reads one file of the archive to its end.
func (m *members) add(name string, content *bufio.Reader) (err error) {
	var config struct{ Architecture string }
	document := json.NewDecoder(io.LimitReader(content, maxDocument))
	switch first, _ := content.Peek(1); {
	case name == "manifest.json":
		err = document.Decode(&m.saved)
	case name == "index.json":
		err = document.Decode(&m.index)
	case string(first) == "{":
		// The list that says which files are configs may come last, so every JSON file is tried as one.
		_ = document.Decode(&config)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	m.architectures[name] = config.Architecture
	_, err = io.Copy(io.Discard, content)
	return err
}

// images lists the named images. It fails if there is no image at all, or if one lacks a file.
func (m *members) images() (images []archiveImage, err error) {
	add := func(name, architecture string) {
		if ref, err := reference.ParseDockerRef(name); err == nil {
			images = append(images, archiveImage{Name: ref.String(), Architecture: architecture})
		}
	}
	for _, entry := range m.saved {
		if err := m.need(append([]string{entry.Config}, entry.Layers...)...); err != nil {
			return nil, err
		}
		for _, tag := range entry.RepoTags {
			add(tag, m.architectures[path.Clean(entry.Config)])
		}
	}
	if len(m.saved) > 0 {
		return images, nil
	}
	if len(m.index.Manifests) == 0 {
		return nil, errors.New("it holds no image")
	}
	for _, entry := range m.index.Manifests {
		if err := m.need(path.Join("blobs", entry.Digest.Algorithm, entry.Digest.Hex)); err != nil {
			return nil, err
		}
		var architecture string
		if entry.Platform != nil {
			architecture = entry.Platform.Architecture
		}
		add(entry.Annotations["io.containerd.image.name"], architecture)
	}
	return images, nil
}

func (m *members) need(files ...string) error {
	for _, file := range files {
		if _, ok := m.architectures[path.Clean(file)]; !ok {
			return fmt.Errorf("it lacks %s", secret.Quote(file))
		}
	}
	return nil
}
