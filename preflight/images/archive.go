package images

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// This file reads the image archives that RKE2, K3s and Rancher's system agent import.

// archiveContents is what an archive holds.
type archiveContents struct {
	// SHA256 is the checksum of the whole file, in hex.
	SHA256 string         `json:"sha256"`
	Images []archiveImage `json:"images"`
}

// archiveImage is one name in an archive.
type archiveImage struct {
	// Name is written in full, as in docker.io/library/alpine:3.
	Name string `json:"name"`
	// Architecture is empty if the archive does not tell, as for an image that is built for several.
	Architecture string `json:"architecture,omitempty"`
}

// fits reports whether a host of the given architecture can use the image, as far as the archive tells.
func (i archiveImage) fits(architecture string) bool {
	return cmp.Or(i.Architecture, architecture) == architecture
}

// maxWindow is the most memory that the importers allow a zstd stream (rancher/wharfie v0.7.0, pkg/tarfile/tarfile.go).
const maxWindow = 32 << 20

type format struct {
	endings    []string
	decompress func(io.Reader) (io.ReadCloser, error)
}

// formats lists what the importers read. They go by the end of the file's name and never by its content, so nodegate does too.
var formats = []format{
	{[]string{".tar"}, func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(r), nil }},
	{[]string{".tar.gz", ".tgz"}, func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }},
	{[]string{".tar.bz2", ".tbz"}, func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }},
	{[]string{".tar.lz4"}, func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(lz4.NewReader(r)), nil }},
	{[]string{".tar.zst", ".tzst"}, func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxMemory(maxWindow), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}},
}

// archiveEndings lists the ends of the file names that are imported.
func archiveEndings() (endings []string) {
	for _, f := range formats {
		endings = append(endings, f.endings...)
	}
	return endings
}

func formatOf(file string) (format, bool) {
	for _, f := range formats {
		if slices.ContainsFunc(f.endings, func(ending string) bool { return strings.HasSuffix(strings.ToLower(file), ending) }) {
			return f, true
		}
	}
	return format{}, false
}

// isImported reports whether a file of this name would be imported.
func isImported(file string) bool {
	_, ok := formatOf(file)
	return ok
}

// readContents goes through an archive once, from end to end. It fails unless the archive is whole and holds an image.
func readContents(ctx context.Context, file string) (archiveContents, error) {
	f, ok := formatOf(file)
	if !ok {
		return archiveContents{}, fmt.Errorf("its name does not end in one of %s", strings.Join(archiveEndings(), ", "))
	}
	in, err := os.Open(file)
	if err != nil {
		return archiveContents{}, err
	}
	defer in.Close()
	// Closing the file ends the reading, which can take minutes.
	defer context.AfterFunc(ctx, func() { _ = in.Close() })()

	sum := sha256.New()
	raw := bufio.NewReaderSize(io.TeeReader(in, sum), 256<<10)
	images, err := readImages(f, raw)
	if err == nil {
		_, err = io.Copy(io.Discard, raw)
	}
	switch {
	case ctx.Err() != nil:
		return archiveContents{}, ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return archiveContents{}, errors.New("it ends too early")
	case err != nil:
		return archiveContents{}, err
	}
	return archiveContents{SHA256: hex.EncodeToString(sum.Sum(nil)), Images: images}, nil
}

func readImages(f format, raw io.Reader) ([]archiveImage, error) {
	plain, err := f.decompress(raw)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	found, err := readMembers(tar.NewReader(plain))
	if err != nil {
		return nil, err
	}
	// The compression's own checksum comes after the end of the tar stream.
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return nil, err
	}
	return found.images()
}

// checksumOf returns the SHA-256 of any file, in hex.
func checksumOf(file string) (string, error) {
	in, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer in.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, in)
	return hex.EncodeToString(sum.Sum(nil)), err
}
