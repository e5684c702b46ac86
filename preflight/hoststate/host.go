package hoststate

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// hostFacts reads the facts that need nobody to be asked.
func (q Inquiry) hostFacts() HostFacts {
	h := q.Host
	if h == nil {
		return HostFacts{Inspected: Unsure("Docker does not answer")}
	}
	inService := h.Distribution() != ""
	f := HostFacts{
		Inspected:       Yes(""),
		RancherPod:      yesIf(h.RancherPod != "", "Rancher itself runs here, in the pod "+h.RancherPod),
		OtherKubernetes: yesIf(len(h.Others) > 0, "another Kubernetes is set up here: "+strings.Join(h.Others, ", ")),
		Standalone:      yesIf(h.Standalone(), "RKE2 or K3s is set up here, and Rancher did not set it up"),
		Copy:            q.isCopy(),
		Containers:      containers(h),
		InService:       yesIf(inService, "RKE2, K3s or their agent is in service here ("+h.Distribution()+")"),
		RancherJoined:   yesIf(len(h.Units) > 0 && hasConnectionFile(h), "Rancher joined it to RKE2 or K3s, and their units are installed"),
		Kubernetes:      yesIf(inService || h.Has(inventory.Kubelet), ""),
		SetUpByOthers: yesIf(len(h.Others) > 0 || inService || h.Has(inventory.Kubelet) ||
			slices.ContainsFunc(h.Agents, func(a inventory.Agent) bool { return !a.Ours }), ""),
		Files:       q.files(),
		InTheWay:    yesIf(h.Active() || slices.ContainsFunc(h.Paths, func(p inventory.Path) bool { return p.Identity }), ""),
		EtcdData:    yesIf(h.HasEtcdData(), "a cluster's datastore is here"),
		TokensSpeak: q.tokensSpeak(),
		Recognized:  yesIf(q.recognized(), "the host shows that it was joined with this command"),
		Stopped:     q.stopped(),
		Released:    q.released(),
	}
	f.PlanAskable = yesIf(q.Command.Server != "" && q.Ask.Plan != nil && (inService || f.RancherJoined.Yes() || f.Containers.Yes()), "")
	f.OtherServer = q.otherServer(inService || f.RancherJoined.Yes())
	return f
}

// hasConnectionFile also counts a file that could not be read or parsed, since its host may be a member all the same.
func hasConnectionFile(h *inventory.Host) bool {
	return h.Connection != nil ||
		slices.ContainsFunc(h.Paths, func(p inventory.Path) bool {
			return path.Base(p.Name) == inventory.ConnectionFile && h.Root.Exists(p.Name)
		})
}

func containers(h *inventory.Host) Fact {
	// Rancher's cleaner leaves its own container behind once the cluster has let the node go, so that one does not count.
	i := slices.IndexFunc(h.Containers, func(c inventory.Container) bool { return c.Name != inventory.Cleaner })
	if i < 0 {
		return No("")
	}
	return Yes("it has a cluster's containers, such as " + h.Containers[i].Name)
}

func (q Inquiry) files() Fact {
	switch h := q.Host; {
	case q.Cleanup != nil:
		return Yes("an earlier run began to clean it")
	case len(h.Paths) > 0:
		return Yes("an earlier cluster left files, such as " + h.Paths[0].Name)
	case len(h.Containers) > 0 && !h.Active():
		return Yes("Rancher has cleaned it, and left its " + inventory.Cleaner)
	}
	return No("")
}

// isCopy tells a clone from two hosts that must not be cleaned: one that a person joined after it was cloned, and the
// original itself on new hardware, which would still ask for the same name.
func (q Inquiry) isCopy() Fact {
	h, j := q.Host, q.currentJoin()
	switch {
	case len(h.Others) > 0:
		return No("")
	case q.CleanupCovers() && q.Cleanup.OfClone:
		// That cleanup has replaced the original's state, which was the evidence.
		return Yes("an earlier run found that it is a copy of another host, and began to clean it")
	case j == nil || !q.Cloned || q.Command.Server == "" || q.Command.NodeName == j.Node.Name:
		return No("")
	}
	renamed := slices.ContainsFunc(append([]string{h.DistributionNode}, h.NodeNames...), func(name string) bool { return name != "" && name != j.Node.Name })
	return yesIf(!renamed, "its state was saved on another machine, the node "+j.Node.Name)
}

