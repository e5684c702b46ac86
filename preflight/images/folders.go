package images

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// Folders stages images as archives, where the system agent and RKE2 or K3s look for them.
type Folders struct {
	Source
	// Distribution is rke2, k3s, or empty if it is not known.
	Distribution string
	// DataDir replaces the distribution's usual one.
	DataDir string
}

func (f Folders) folderFor(image string) (string, error) {
	switch {
	case installerImage.MatchString(image):
		return agentFolder, nil
	case f.DataDir != "" || f.Distribution != "":
		return Folder(f.Distribution, f.DataDir), nil
	}
	return "", fault.Usage.New("image-store-unknown", "where to stage %s depends on whether the cluster is RKE2 or K3s", image).
		Fix("Set kubernetesVersion, as in v1.30.4+rke2r1, or give an API token.")
}

// staged lists the images for this architecture in a folder's archives. Like the importers, it passes over a damaged archive.
func (f Folders) staged(ctx context.Context, folder string) (images []string) {
	dir, err := f.Root.Path(folder)
	if err != nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && isImported(file) {
			contents, _ := indexOf(f.Root).read(ctx, file)
			images = append(images, usable(contents)...)
		}
		return ctx.Err()
	})
	return images
}

// WarnIfStale says so if installer images are staged and the plan's is not among them.
func (f Folders) WarnIfStale(planned string) {
	ref, err := parse(planned)
	staged := slices.DeleteFunc(f.staged(context.Background(), agentFolder), func(image string) bool { return !installerImage.MatchString(image) })
	if err == nil && len(staged) > 0 && !slices.Contains(staged, ref.String()) {
		f.Log.Warnf("the plan installs %s, but this host has staged %s; the agent will pull it, so bake the template again", planned, strings.Join(staged, ", "))
	}
}

// Missing lists the images that are neither staged nor in one of the archives.
func (f Folders) Missing(ctx context.Context, images []string) (missing []string, err error) {
	archives, err := f.ReadArchives(ctx)
	if err != nil {
		return nil, err
	}
	supplied := map[string]bool{}
	for _, a := range archives {
		if _, err := f.foldersOf(a); err != nil {
			return nil, err
		}
		for _, image := range a.Images {
			supplied[image] = true
		}
	}
	inFolder := map[string]map[string]bool{}
	for _, image := range images {
		ref, err := parse(image)
		if err != nil {
			return nil, err
		}
		if _, ok := ref.(reference.Tagged); !ok {
			return nil, fault.Usage.New("image-name", "%s is given by digest, and RKE2 and K3s find a staged image by its tag", image).Fix("Give its tag.")
		}
		folder, err := f.folderFor(image)
		if err != nil {
			return nil, err
		}
		if inFolder[folder] == nil {
			inFolder[folder] = map[string]bool{}
			for _, staged := range f.staged(ctx, folder) {
				inFolder[folder][staged] = true
			}
		}
		if !supplied[ref.String()] && !inFolder[folder][ref.String()] {
			missing, supplied[ref.String()] = append(missing, image), true
		}
	}
	return missing, ctx.Err()
}

// Ensure copies the local archives, pulls what is still missing, and returns what it pulled.
func (f Folders) Ensure(ctx context.Context, images []string) ([]string, error) {
	defer indexOf(f.Root).save()
	archives, err := f.ReadArchives(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.copyArchives(ctx, archives); err != nil {
		return nil, err
	}
	missing, err := f.Missing(ctx, images)
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	f.warnOfMistakes(missing)
	retry.Say(ctx, "images-pulling", describe(missing)+" to be pulled")
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPulls)
	for _, image := range missing {
		group.Go(func() error { return f.pull(ctx, image) })
	}
	return missing, group.Wait()
}

var unsafeInName = regexp.MustCompile(`[^\w.-]`)

// fileOf returns the folder and the file in which a pulled image is kept.
func (f Folders) fileOf(ref reference.Named) (folder, file string, err error) {
	folder, err = f.folderFor(ref.String())
	return folder, unsafeInName.ReplaceAllString(reference.FamiliarString(ref), "_") + ".tar", err
}

