package hoststate

import (
	"cmp"
	"context"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// AskOwnCluster asks the cluster that the host's kubelet belongs to whether it still has the host's Node.
// It says no only if every cluster that is set up here does.
func AskOwnCluster(ctx context.Context, h *inventory.Host) Fact {
	var answers []Fact
	if h.Has(inventory.Kubelet) {
		answers = append(answers, askRKE1Cluster(ctx, h))
	}
	if h.Distribution() != "" {
		answers = append(answers, askDistribution(ctx, h))
	}
	return strongest(answers, Fact{})
}

// strongest returns a yes if there is one, else an unknown, else a no. With no answers it returns none.
func strongest(answers []Fact, none Fact) Fact {
	for _, holds := range []func(Fact) bool{Fact.Yes, Fact.Unknown, Fact.No} {
		if i := slices.IndexFunc(answers, holds); i >= 0 {
			return answers[i]
		}
	}
	return none
}

func askRKE1Cluster(ctx context.Context, h *inventory.Host) Fact {
	kubeconfigs := h.RKE1Kubeconfigs()
	// The agents and the kubelet may each go by another name, and RKE1's certificate has none of them.
	var answers []Fact
	for _, name := range h.NodeNames {
		answers = append(answers, askEach(ctx, h, kubeconfigs, strings.ToLower(name))...)
	}
	if len(h.NodeNames) == 0 {
		answers = askEach(ctx, h, kubeconfigs, "")
	}
	return strongest(answers, No("its kubelet has no credentials for any cluster"))
}

func askDistribution(ctx context.Context, h *inventory.Host) Fact {
	answers := askEach(ctx, h, h.Kubeconfigs(), strings.ToLower(h.DistributionNode))
	if neverStarted(h) {
		return strongest(answers, No("Kubernetes has never started on it"))
	}
	return strongest(answers, Unsure("its kubelet has no kubeconfig to ask its own cluster with"))
}

// askEach asks with each kubeconfig that exists. With no name it guesses the hostname.
func askEach(ctx context.Context, h *inventory.Host, kubeconfigs []string, name string) (answers []Fact) {
	// Without a hostname the guess is empty, and a "not found" for a guess proves nothing in any case.
	hostname, _ := os.Hostname()
	for _, kubeconfig := range slices.Compact(slices.Sorted(slices.Values(kubeconfigs))) {
		query := node.Query{Root: h.Root, Kubeconfig: kubeconfig, Name: cmp.Or(name, strings.ToLower(hostname)), NameIsGuess: name == ""}
		switch object := query.Ask(ctx); object.Presence {
		case node.Exists:
			answer := "its own cluster still has the Node " + object.Name
			if object.Ready {
				answer = "its own cluster still reports it Ready, as " + object.Name
			}
			answers = append(answers, Yes(answer))
		case node.Gone, node.Refused:
			answers = append(answers, No(object.Detail))
		case node.NoAnswer:
			answers = append(answers, Unsure(object.Detail))
		case node.NoCredentials:
		}
	}
	return answers
}

// neverStarted reports whether only Rancher's agent is here, as on a host whose plan never came or failed at once.
// Such a host has no Node, no pods and no data to lose.
func neverStarted(h *inventory.Host) bool {
	hasUnit := slices.ContainsFunc(h.Units, func(u inventory.Unit) bool { return u.Name != inventory.AgentUnit })
	hasProcess := slices.ContainsFunc(h.Processes, func(p inventory.Process) bool { return !strings.HasPrefix(p.Name, "rancher-system") })
	hasKubeletFiles := slices.ContainsFunc(h.Paths, func(p inventory.Path) bool {
		return slices.Contains([]string{"pods", "pki", "kubelet.kubeconfig", "client-kubelet.crt"}, path.Base(p.Name))
	})
	return !hasUnit && !hasProcess && !hasKubeletFiles && !h.HasEtcdData()
}

// CertifiedName is the Node's name in the certificate of the RKE2 or K3s kubelet, or "" if there is none.
func CertifiedName(h *inventory.Host) (name string) {
	for _, kubeconfig := range h.Kubeconfigs() {
		name = cmp.Or(name, node.CertifiedName(h.Root, kubeconfig))
	}
	return name
}
