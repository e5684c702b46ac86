package inventory

import (
	"context"
	"path"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// Labels that say whose a container is.
const (
	// OwnLabel marks the agent that nodegate made. Its value is a digest of the container's settings.
	OwnLabel = "io.nodegate.agent"
	PodLabel = "io.kubernetes.pod.namespace"

	agentLabel   = "io.cattle.agent"
	serviceLabel = "io.rancher.rke.container.name"
	oldLabel     = "io.cattle.process.name"
)

// Cleaner is the container in which Rancher wipes a node that was deleted.
const Cleaner = "cattle-node-cleanup"

// Kind is a container's part in a cluster. Each kind can bring back those after it, so they go in this order.
type Kind int

// The kinds.
const (
	AgentContainer Kind = iota
	Kubelet
	Pod
	Service
	bystander
)

// Container is a Docker container.
type Container struct {
	ID, Name string
	Kind     Kind
	Running  bool
	Created  int64
	// Sources are the host paths that it mounts, and Writable those that it may change.
	Sources, Writable []string
}

// ServiceNames are the containers that RKE replaces without asking whose they are.
var ServiceNames = []string{
	"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "nginx-proxy", "service-sidekick",
}

// These carry no label, so they take the exact name and one of RKE's images.
var helperNames = []string{
	"etcd-rolling-snapshots", "etcd-snapshot-once", "etcd-remove-snapshot", "etcd-restore", "etcd-download-backup",
	"etcd-Serve-backup", "etcd-checksum-checker", "etcd-extract-statefile", "etcd-fix-perm",
	"cert-deployer", "cert-fetcher", "rke-bundle-cert", "cluster-state-deployer", "file-deployer", "extract-statefile-configmap",
	"rke-port-checker", "rke-etcd-port-listener", "rke-cp-port-listener", "rke-worker-port-listener", "rke-selinux-checker",
	"rke-log-linker", "rke-log-cleaner", "kube-cleaner",
}

func nameOf(c container.Summary) string {
	// Further names with a slash in them are aliases from --link.
	for _, name := range c.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return c.ID
}

// repository gives "rancher/rke-tools" for any registry's copy of that image.
func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	dir, name := path.Split(image)
	name, _, _ = strings.Cut(name, ":")
	return path.Base(dir) + "/" + name
}

func isPod(c container.Summary) bool {
	return c.Labels[PodLabel] != "" && strings.HasPrefix(nameOf(c), "k8s_")
}

func isAgentImage(c container.Summary) bool {
	return c.Labels[agentLabel] == "true" || c.Labels[OwnLabel] != "" || repository(c.Image) == "rancher/rancher-agent"
}

// IsNodeAgentPod recognizes cattle-node-agent.
func IsNodeAgentPod(c container.Summary) bool {
	return strings.HasPrefix(nameOf(c), "k8s_agent_cattle-node-agent-")
}

// IsRegistrationAgent recognizes the container that a join command starts.
func IsRegistrationAgent(c container.Summary) bool {
	return isAgentImage(c) && !isPod(c) && !slices.Contains([]string{"share-mnt", Cleaner}, nameOf(c))
}

// IsDeployed recognizes a container that RKE's provisioning made.
func IsDeployed(c container.Summary) bool { return kindOf(c) == Kubelet || kindOf(c) == Service }

func kindOf(c container.Summary) Kind {
	name, repo := strings.TrimPrefix(nameOf(c), "old-"), repository(c.Image)
	rkeImage := slices.Contains([]string{"rancher/rke-tools", "rancher/hyperkube", "rancher/coreos-etcd", "rancher/mirrored-coreos-etcd"}, repo)
	switch {
	case IsNodeAgentPod(c), isAgentImage(c) && !isPod(c):
		return AgentContainer
	case isPod(c):
		return Pod
	case c.Labels[serviceLabel] == "" && c.Labels[oldLabel] == "" &&
		(!rkeImage || !slices.Contains(ServiceNames, name) && !slices.Contains(helperNames, name)):
		return bystander
	case name == "kubelet":
		return Kubelet
	}
	return Service
}

func (h *Host) readContainers(ctx context.Context, docker *client.Client) error {
	all, err := docker.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return err
	}
	for _, summary := range all {
		c := Container{ID: summary.ID, Name: nameOf(summary), Kind: kindOf(summary), Running: summary.State == container.StateRunning, Created: summary.Created}
		for _, m := range summary.Mounts {
			if c.Sources = append(c.Sources, m.Source); m.RW {
				c.Writable = append(c.Writable, m.Source)
			}
		}
		h.noteRancher(summary)
		if c.Kind == bystander {
			h.Bystanders = append(h.Bystanders, c)
			continue
		}
		if c.Kind != Pod {
			details, err := docker.ContainerInspect(ctx, c.ID)
			if cerrdefs.IsNotFound(err) {
				continue
			}
			if err == nil {
				err = h.readDetails(summary, c, details)
			}
			if err != nil {
				return err
			}
		}
		h.Containers = append(h.Containers, c)
	}
	slices.SortFunc(h.Containers, func(a, b Container) int {
		if a.Kind != b.Kind {
			return int(a.Kind - b.Kind)
		}
		return strings.Compare(a.Name, b.Name)
	})
	return nil
}

func (h *Host) noteRancher(c container.Summary) {
	// A pod's image is listed by its id, so its name has to tell.
	if isPod(c) && (strings.HasPrefix(nameOf(c), "k8s_rancher_rancher-") || repository(c.Image) == "rancher/rancher") {
		h.RancherPod = nameOf(c)
	} else if repository(c.Image) == "rancher/rancher" {
		h.RancherContainer = nameOf(c)
	}
}

// Where RKE's containers see a prefixed directory, and what follows the prefix on the host.
var prefixedMounts = map[string]string{"/etc/kubernetes": "/etc/kubernetes", "/var/lib/rancher/etcd": "/var/lib/etcd"}

func (h *Host) readDetails(summary container.Summary, c Container, details container.InspectResponse) error {
	if details.Config == nil {
		return nil
	}
	if c.Kind == AgentContainer {
		return h.readAgent(summary, details)
	}
	h.RKE = true
	if c.Kind == Kubelet {
		addOnce(&h.NodeNames, flagValue(commandWords(details), "--hostname-override"))
	}
	for _, m := range details.Mounts {
		if suffix, ok := prefixedMounts[path.Clean(m.Destination)]; ok {
			if prefix, ok := strings.CutSuffix(path.Clean(m.Source), suffix); ok && path.IsAbs(prefix) {
				addOnce(&h.Prefixes, prefix)
			}
		}
	}
	return nil
}
