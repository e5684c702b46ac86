package inventory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/docker"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/nodegate/nodegate/internal/hostfs"
)

const (
	rancherImage  = "rancher/rancher"
	podmanStorage = "/var/lib/containers/storage"
	// runtimeTimeout limits each question to podman or nerdctl.
	runtimeTimeout = 10 * time.Second
)

// foreignContainer is a container that is not the cluster's, whether it runs or not.
type foreignContainer struct {
	// name describes it for a message, as in "the container web".
	name string
	// repository is its image's, in the form that the function repository returns.
	repository string
	labels     map[string]string
	// sources are the host paths that it mounts.
	sources []string
	hasRun  bool
	// unreadable is set if its record could not be read, so that it may mount anything.
	unreadable error
}

var (
	// nodeImages and nodeLabels mark a container that is a Kubernetes node: K3s in Docker, k3d, kind, minikube or k0s.
	nodeImages = []string{"rancher/k3s", "kindest/node", "k8s-minikube/kicbase", "kicbase/stable", "k0sproject/k0s"}
	nodeLabels = []string{"io.x-k8s.kind.cluster", "k3d.cluster", "created_by.minikube.sigs.k8s.io"}

	imageID = regexp.MustCompile(`^(sha256:)?[0-9a-f]{12,64}$`)
)

func (c foreignContainer) isNode() bool {
	return slices.Contains(nodeImages, c.repository) ||
		slices.ContainsFunc(nodeLabels, func(label string) bool { return c.labels[label] != "" })
}

// holdsKubernetes reports whether the container has a cluster inside. A Rancher server has: it runs a K3s of its own.
func (c foreignContainer) holdsKubernetes() bool { return c.repository == rancherImage || c.isNode() }

// readBystander records a Docker container that is not the cluster's.
func (s *scanner) readBystander(ctx context.Context, summary docker.Container, c Container) error {
	h := s.host
	foreign := foreignContainer{
		name: "the container " + c.Name, repository: repository(summary.Image), labels: summary.Labels,
		sources: slices.Clone(c.Sources), hasRun: summary.State != docker.Created,
	}
	// Once the tag has moved to a newer image, Docker lists the image by its ID. The container's config still has the name.
	if imageID.MatchString(summary.Image) {
		details, err := s.docker.Inspect(ctx, c.ID)
		if err != nil {
			return err
		}
		if details.Config != nil {
			foreign.repository = repository(details.Config.Image)
		}
	}
	// A named volume can be a bind mount of a host directory, which only the volume's options show.
	for _, m := range summary.Mounts {
		if m.Type != docker.VolumeMount || m.Driver != "local" || imageID.MatchString(m.Name) {
			continue
		}
		device, err := s.docker.VolumeDevice(ctx, m.Name)
		if err != nil && !cerrdefs.IsNotFound(err) {
			foreign.unreadable = err
		}
		addOnce(&foreign.sources, device)
	}
	if foreign.repository == rancherImage && (h.RancherContainer == "" || c.Running) {
		h.RancherContainer = c.Name
	}
	h.Bystanders = append(h.Bystanders, c)
	h.outside.containers = append(h.outside.containers, foreign)
	return nil
}

// readDockerRecords reads other people's Docker containers from its data directory. It is for when there is no engine to ask.
// It also reports whether any container is, or may be, a cluster's.
func readDockerRecords(root hostfs.Root, dataDir string) (found []foreignContainer, hasClusters bool) {
	for _, dir := range root.Match(dataDir + "/containers/*") {
		var record struct {
			Name                 string
			Config               docker.Config
			HasBeenStartedBefore bool
			MountPoints          map[string]struct{ Source string }
		}
		err := readJSON(root, dir+"/config.v2.json", &record)
		summary := docker.Container{ID: path.Base(dir), Names: []string{record.Name}, Image: record.Config.Image, Labels: record.Config.Labels}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		hasClusters = hasClusters || err != nil || kindOf(summary) != bystander
		if kindOf(summary) != bystander {
			continue
		}
		c := foreignContainer{
			name: "the container " + nameOf(summary), repository: repository(summary.Image), labels: summary.Labels, unreadable: err,
			hasRun: record.HasBeenStartedBefore,
		}
		for _, m := range record.MountPoints {
			addOnce(&c.sources, m.Source)
		}
		found = append(found, c)
	}
	return found, hasClusters
}

