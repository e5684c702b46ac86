//go:build linux

package health

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file holds the checks of the node's place in its cluster, and of the ways to Rancher and to the cluster's servers.

// setup holds what differs between a node of RKE2 or K3s and one of RKE1.
type setup interface {
	node.Observer
	// record judges whether Rancher still knows the node, and plan whether its plan has been carried out.
	record(context.Context) Check
	plan(context.Context) Check
	// agent judges Rancher's agent, and services the programs that make up Kubernetes.
	agent(context.Context) Check
	services(context.Context) Check
	// serverPorts lists the ports of the cluster's servers that this node must reach.
	serverPorts(context.Context) []node.Port
	// hasKubelet reports whether a kubelet should answer here, and whyDown returns the last reason that it gave for exiting.
	hasKubelet() bool
	whyDown(context.Context, node.Kubelet) node.Program
	// certificateFiles lists the node's own certificates.
	certificateFiles() []string
	// staleCA is asked when the agent does not trust its server. It fails if that is because Rancher has a new CA.
	staleCA(context.Context) Check
}

// pingRancher returns nil if Rancher itself answers on the way that its agent takes.
func (l *look) pingRancher(ctx context.Context) error {
	// A way that is dead leaves time to try another.
	ctx, cancel := context.WithTimeout(ctx, lookTimeout*3/4)
	defer cancel()
	server, err := l.link.Server(ctx)
	if err != nil {
		return err
	}
	switch reply, err := server.Get(ctx, "/ping", nil); {
	case err != nil:
		return err
	case reply.Status >= http.StatusInternalServerError:
		return fault.Check.New("server-unavailable", "%s answers %s", server.URL, reply)
	case !reply.IsPong():
		return network.BadAnswer(reply.Status, server.URL+"/ping did not answer as Rancher does: "+reply.String())
	}
	return nil
}

func (l *look) rancher(context.Context) Check {
	if l.link == nil {
		return unknown("nothing on the host names its Rancher server")
	}
	const remedy = "See that Rancher is up. Pods keep running without it, but the node cannot be managed."
	switch err := l.ping(); {
	case rancher.UnknownCA(err) && fault.ReasonOf(err) != "certificate-placeholder":
		return failed(fault.ReasonOf(err), err.Error(), "Have the server send its full chain, and put its CA in Rancher's cacerts setting. "+
			"Then run nodegate join with the current command. A proxy's CA belongs in the system's CAs, since the agent does not read caFile.")
	case err != nil:
		return unanswered(fault.ReasonOf(err), err.Error(), cmp.Or(fault.RemedyOf(err), remedy))
	}
	return passed("%s answers", l.link.Trust().URL)
}

// newCA fails if the CA that the server offers now vouches for it. file holds the CA that the agent has.
func newCA(ctx context.Context, trust rancher.Trust, file, remedy string) Check {
	if present, vouches := trust.OwnCA(ctx); vouches {
		return failed(registration.AgentCAStale,
			"Rancher is not trusted by its agent, whose copy of the CA in "+file+" is not the present one ("+present+")", remedy)
	}
	return agrees
}

func (l *look) servers(ctx context.Context) Check {
	ports := l.setup.serverPorts(ctx)
	switch {
	case len(ports) == 0:
		return skipped("this node names no other server")
	case !l.Settings.Root.Live():
		return unknown(notLive)
	}
	down := node.UnreachablePorts(ctx, ports)
	if len(down) == 0 {
		return passed("the %d ports of the cluster's servers answer", len(ports))
	}
	// The server that a node first joined through may be gone for good. That does no harm while another one answers.
	if presence := l.ownNode().Presence; presence == node.Exists {
		return warned("server-port-blocked", down[0].String(), down[0].Remedy())
	}
	return unanswered("server-port-blocked", down[0].String(), down[0].Remedy())
}

// judgeProgram turns the status of a unit or container into a check. A known error gives its own reason.
func judgeProgram(s node.Program) Check {
	switch {
	case s.Well:
		return passed("%s", s)
	case s.State == "":
		return unknown(s.String())
	}
	return failedBy(s.Cause("program-down"))
}

// judgePrograms reports the first program that is not well, passing over those that only wait for another, or else all of them.
func judgePrograms(all []node.Program) Check {
	if i := slices.IndexFunc(all, func(s node.Program) bool { return !s.Well && !s.Waits() }); i >= 0 {
		return judgeProgram(all[i])
	}
	if i := slices.IndexFunc(all, func(s node.Program) bool { return !s.Well }); i >= 0 {
		return judgeProgram(all[i])
	}
	var states []string
	for _, s := range all {
		states = append(states, s.String())
	}
	return passed("%s", strings.Join(states, "; "))
}

func (l *look) kubelet(ctx context.Context) Check {
	// The kubelet is asked first, since hasKubelet may spend all of the look's time on a Rancher that hangs.
	k := l.setup.Kubelet(ctx)
	switch {
	case !l.setup.hasKubelet():
		return skipped("no kubelet is expected here")
	case k.Down == nil:
		return passed("the kubelet answers")
	}
	if last := l.setup.whyDown(ctx, k); last.LastError != "" {
		return judgeProgram(last)
	}
	return following(failed("kubelet-down", k.Down.Error(), "Restart the unit or the container that runs it. For why it stopped, see "+k.LogHint+"."))
}

// registrationRefused matches the API server's own refusal of a kubelet's Node.
var registrationRefused = regexp.MustCompile(`Unable to register node.*(forbidden|is invalid|denied|failed calling webhook)`)

func (l *look) node(ctx context.Context) Check {
	object := l.ownNode()
	reason, remedy := object.Advice()
	switch {
	case !l.setup.hasKubelet():
		return skipped("no Node is expected for this host")
	case object.CannotAsk():
		return unknown(object.Detail)
	case object.Presence == node.Exists && !object.Ready:
		seen := "the Node " + object.Name + " is not Ready: " + object.Detail
		if pod, crashed := node.CrashedPod(l.Settings.Root, node.NetworkPods, l.secrets); crashed {
			return failed(reason, pod.String()+"; so "+seen, pod.Remedy())
		}
		return following(failed(reason, seen, remedy))
	case object.Presence == node.NoAnswer:
		return following(unanswered(reason, object.Detail, remedy))
	case !object.Ready:
		if d, ok := l.setup.(*distribution); ok {
			if said := d.KubeletRepeats(ctx, registrationRefused); said != "" {
				return failed(reason, object.Detail+"; the kubelet keeps saying: "+said, "Mend the label, the name or the webhook that it names.")
			}
		}
		return following(failed(reason, object.Detail, remedy))
	case len(object.Troubles) > 0:
		return failed("node-under-pressure", "the Node "+object.Name+" has "+strings.Join(object.Troubles, "; "),
			"Free what the condition names. The kubelet evicts pods meanwhile.")
	case slices.Contains(object.Taints, "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"):
		return warned("node-uninitialized", "no cloud controller has set up the Node "+object.Name+", so it takes no pods",
			"If this lasts, install the cloud provider's controller or read its log, or take the provider out of the cluster's settings.")
	case object.Cordoned:
		return warned("node-cordoned", "the Node "+object.Name+" is Ready, and closed to new pods", "Uncordon it when its maintenance is over.")
	}
	return passed("the Node %s is Ready", object.Name)
}
