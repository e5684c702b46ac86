package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Containers observes a node of RKE1, whose programs are Docker containers.
type Containers struct {
	Subject
	Docker *docker.Client
}

// Kubelet inspects the kubelet's container, and asks its health endpoint if it runs.
func (o Containers) Kubelet(ctx context.Context) Kubelet {
	k := Kubelet{LogHint: "docker logs kubelet"}
	switch c, err := o.Docker.Inspect(ctx, "kubelet"); {
	case cerrdefs.IsNotFound(err):
		k.Down = errors.New("there is no kubelet container")
	case err != nil:
		k.Down = fmt.Errorf("asking Docker for the kubelet: %w", err)
	case c.State.Status != docker.Running:
		k.Down, k.Restarts = fmt.Errorf("the kubelet container is %s (see docker logs kubelet)", c.State.Status), c.RestartCount
	default:
		k.Down, k.Restarts = kubeletHealthy(ctx, o.HealthURL), c.RestartCount
		k.Run = fmt.Sprint(c.ID, c.State.StartedAt, c.RestartCount)
	}
	return k
}

// Uptime returns how long the kubelet has run.
func (o Containers) Uptime() time.Duration { return kubeletUptime(o.HealthURL) }

// Explain reads the end of the kubelet container's log. Some log drivers cannot be read back, and then explain nothing.
func (o Containers) Explain(ctx context.Context, k Kubelet) (p Program, exited bool) {
	log, _ := o.Docker.Log(ctx, "kubelet", logLines, 0)
	return k.explain(log, o.Secrets)
}

// Node asks about the Node. Without the kubelet's container, it uses RKE's usual paths.
func (o Containers) Node(ctx context.Context) Object {
	c, _ := o.Docker.Inspect(ctx, "kubelet")
	query := containerQuery(o.Root, c, o.Name)
	query.Timeout = o.Timeout
	object := query.Ask(ctx)
	object.nameUpstreams(func() []string { return o.Upstreams(ctx) })
	return object
}

// containerQuery says how to ask about the Node of RKE1's kubelet container, which may be empty. All kubelets of an RKE1
// cluster share one certificate, so the Node's name comes from the container's flags, or else is the registered name.
func containerQuery(root hostfs.Root, c docker.Details, registeredName string) Query {
	var words []string
	if c.Config != nil {
		words = slices.Concat(c.Config.Entrypoint, c.Config.Cmd)
	}
	provider := inventory.LastValue(words, "--cloud-provider")
	query := Query{
		Root: root, Kubeconfig: cmp.Or(inventory.LastValue(words, "--kubeconfig"), "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"),
		Name: strings.ToLower(cmp.Or(inventory.LastValue(words, "--hostname-override"), registeredName)),
		// A cloud provider inside the kubelet may name the Node after the instance, whatever the flags say.
		NameIsGuess: provider != "" && provider != "external",
	}
	// With a prefix path, as on Flatcar, the container's /etc/kubernetes is below another directory of the host.
	for _, m := range c.Mounts {
		if prefix, ok := strings.CutSuffix(m.Source, "/etc/kubernetes"); ok && m.Destination == "/etc/kubernetes" {
			if below, err := hostfs.At(root.Literal(prefix)); err == nil {
				query.Root = below
			}
		}
	}
	return query
}

// Upstreams lists the API servers, as host:port, behind nginx-proxy. That is the container through which an RKE1
// node without the controlplane role reaches them, and RKE gives it their addresses in CP_HOSTS.
func (o Containers) Upstreams(ctx context.Context) (servers []string) {
	proxy, err := o.Docker.Inspect(ctx, "nginx-proxy")
	if err != nil || proxy.Config == nil {
		return nil
	}
	for host := range strings.SplitSeq(inventory.LastValue(proxy.Config.Env, "CP_HOSTS"), ",") {
		if host != "" {
			servers = append(servers, net.JoinHostPort(host, "6443"))
		}
	}
	return servers
}
