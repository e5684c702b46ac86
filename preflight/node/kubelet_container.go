package node

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// ContainerQuery says how to ask about the Node of RKE1's kubelet container, which may be empty. All kubelets of an RKE1
// cluster share one certificate, so the Node's name comes from the container's flags, or else is the registered name.
func ContainerQuery(root hostfs.Root, c docker.Details, registeredName string) Query {
	var words []string
	if c.Config != nil {
		words = slices.Concat(c.Config.Entrypoint, c.Config.Cmd)
	}
	provider := valueOf(words, "--cloud-provider")
	query := Query{
		Root: root, Kubeconfig: cmp.Or(valueOf(words, "--kubeconfig"), "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"),
		Name: strings.ToLower(cmp.Or(valueOf(words, "--hostname-override"), registeredName)),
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

// ContainerUpstreams lists the API servers, as host:port, behind nginx-proxy. That is the container through which an RKE1
// node without the controlplane role reaches them, and RKE gives it their addresses in CP_HOSTS.
func ContainerUpstreams(ctx context.Context, client *docker.Client) (servers []string) {
	proxy, err := docker.Inspect(ctx, client, "nginx-proxy")
	if err != nil || proxy.Config == nil {
		return nil
	}
	for host := range strings.SplitSeq(valueOf(proxy.Config.Env, "CP_HOSTS"), ",") {
		if host != "" {
			servers = append(servers, net.JoinHostPort(host, "6443"))
		}
	}
	return servers
}

// valueOf returns the value of the last NAME=VALUE among words.
func valueOf(words []string, name string) (value string) {
	for _, word := range words {
		if rest, ok := strings.CutPrefix(word, name+"="); ok {
			value = rest
		}
	}
	return value
}
