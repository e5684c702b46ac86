package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"github.com/nodegate/nodegate/internal/fault"
)

// The system agent looks here whatever its other directories are.
const agentImages = "/var/lib/rancher/agent/images"

var installerImage = regexp.MustCompile(`system-agent-installer-(rke2|k3s)`)

// Folders stages images as archives, where the system agent and RKE2 or K3s look for them.
type Folders struct {
	Source
	// Distribution is rke2, k3s, or empty if it is not known.
	Distribution string
	// DataDir replaces the distribution's usual one.
	DataDir string
}

// DistributionImages lists the images that a Kubernetes version such as v1.30.4+rke2r1 implies.
func DistributionImages(version string) (distribution string, images []string) {
	tag := strings.ReplaceAll(version, "+", "-")
	switch {
	case strings.Contains(tag, "-rke2r"):
		return "rke2", []string{"rancher/system-agent-installer-rke2:" + tag, "rancher/rke2-runtime:" + tag}
	case strings.Contains(tag, "-k3s"):
		return "k3s", []string{"rancher/system-agent-installer-k3s:" + tag}
	}
	return "", nil
}

func (f Folders) folderFor(image string) (string, error) {
	switch {
	case installerImage.MatchString(path.Base(image)):
		return agentImages, nil
	case f.DataDir != "":
		return f.DataDir + "/agent/images", nil
	case f.Distribution != "":
		return "/var/lib/rancher/" + f.Distribution + "/agent/images", nil
	}
	return "", fault.New(fault.Usage, "where to stage %s depends on whether the cluster is RKE2 or K3s", image).
		Fix("Set kubernetesVersion, as in v1.30.4+rke2r1, or give an API token.")
}

// staged lists the images for this architecture in a folder's uncompressed archives. Reading the others would take minutes.
func (f Folders) staged(folder string) (images []string) {
	for _, file := range f.Root.Match(folder + "/*.tar") {
		open := func() (io.ReadCloser, error) {
			full, err := f.Root.Path(file)
			if err != nil {
				return nil, err
			}
			return os.Open(full)
		}
		manifest, _ := tarball.LoadManifest(open)
		for _, entry := range manifest {
			for _, text := range entry.RepoTags {
				if ref, err := parse(text); err == nil && architectureOf(open, text) == runtime.GOARCH {
					images = append(images, ref.String())
				}
			}
		}
	}
	return images
}

func architectureOf(open tarball.Opener, image string) string {
	tag, err := name.NewTag(image)
	if err != nil {
		return ""
	}
	found, err := tarball.Image(open, &tag)
	if err != nil {
		return ""
	}
	config, err := found.ConfigFile()
	if err != nil {
		return ""
	}
	return config.Architecture
}

// WarnIfStale says so if installer images are staged and the plan's is not among them.
func (f Folders) WarnIfStale(planned string) {
	ref, err := parse(planned)
	staged := slices.DeleteFunc(f.staged(agentImages), func(image string) bool { return !installerImage.MatchString(image) })
	if err == nil && len(staged) > 0 && !slices.Contains(staged, ref.String()) {
		f.Log.Warnf("the plan installs %s, but this host has staged %s; the agent will pull it, so bake the template again", planned, strings.Join(staged, ", "))
	}
}

// Missing lists the images that are not staged.
func (f Folders) Missing(_ context.Context, images []string) (missing []string, err error) {
	known := map[string][]string{}
	for _, image := range images {
		ref, err := parse(image)
		if err != nil {
			return nil, err
		}
		if _, ok := ref.(reference.Tagged); !ok {
			return nil, fault.New(fault.Usage, "%s is given by digest, and archives are found by tag", image)
		}
		folder, err := f.folderFor(image)
		if err != nil {
			return nil, err
		}
		if _, ok := known[folder]; !ok {
			known[folder] = f.staged(folder)
		}
		if !slices.Contains(known[folder], ref.String()) {
			missing, known[folder] = append(missing, image), append(known[folder], ref.String())
		}
	}
	return missing, nil
}

// Ensure copies the local archives, pulls what is still missing, and returns what it pulled.
func (f Folders) Ensure(ctx context.Context, images []string) ([]string, error) {
	for _, archive := range f.Archives {
		if err := f.copyArchive(archive); err != nil {
			return nil, fmt.Errorf("staging %s: %w", archive, err)
		}
	}
	missing, err := f.Missing(ctx, images)
	if err != nil || len(missing) == 0 {
		return nil, err
	}
	f.Waiting(describe(missing) + " to be pulled")
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPulls)
	for _, image := range missing {
		group.Go(func() error { return f.pull(ctx, image) })
	}
	return missing, group.Wait()
}

var unsafeInName = regexp.MustCompile(`[^\w.-]`)

func (f Folders) pull(ctx context.Context, image string) error {
	ref, err := parse(image)
	if err != nil {
		return err
	}
	folder, err := f.folderFor(image)
	if err != nil {
		return err
	}
	// The archive carries the name that the plan will ask for, wherever it came from.
	tag, err := name.NewTag(ref.String())
	if err != nil {
		return err
	}
	return f.fetch(ctx, ref, func(from reference.Named) error {
		found, err := f.open(ctx, from, runtime.GOARCH, &pauseWatcher{})
		if err != nil {
			return err
		}
		config, err := found.ConfigFile()
		if err != nil {
			return err
		}
		if config.Architecture != runtime.GOARCH {
			return wrongArchitecture(image, config.Architecture, runtime.GOARCH)
		}
		return f.place(folder, unsafeInName.ReplaceAllString(reference.FamiliarString(ref), "_")+".tar", compressedSize(found), func(w io.Writer) error {
			return tarball.Write(tag, found, w)
		})
	})
}

func (f Folders) copyArchive(archive string) error {
	folder, err := f.folderFor(archive)
	if err != nil {
		return err
	}
	in, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	there, _ := f.Root.Path(folder + "/" + info.Name())
	if old, err := os.Stat(there); err == nil && old.Size() == info.Size() && !old.ModTime().Before(info.ModTime()) {
		return nil
	}
	f.Waiting(archive + " to be copied")
	return f.place(folder, info.Name(), info.Size(), func(w io.Writer) error {
		_, err := io.Copy(w, in)
		return err
	})
}

// place writes beside the folder and then renames: any stray file in it makes RKE2 skip its own pulls.
func (f Folders) place(folder, file string, size int64, write func(io.Writer) error) error {
	if err := f.needSpace(folder, size); err != nil {
		return err
	}
	dir, err := f.Root.Path(folder)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(dir), ".nodegate-partial-"+file)
	out, err := os.Create(partial)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	if err := errors.Join(write(out), out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(partial, filepath.Join(dir, file))
}
