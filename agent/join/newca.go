package join

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke2"
)

// This file lets a member follow a new CA of its Rancher server. That is the only change that a join makes to a member.

// followCA gives Rancher's agent the server's present CA if it needs that. It returns what it did or would do, or "".
func followCA(ctx context.Context, f *flow) (change string, err error) {
	if !f.target.Traits().UsesPlan {
		warnOfOldRKE1CA(f)
		return "", nil
	}
	if f.found.Connection == nil || f.result.inOutage || f.host.Ledger.Cloned() || f.asksForAnotherNode(ctx) {
		return "", nil
	}
	agent := rke2.AgentOn(f.host.Settings.Root, f.found.Connection, f.target.Settings.AgentEnv())
	// Under a unit, only a pin that someone has put in the settings counts, and not one that was looked up in Rancher.
	given := rancher.Trust{CAChecksum: f.host.Settings.CAChecksum}
	if f.AtBoot && !agent.Unfinished() && (given.CAChecksum == "" || given.Pins(agent.Connection.CA)) {
		return "", nil
	}
	ca, needed, err := neededCA(ctx, f, agent)
	if err != nil && f.AtBoot {
		// A member's unit does not fail for its agent's sake.
		f.host.Run.WarnOnce(fault.ReasonOf(err), err.Error())
		return "", nil
	}
	if err != nil || !needed {
		return "", err
	}
	change = "the CA of " + agent.Connection.Server + " that Rancher's agent has saved"
	return change, f.host.Change(func() error { return agent.Trust(ctx, ca) })
}

// neededCA returns the CA that the agent should have, and whether it has to be given it. The CA comes only over the
// target's link, which the command's pin or the host's trust has verified. It counts only once a server that it vouches
// for has shown the agent's own plan.
func neededCA(ctx context.Context, f *flow, agent rke2.Agent) (ca string, needed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, max(f.target.Timing().SideQuestion, registration.AskTimeout))
	defer cancel()
	saved, trust := agent.Connection.CA, f.target.Link.Trust()
	server := f.target.Link.Verified()
	if server == nil && trust.CAChecksum != "" && saved != "" && !trust.Pins(saved) {
		// The classifier gives the server only a glance, which is too little for a new pin to be passed over.
		if server, err = f.target.Link.Server(ctx); err != nil {
			f.host.Run.WarnOnce(registration.AgentCAStale, "the command pins another CA than Rancher's agent has, which is kept: "+err.Error())
		}
	}
	if server == nil || trust.Pins(saved) {
		return saved, agent.Unfinished(), nil
	}
	_, asAgent := agent.ReadPlan(ctx, saved)
	lockedOut := rancher.UnknownCA(asAgent)
	// An agent that still gets through needs the CA too if a newly pinned one has more certificates, as before a rotation.
	if !lockedOut && (trust.CAChecksum == "" || saved == "") {
		return saved, agent.Unfinished(), nil
	}
	if ca, err = server.CA(ctx); err == nil && !agent.Holds(ca) {
		if _, err = agent.ReadPlan(ctx, ca); err == nil {
			return ca, true, nil
		}
	}
	switch {
	case !lockedOut:
		return saved, agent.Unfinished(), nil
	case err == nil || rancher.UnknownCA(err):
		return "", false, fault.Check.New(registration.AgentCAStale, "Rancher's agent does not trust its server, and Rancher offers no CA that would help: %w", asAgent).
			Fix("Put the CA of the server's certificate in Rancher's cacerts setting, and run join with the new command.")
	}
	return "", false, fault.Timeout.New(registration.AgentCAStale, "the agent's old CA is kept, because the server has not shown this host's plan: %w", err).
		Fix("See that Rancher is up and still has this node, and run join again.")
}

// asksForAnotherNode reports whether the join will be refused for its name, roles or address, and so must change nothing.
func (f *flow) asksForAnotherNode(ctx context.Context) bool {
	asked, err := f.request(ctx)
	differences, _ := asked.Against(f.node, registration.Sight{})
	return err == nil && len(differences) > 0
}

// warnOfOldRKE1CA only warns, because RKE1's agents get their checksum from the cluster, which would undo a change on the host.
func warnOfOldRKE1CA(f *flow) {
	saved, trust := f.host.Settings.Root.Text(inventory.ServerCAFile), f.target.Link.Trust()
	if saved != "" && trust.CAChecksum != "" && !trust.Pins(saved) && f.target.Link.Verified() != nil {
		f.host.Run.WarnOnce(registration.AgentCAStale, "Rancher's agent has saved another CA than the command pins. "+registration.NewCAOnRKE1)
	}
}