// recognized leaves out a host whose cluster an API token can name, because the server's answer then decides.
func (q Inquiry) recognized() bool {
	j := q.currentJoin()
	return !q.rechecking && q.joinedByHand() && (j == nil || !q.Cloned) && (!q.Command.SystemAgent || q.Command.ClusterName == "")
}

func (q Inquiry) otherServer(distributionHere bool) Fact {
	if q.Command.Server == "" {
		return No("")
	}
	for _, agent := range q.Host.Agents {
		if !network.SameServer(agent.Server, q.Command.Server) {
			return Yes("the container " + agent.Source + " belongs to a cluster on another server, " + agent.Server)
		}
	}
	if c := q.Host.Connection; c != nil && q.Ask.Plan == nil && distributionHere {
		return Yes("its agent belongs to a cluster on another server, " + c.Server)
	}
	return No("")
}

// tokensSpeak reports whether a denial of the tokens on the host would mean that its RKE1 cluster is gone.
// A stray agent with a dead token, started by mistake on a live node, must not condemn that node.
func (q Inquiry) tokensSpeak() Fact {
	h := q.Host
	hasSystemAgent := slices.ContainsFunc(h.Agents, func(a inventory.Agent) bool { return a.System })
	speaks := func(a inventory.Agent) bool {
		if hasSystemAgent {
			return a.System && a.Token != ""
		}
		olderKubelet := func(c inventory.Container) bool { return c.Kind == inventory.Kubelet && c.Created < a.Created }
		return a.Token != "" && !slices.ContainsFunc(h.Containers, olderKubelet)
	}
	switch {
	case containers(h).No():
		return No("")
	case slices.ContainsFunc(h.Agents, speaks):
		return Yes("")
	case q.CleanupCovers():
		return Yes("an earlier run saw Rancher deny the host's tokens, and has removed them")
	}
	return No("no token to show whether that cluster is gone")
}

func (q Inquiry) stopped() Fact {
	h := q.Host
	kubeletMayRun := h.Has(inventory.Kubelet) && slices.ContainsFunc(h.Containers, func(c inventory.Container) bool { return c.Running })
	switch {
	case kubeletMayRun:
		return No("")
	case h.Distribution() == "" && (len(h.Units) > 0 || len(h.Containers) > 0):
		return Yes("its Kubernetes is stopped, and does not start at boot")
	case h.Distribution() == "":
		return Yes("")
	}
	// A cleanup first stops the units, which silences the host's own cluster while the pods run on. The proof that it
	// began with still holds, unless somebody has turned the units back on.
	enabled := slices.ContainsFunc(h.Units, func(u inventory.Unit) bool { return len(u.Links) > 0 })
	started := slices.ContainsFunc([]string{"rke2", "k3s", "k3s-server", "k3s-agent"}, h.Runs)
	return yesIf(q.CleanupCovers() && !enabled && !started, "the cleanup has stopped and disabled its units")
}

func (q Inquiry) released() Fact {
	h, j := q.Host, q.Join
	// RKE2 or K3s in service with no connection is not what was given up: a cleanup stops them before it moves that file.
	if h.Distribution() != "" && h.Connection == nil {
		return No("")
	}
	hasRemains := len(h.Containers)+len(h.Paths) > 0
	if j != nil && j.Left && !q.Cloned && j.Departed != nil && subset(NodeIdentity(h), j.Departed) && !h.Standalone() && hasRemains &&
		(len(NodeIdentity(h)) > 0 || !h.Active() || q.CleanupCovers() || q.Intent.Verb == Leave) {
		return Yes("nodegate leave took it out of its cluster")
	}
	return yesIf(q.CleanupCovers() && q.Cleanup.Forced && !q.Cleanup.OfClone && q.stopped().Yes(), "an earlier run with --force began to clean it")
}

// localName is the node's name as far as the host itself shows it.
func (q Inquiry) localName() string {
	h := q.Host
	if !q.Command.SystemAgent && len(h.NodeNames) > 0 {
		return h.NodeNames[0]
	}
	return cmp.Or(CertifiedName(h), h.DistributionNode, q.Command.NodeName)
}