// readPodmanRecords reads the Podman containers that have been started at least once. Each has an OCI config in
// Podman's storage, which stays there while the container is stopped.
func readPodmanRecords(root hostfs.Root) (found []foreignContainer) {
	for _, store := range root.Match(podmanStorage + "/*-containers") {
		// The index gives only names and images, so a container is still seen without it.
		var index []struct{ ID, Metadata string }
		_ = readJSON(root, store+"/containers.json", &index)
		metadata := map[string]string{}
		for _, entry := range index {
			metadata[entry.ID] = entry.Metadata
		}
		for _, dir := range root.Match(store + "/*") {
			if !root.Exists(dir + "/userdata/config.json") {
				continue
			}
			var config struct {
				Mounts      []struct{ Source string }
				Annotations map[string]string
			}
			err := readJSON(root, dir+"/userdata/config.json", &config)
			// CRI-O shares this storage. Its containers are pods, and nothing starts them again without a kubelet.
			if config.Annotations["io.container.manager"] == "cri-o" {
				continue
			}
			about := struct {
				Name  string `json:"name"`
				Image string `json:"image-name"`
			}{Name: path.Base(dir)}
			_ = json.Unmarshal([]byte(metadata[path.Base(dir)]), &about)
			c := foreignContainer{name: "the Podman container " + about.Name, repository: repository(about.Image), hasRun: true, unreadable: err}
			for _, m := range config.Mounts {
				addOnce(&c.sources, m.Source)
			}
			found = append(found, c)
		}
	}
	return found
}

func readJSON(root hostfs.Root, file string, into any) error {
	raw, err := root.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(raw, into); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// askRuntimes asks podman and nerdctl for their containers, which also finds those that were never started.
// It asks only a program that has been used here, because a first call would make its directories.
func askRuntimes(ctx context.Context, root hostfs.Root) (found []foreignContainer) {
	if !root.Live() {
		return nil
	}
	if root.Exists(podmanStorage) || root.Exists("/run/libpod") {
		found = askRuntime(ctx, "podman")
	}
	var namespaces []string
	for _, store := range root.Match("/var/lib/nerdctl/*") {
		for _, dir := range root.Match(store + "/containers/*") {
			// k8s.io is the namespace of the cluster's own pods.
			if path.Base(dir) != "k8s.io" && len(root.Match(dir+"/*")) > 0 {
				addOnce(&namespaces, path.Base(dir))
			}
		}
	}
	for _, namespace := range namespaces {
		found = append(found, askRuntime(ctx, "nerdctl", "--namespace="+namespace)...)
	}
	return found
}

// askRuntime lists the containers of a program that has Docker's commands. It returns none if the program is not installed.
func askRuntime(ctx context.Context, program string, options ...string) (found []foreignContainer) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	run := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, program, slices.Concat(options, args)...)
		cmd.WaitDelay = time.Second
		return cmd.Output()
	}
	out, err := run("ps", "--all", "--quiet")
	ids := strings.Fields(string(out))
	if errors.Is(err, exec.ErrNotFound) || err == nil && len(ids) == 0 {
		return nil
	}
	var containers []struct {
		Name   string
		Mounts []struct{ Source string }
	}
	if err == nil {
		out, err = run(append([]string{"container", "inspect"}, ids...)...)
	}
	if err == nil {
		err = json.Unmarshal(out, &containers)
	}
	if err != nil {
		return []foreignContainer{{name: program + "'s containers", unreadable: fmt.Errorf("%s: %w", program, err)}}
	}
	for _, details := range containers {
		c := foreignContainer{name: "the " + program + " container " + details.Name}
		for _, m := range details.Mounts {
			addOnce(&c.sources, m.Source)
		}
		found = append(found, c)
	}
	return found
}
