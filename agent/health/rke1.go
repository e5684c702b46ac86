//go:build linux

package health

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// rke1Node is the setup of a node of RKE1, whose programs are Docker containers.
type rke1Node struct {
	*look
	node.Containers
	// credentials are those of the newest agent that has the cluster's system token, which outlives the join command's.
	// Without such an agent they are the newest agent's.
	credentials inventory.Agent
}

func newRKE1(l *look) *rke1Node {
	r := &rke1Node{look: l, Containers: node.Containers{Subject: l.subject(), Docker: l.Docker}}
	for _, agent := range l.host.Agents {
		isBetter := agent.System
		if agent.System == r.credentials.System {
			isBetter = agent.Created >= r.credentials.Created
		}
		if agent.Token != "" && isBetter {
			r.credentials = agent
		}
	}
	if server := r.credentials.Server; server != "" {
		trust := rancher.Trust{URL: server, CAFile: l.Settings.CAFile, Env: l.Settings.AgentEnv()}
		r.link = rancher.AgentLink(trust, l.Settings.Root.Text(inventory.ServerCAFile), false)
		if !l.Settings.Root.Exists(inventory.ServerCAFile) && r.credentials.CAChecksum != "" {
			r.link = r.pinnedWay()
		}
	}
	return r
}

// pinnedWay returns a link that fetches the server's CA by the agent's checksum.
func (r *rke1Node) pinnedWay() *rancher.Link {
	s := r.Settings.Clone()
	if !network.SameServer(s.Server, r.credentials.Server) {
		s.CAFile = ""
	}
	s.Method, s.Server, s.CAChecksum = cluster.RKE1.Traits().Name, r.credentials.Server, r.credentials.CAChecksum
	return cluster.LinkFor(s)
}

func (r *rke1Node) hasKubelet() bool { return true }
func (r *rke1Node) plan(context.Context) Check {
	return skipped("an RKE1 node keeps no plan that can be judged")
}

// certificateFiles looks below the prefix path of a host that has one, as on Flatcar.
func (r *rke1Node) certificateFiles() []string {
	return r.Root.Match(cmp.Or(r.host.Prefixes...) + "/etc/kubernetes/ssl/kube-*.pem")
}

func (r *rke1Node) staleCA(ctx context.Context) Check {
	return newCA(ctx, rancher.Trust{URL: r.credentials.Server, Env: r.Settings.AgentEnv()}, inventory.ServerCAFile, registration.NewCAOnRKE1)
}

func (r *rke1Node) record(ctx context.Context) Check {
	name := r.registeredName()
	if r.link == nil || name == "" {
		return unknown("no agent on the host shows a token and a node name")
	}
	answer, err := cluster.RecordLookup(r.link)(ctx, r.credentials.Token, name)
	switch {
	case err != nil:
		return unknown(err.Error())
	case answer.Exists:
		return passed("Rancher has the node %s", name)
	case answer.Refused && !r.credentials.System:
		return unknown("Rancher no longer accepts the join command's token, which may only have been replaced")
	}
	return failed(nodeDeleted, "Rancher denies the node "+name+", as it does once the node or its cluster has been deleted",
		"If Rancher is being restored, wait. Otherwise clean this host, or join it again with: nodegate join --rejoin")
}

// agent passes if any agent runs. Each hands over to the next, so a well node has several that have exited.
func (r *rke1Node) agent(ctx context.Context) Check {
	agents := slices.DeleteFunc(slices.Clone(r.host.Containers), func(c inventory.Container) bool { return c.Kind != inventory.AgentContainer })
	if len(agents) == 0 {
		return failed("program-down", "no container of Rancher's agent is here", "See the DaemonSet cattle-node-agent in the cluster.")
	}
	slices.SortFunc(agents, func(a, b inventory.Container) int { return cmp.Compare(b.Created, a.Created) })
	i := slices.IndexFunc(agents, func(c inventory.Container) bool { return c.Running })
	return judgeProgram(r.Program(ctx, agents[max(i, 0)].Name))
}

func (r *rke1Node) services(ctx context.Context) Check {
	var all []node.Program
	for _, c := range r.host.Containers {
		// The sidekick only lends its files to the others, and never runs.
		if slices.Contains(inventory.ServiceNames, c.Name) && !strings.HasSuffix(c.Name, "sidekick") {
			all = append(all, r.Program(ctx, c.Name))
		}
	}
	if len(all) == 0 {
		return failed("provisioning-awaited", "Rancher has not provisioned this host", "Read the cluster's provisioning log in Rancher.")
	}
	return judgePrograms(all)
}

func (r *rke1Node) whyDown(ctx context.Context, _ node.Kubelet) node.Program {
	return r.Program(ctx, "kubelet")
}

func (r *rke1Node) serverPorts(ctx context.Context) (ports []node.Port) {
	for _, address := range r.Upstreams(ctx) {
		ports = append(ports, node.Port{Address: address, Purpose: "an API server of the cluster"})
	}
	return ports
}