// Discard removes the file that Ensure wrote for an image that it pulled.
func (f Folders) Discard(image string) error {
	ref, err := parse(image)
	if err != nil {
		return err
	}
	folder, file, err := f.fileOf(ref)
	if err != nil {
		return err
	}
	return f.Root.Remove(folder + "/" + file)
}

func (f Folders) pull(ctx context.Context, image string) error {
	ref, err := parse(image)
	if err != nil {
		return err
	}
	folder, file, err := f.fileOf(ref)
	if err != nil {
		return err
	}
	// The archive carries the name that the plan will ask for, wherever it came from.
	tag, err := name.NewTag(ref.String())
	if err != nil {
		return err
	}
	f = f.forImage(ref)
	return f.fetch(ctx, ref, f.origins(ref), func(from origin) error {
		watcher := &answerWatcher{}
		found, err := f.openForHost(ctx, from, image, watcher)
		if err != nil {
			return err
		}
		err = f.place(folder, file, compressedSize(found), func(w io.Writer) error { return tarball.Write(tag, found, w) })
		if err == nil {
			indexOf(f.Root).note(f.Root.Literal(folder+"/"+file), archiveContents{Images: []archiveImage{{Name: ref.String()}}})
		}
		return watcher.explain(err)
	})
}

func (f Folders) origins(ref reference.Named) []origin {
	return append(f.ownMirror(ref), f.hostRegistries().origins(ref)...)
}

// openForHost reads an image's manifest and config, and fails unless the image is built for this host.
func (f Folders) openForHost(ctx context.Context, from origin, image string, watcher *answerWatcher) (v1.Image, error) {
	found, err := f.open(ctx, from, runtime.GOARCH, watcher)
	if err != nil {
		return nil, watcher.explain(err)
	}
	config, err := found.ConfigFile()
	if err != nil {
		return nil, watcher.explain(err)
	}
	if config.Architecture != runtime.GOARCH {
		return nil, wrongArchitecture(image, config.Architecture, runtime.GOARCH)
	}
	return found, nil
}

// Find fails unless a registry gives each of the images. It downloads no layer, and gives each registry patience to answer.
func (f Folders) Find(ctx context.Context, images []string, patience time.Duration) error {
	f.warnOfMistakes(images)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPulls)
	for _, image := range images {
		group.Go(func() error { return f.find(ctx, image, patience) })
	}
	return group.Wait()
}

func (f Folders) find(ctx context.Context, image string, patience time.Duration) error {
	ref, err := parse(image)
	if err != nil {
		return err
	}
	f = f.forImage(ref)
	var refusal, silence error
	for _, from := range f.origins(ref) {
		asking, cancel := context.WithTimeout(ctx, patience)
		_, err := f.openForHost(asking, from, image, &answerWatcher{})
		cancel()
		if err == nil || fault.Final(err) {
			return err
		}
		refusal, silence = cmp.Or(refusal, refusalOf(from, err)), cmp.Or(silence, err)
	}
	return cmp.Or(refusal, error(fault.Timeout.New("registry-unavailable", "asking for %s: %w", image, silence).Fix(unavailableRemedy)))
}

// place writes a file under another name and then renames it. That name ends in .json, because any other stray file
// in the folder makes RKE2 skip its own pulls (rancher/rke2 v1.36.3+rke2r1, pkg/images/images.go).
func (f Folders) place(folder, file string, size int64, write func(io.Writer) error) error {
	if err := f.needSpace(folder, size); err != nil {
		return err
	}
	dir, err := f.Root.Path(folder)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return unwritable(err)
	}
	partial := filepath.Join(dir, ".nodegate-partial-"+file+".json")
	out, err := os.Create(partial)
	if err != nil {
		return unwritable(err)
	}
	defer os.Remove(partial)
	if err := write(out); err != nil {
		_ = out.Close()
		if errors.As(err, new(*fs.PathError)) {
			return unwritable(err)
		}
		return err
	}
	if err := errors.Join(out.Sync(), out.Close()); err != nil {
		return unwritable(err)
	}
	return unwritable(os.Rename(partial, filepath.Join(dir, file)))
}

// unwritable makes a failure of the host's own disk final, so that no registry is blamed for it. It returns nil for nil.
func unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fault.Check.New("images-unwritable", "staging images: %w", err).Fix("Make that folder writable, and free space on its disk.")
}
