package images

import (
	"context"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file handles the archives that the operator supplies.

// Archive describes one of a Source's archives.
type Archive struct {
	File   string `json:"file"`
	SHA256 string `json:"sha256"`
	// Images lists the images in it that this host can run.
	Images []string `json:"images"`

	contents archiveContents
}

// ReadArchives reads each of the archives, and refuses one that RKE2 or K3s could not import on this host.
func (s Source) ReadArchives(ctx context.Context) (archives []Archive, err error) {
	for _, file := range s.Archives {
		a, err := s.readArchive(ctx, file)
		if err != nil {
			return nil, err
		}
		archives = append(archives, a)
	}
	return archives, nil
}

func (s Source) readArchive(ctx context.Context, file string) (Archive, error) {
	if !isImported(file) {
		return Archive{}, fault.Usage.New("archive-format", "RKE2 and K3s would not import %s, because of how its name ends", file).
			Fix("Unpack it, or pack it as one of these: " + strings.Join(archiveEndings(), ", ") + ".")
	}
	retry.Say(ctx, "archive-reading", file+" to be read")
	contents, err := indexOf(s.Root).read(ctx, file)
	if ctx.Err() != nil {
		return Archive{}, ctx.Err()
	}
	if err != nil {
		return Archive{}, fault.Check.New("archive-damaged", "%s is not a whole image archive: %w", file, err).
			Fix("Download or save it again. Its name must end as its compression does.")
	}
	if err := s.verifyChecksum(file, contents.SHA256); err != nil {
		return Archive{}, err
	}
	a := Archive{File: file, SHA256: contents.SHA256, Images: usable(contents), contents: contents}
	if len(a.Images) == 0 && len(contents.Images) > 0 {
		return Archive{}, wrongArchitecture(file, contents.Images[0].Architecture, runtime.GOARCH)
	}
	return a, nil
}

func (s Source) verifyChecksum(file, got string) error {
	if want := s.Checksums[file]; want != "" && want != got {
		return fault.Check.New("archive-checksum", "%s has the SHA-256 checksum %s, and should have %s", file, got, want).
			Fix("Download it again, and take the checksum from the same release.")
	}
	return nil
}

// usable lists the images of an archive that this host can run.
func usable(contents archiveContents) []string {
	names := []string{}
	for _, image := range contents.Images {
		if image.fits(runtime.GOARCH) {
			names = append(names, image.Name)
		}
	}
	return names
}

// foldersOf returns the folders that need an archive. One that mixes the installer with other images goes to both.
func (f Folders) foldersOf(a Archive) (folders []string, err error) {
	names := a.Images
	if len(names) == 0 {
		names = []string{a.File}
	}
	for _, name := range names {
		folder, err := f.folderFor(name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders, nil
}

// copyArchives puts each archive into the folders that need it.
func (f Folders) copyArchives(ctx context.Context, archives []Archive) error {
	taken := map[string]bool{}
	for _, a := range archives {
		// Two archives may have the same name in different folders, and the importers skip a name that starts with a dot.
		name := path.Base(a.File)
		if taken[name] || strings.HasPrefix(name, ".") {
			name = secret.Value(a.File).Digest()[:8] + "-" + name
		}
		taken[name] = true
		folders, err := f.foldersOf(a)
		if err != nil {
			return err
		}
		for _, folder := range folders {
			if err := f.copyArchive(ctx, a, folder, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f Folders) copyArchive(ctx context.Context, a Archive, folder, name string) error {
	index := indexOf(f.Root)
	target, err := f.Root.Path(path.Join(folder, name))
	if err != nil {
		return err
	}
	if there, err := index.read(ctx, target); err == nil && there.SHA256 == a.SHA256 {
		return nil
	}
	in, err := os.Open(a.File)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	retry.Say(ctx, "archive-copying", a.File+" to be copied")
	err = f.place(folder, name, info.Size(), func(w io.Writer) error {
		_, err := io.Copy(w, in)
		return err
	})
	if err != nil {
		return err
	}
	index.note(target, a.contents)
	f.Log.Infof("staged %s in %s, with %s", a.File, folder, describe(a.Images))
	return nil
}
