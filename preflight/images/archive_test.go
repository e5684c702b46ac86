package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/imagefile"
)

var want = []archiveImage{{"docker.io/rancher/rke2-runtime:v1", runtime.GOARCH}}

func TestEveryFormatIsReadAndRefusedWhenCut(t *testing.T) {
	for _, ending := range archiveEndings() {
		file := imagefile.Write(t, filepath.Join(t.TempDir(), "images"+ending), "rancher/rke2-runtime:v1")
		if strings.Contains(ending, "bz") {
			// Go can read bzip2, and cannot write it.
			packed, err := exec.Command(kit.Program(t, "bzip2"), "--stdout", imagefile.Write(t, file+".tar", "rancher/rke2-runtime:v1")).Output()
			kit.Must(t, err)
			kit.Write(t, file, string(packed))
		}
		raw, err := os.ReadFile(file)
		kit.Must(t, err)
		got, err := readContents(t.Context(), file)
		if err != nil || !slices.Equal(got.Images, want) || got.SHA256 != fmt.Sprintf("%x", sha256.Sum256(raw)) {
			t.Errorf("%s: %+v, %v", ending, got, err)
		}
		for _, damaged := range []string{string(raw[:len(raw)/2]), "Not Found\n", ""} {
			kit.Write(t, file, damaged)
			if got, err := readContents(t.Context(), file); err == nil {
				t.Errorf("%s of %d bytes gave %+v", ending, len(damaged), got)
			}
		}
	}
}

func tarOf(t *testing.T, files map[string]string) string {
	var content bytes.Buffer
	w := tar.NewWriter(&content)
	for name, text := range files {
		kit.Must(t, w.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}))
		_, err := w.Write([]byte(text))
		kit.Must(t, err)
	}
	kit.Must(t, w.Close())
	file := filepath.Join(t.TempDir(), "images.tar")
	kit.Write(t, file, content.String())
	return file
}

func TestOCILayoutAndMissingParts(t *testing.T) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("{}")))
	index := `{"manifests": [{"digest": "sha256:` + sum + `", "annotations": {"io.containerd.image.name": "quay.io/a/b:1"}}]}`
	got, err := readContents(t.Context(), tarOf(t, map[string]string{"./index.json": index, "blobs/sha256/" + sum: "{}"}))
	if err != nil || !slices.Equal(got.Images, []archiveImage{{Name: "quay.io/a/b:1"}}) {
		t.Errorf("%+v, %v", got, err)
	}
	for cause, files := range map[string]map[string]string{
		"is damaged":     {"index.json": index, "blobs/sha256/" + sum: "{ }"},
		"lacks":          {"manifest.json": `[{"Config": "c.json", "Layers": ["layer.tar"]}]`, "c.json": "{}"},
		"holds no image": {"bin/rke2": "a program"},
	} {
		_, err := readContents(t.Context(), tarOf(t, files))
		kit.Contains(t, fmt.Sprint(err), cause)
	}
}

func TestIndexReadsAFileAgainOnlyIfItHasChanged(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	file := imagefile.Write(t, root.Literal("/images.tar"), "rancher/rke2-runtime:v1")
	indexOf(root).note(file, archiveContents{SHA256: "as noted"})
	indexOf(root).save()
	indexes.Delete(root)
	if got, _ := indexOf(root).read(t.Context(), file); got.SHA256 != "as noted" {
		t.Errorf("the saved index was not used: %+v", got)
	}
	imagefile.Write(t, file, "a/b:1", "a/c:1")
	if got, _ := indexOf(root).read(t.Context(), file); len(got.Images) != 2 {
		t.Errorf("the new file was not read: %+v", got)
	}
}

func BenchmarkRead(b *testing.B) {
	for _, count := range []int{50, 500} {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprint("a/b:", i))
		}
		file := imagefile.Write(b, filepath.Join(b.TempDir(), "images.tar"), names...)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				_, err := readContents(b.Context(), file)
				kit.Must(b, err)
			}
		})
	}
}
