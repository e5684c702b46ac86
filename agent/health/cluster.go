package health

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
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
	// certificateFiles returns patterns for the node's own certificates.
	certificateFiles() []string
}

// agentsWay returns a link that trusts what Rancher's agent trusts. Health needs no join command, which may be long gone.
func (l *look) agentsWay(url, ca string, env map[string]string) *rancher.Link {
	strict := strings.Contains(l.Settings.Root.Text("/etc/systemd/system/"+inventory.AgentUnit), "CATTLE_AGENT_STRICT_VERIFY=true")
	return rancher.AgentLink(rancher.Trust{URL: url, CAFile: l.Settings.CAFile, Env: env}, ca, strict)
}

func (l *look) rancher(ctx context.Context) Check {
	if l.link == nil {
		return unknown("nothing on the host names its Rancher server")
	}
	const remedy = "See that Rancher is up. Pods keep running without it, but the node cannot be managed."
	var reply rancher.Reply
	server, err := l.link.Server(ctx)
	if err == nil {
		reply, err = server.Get(ctx, "/ping", nil)
	}
	switch reason := fault.ReasonOf(err); {
	case reason == "certificate-untrusted", reason == "certificate-chain-incomplete":
		return failed(reason, err.Error(), "If Rancher's CA has changed, run Rancher's own registration command on this host again, "+
			"which gives the agent the new one. Otherwise have the server send its full chain, or add a proxy's CA to the system's CAs.")
	case err != nil:
		return unanswered(reason, err.Error(), cmp.Or(fault.RemedyOf(err), remedy))
	case reply.Status >= http.StatusInternalServerError:
		return unanswered("server-unavailable", server.URL+" answers "+reply.String(), remedy)
	case !reply.IsPong():
		page := network.BadAnswer(reply.Status, server.URL+"/ping did not answer as Rancher does: "+reply.String())
		return unanswered(fault.ReasonOf(page), page.Error(), fault.RemedyOf(page))
	}
	return passed("%s answers", server.URL)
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
	if symptom, known := node.Recognize(s.LastError); known {
		return failed(symptom.Reason, symptom.Cause+": "+s.String(), symptom.Remedy)
	}
	return failed("program-down", s.String(), s.Remedy())
}

// judgePrograms reports the first program that is not well, or else all of them.
func judgePrograms(all []node.Program) Check {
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
	return failed("kubelet-down", k.Down.Error(), "See the checks above, and: nodegate doctor")
}

func (l *look) node(context.Context) Check {
	object := l.ownNode()
	reason, remedy := object.Advice()
	switch {
	case !l.setup.hasKubelet():
		return skipped("no Node is expected for this host")
	case object.CannotAsk():
		return unknown(object.Detail)
	case object.Presence == node.Exists && !object.Ready:
		return failed(reason, "the Node "+object.Name+" is not Ready: "+object.Detail, remedy)
	case object.Presence == node.NoAnswer:
		return unanswered(reason, object.Detail, remedy)
	case !object.Ready:
		return failed(reason, object.Detail, remedy)
	case len(object.Troubles) > 0:
		return failed("node-under-pressure", "the Node "+object.Name+" has "+strings.Join(object.Troubles, "; "),
			"Free what the condition names. The kubelet evicts pods meanwhile.")
	case object.Cordoned:
		return warned("node-cordoned", "the Node "+object.Name+" is Ready, and closed to new pods", "Uncordon it when its maintenance is over.")
	}
	return passed("the Node %s is Ready", object.Name)
}
