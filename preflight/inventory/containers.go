package inventory

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/docker"

	cerrdefs "github.com/containerd/errdefs"
)

// Labels that say whose a container is.
const (
	// OwnLabel marks the agent that nodegate made. Its value is a digest of the container's settings.
	OwnLabel = "io.nodegate.agent"
	// PodLabel is on every container that a kubelet made.
	PodLabel = "io.kubernetes.pod.namespace"

	agentLabel   = "io.cattle.agent"
	serviceLabel = "io.rancher.rke.container.name"
	oldLabel     = "io.cattle.process.name"
)

// Cleaner is the container in which Rancher wipes a node that was deleted.
const Cleaner = "cattle-node-cleanup"

// Kind is a container's part in an RKE1 cluster. Each kind can start the later ones again, so cleanup removes them in this order.
type Kind int

const (
	// AgentContainer is one of Rancher's agents: the join command's, share-mnt, cattle-node-agent or the cleaner.
	AgentContainer Kind = iota
	// Kubelet is the kubelet's container.
	Kubelet
	// Pod is a container that the kubelet started.
	Pod
	// Service is any other container that RKE deployed, such as etcd.
	Service
	// bystander is a container that is not the cluster's.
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

// ServiceNames are the names of RKE's long-running containers. RKE replaces any container of such a name, whoever made it.
var ServiceNames = []string{
	"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "nginx-proxy", "service-sidekick",
}

// helperNames are RKE's short-lived containers. They carry no label, so they are recognised by their exact name
// together with one of rkeImages.
var helperNames = []string{
	"etcd-rolling-snapshots", "etcd-snapshot-once", "etcd-remove-snapshot", "etcd-restore", "etcd-download-backup",
	"etcd-Serve-backup", "etcd-checksum-checker", "etcd-extract-statefile", "etcd-fix-perm",
	"cert-deployer", "cert-fetcher", "rke-bundle-cert", "cluster-state-deployer", "file-deployer", "extract-statefile-configmap",
	"rke-port-checker", "rke-etcd-port-listener", "rke-cp-port-listener", "rke-worker-port-listener", "rke-selinux-checker",
	"rke-log-linker", "rke-log-cleaner", "kube-cleaner",
}

var rkeImages = []string{"rancher/rke-tools", "rancher/hyperkube", "rancher/coreos-etcd", "rancher/mirrored-coreos-etcd"}

func nameOf(c docker.Container) string {
	// Further names with a slash in them are aliases from --link.
	for _, name := range c.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return c.ID
}

// repository returns the last two parts of an image's name, such as "rancher/rke-tools", whatever its registry and tag.
func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	dir, name := path.Split(image)
	name, _, _ = strings.Cut(name, ":")
	return path.Base(dir) + "/" + name
}

func isPod(c docker.Container) bool {
	return c.Labels[PodLabel] != "" && strings.HasPrefix(nameOf(c), "k8s_")
}

func isAgentImage(c docker.Container) bool {
	return c.Labels[agentLabel] == "true" || c.Labels[OwnLabel] != "" || repository(c.Image) == "rancher/rancher-agent"
}

// IsNodeAgentPod reports whether c is the agent in a cattle-node-agent pod.
func IsNodeAgentPod(c docker.Container) bool {
	return strings.HasPrefix(nameOf(c), "k8s_agent_cattle-node-agent-")
}

// IsRegistrationAgent reports whether c is the container that a join command starts.
func IsRegistrationAgent(c docker.Container) bool {
	return isAgentImage(c) && !isPod(c) && !slices.Contains([]string{"share-mnt", Cleaner}, nameOf(c))
}

// IsDeployed reports whether RKE's provisioning made c.
func IsDeployed(c docker.Container) bool { return kindOf(c) == Kubelet || kindOf(c) == Service }

func kindOf(c docker.Container) Kind {
	// RKE renames a container to old-NAME while it upgrades it.
	name := strings.TrimPrefix(nameOf(c), "old-")
	labelled := c.Labels[serviceLabel] != "" || c.Labels[oldLabel] != ""
	rkeName := slices.Contains(ServiceNames, name) || slices.Contains(helperNames, name)
	switch {
	case IsNodeAgentPod(c), isAgentImage(c) && !isPod(c):
		return AgentContainer
	case isPod(c):
		return Pod
	case !labelled && !(rkeName && slices.Contains(rkeImages, repository(c.Image))):
		return bystander
	case name == "kubelet":
		return Kubelet
	}
	return Service
}

// readContainers sorts Docker's containers into the cluster's and everyone else's.
func (s *scanner) readContainers(ctx context.Context) error {
	all, err := s.docker.Containers(ctx)
	if err != nil {
		return err
	}
	for _, summary := range all {
		// A container that was removed since the list was made is simply left out.
		if err := s.readContainer(ctx, summary); err != nil && !cerrdefs.IsNotFound(err) {
			return err
		}
	}
	slices.SortFunc(s.host.Containers, func(a, b Container) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), strings.Compare(a.Name, b.Name))
	})
	return nil
}

func (s *scanner) readContainer(ctx context.Context, summary docker.Container) error {
	c := Container{
		ID: summary.ID, Name: nameOf(summary), Kind: kindOf(summary),
		Running: summary.State == docker.Running, Created: summary.Created,
	}
	for _, m := range summary.Mounts {
		c.Sources = append(c.Sources, m.Source)
		if m.RW {
			c.Writable = append(c.Writable, m.Source)
		}
	}
	// Docker lists a pod's image by its ID, so Rancher's pod is also recognised by its name.
	if isPod(summary) && (strings.HasPrefix(c.Name, "k8s_rancher_rancher-") || repository(summary.Image) == rancherImage) {
		s.host.RancherPod = c.Name
	}
	if c.Kind == bystander {
		return s.readBystander(ctx, summary, c)
	}
	if c.Kind != Pod {
		details, err := s.docker.Inspect(ctx, c.ID)
		if err != nil {
			return err
		}
		if err := s.readDetails(summary, c, details); err != nil {
			return err
		}
	}
	s.host.Containers = append(s.host.Containers, c)
	return nil
}

// prefixedMounts maps a mount point in RKE's containers to the part of its source that follows RKE's prefix path.
var prefixedMounts = map[string]string{"/etc/kubernetes": "/etc/kubernetes", "/var/lib/rancher/etcd": "/var/lib/etcd"}

// readDetails records what a container's settings show: an agent's credentials, the node name and RKE's prefix path.
func (s *scanner) readDetails(summary docker.Container, c Container, details docker.Details) error {
	if details.Config == nil {
		return nil
	}
	if c.Kind == AgentContainer {
		return s.readAgent(summary, details)
	}
	s.host.RKE = true
	if c.Kind == Kubelet {
		addOnce(&s.host.NodeNames, flagValue(commandWords(details), "--hostname-override"))
	}
	ownPrefix := ""
	for _, m := range details.Mounts {
		if suffix, ok := prefixedMounts[path.Clean(m.Destination)]; ok {
			if prefix, ok := strings.CutSuffix(path.Clean(m.Source), suffix); ok && path.IsAbs(prefix) {
				addOnce(&s.host.Prefixes, prefix)
				ownPrefix = prefix
			}
		}
	}
	s.noteRKELogins(ownPrefix, details.Config.Env)
	return nil
}
