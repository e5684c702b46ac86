package join

import (
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
)

// Unmet returns nil if the host was seen to be the node that was asked for, with a kubelet that has stayed up and a Node.
// A difference is a refusal. Anything else that is missing is an error that is worth waiting out.
func (r *Result) Unmet() error {
	if r.DryRun && r.Changed {
		return nil
	}
	differences, unshown := r.asked.Against(r.registered, r.seen)
	switch {
	case len(differences) > 0:
		return refuseDifferences(differences, `To keep the node, ask for what it has. To change it, run "nodegate leave", and then "nodegate join --rejoin".`)
	case r.inOutage:
		return nil
	case r.seen.Lacks != nil:
		return r.seen.Lacks
	case len(unshown) > 0:
		return retry.Wait{
			Reason: "member-unseen", What: "Rancher or the Node to show the node's " + strings.Join(unshown, " and "),
			Remedy: "See that Rancher is up, or leave that setting out.",
		}
	}
	return fault.Unseen(r.Outcome != nil, "the host is a node")
}

// refuseDifferences refuses settings that differ from the node in what Rancher reads only once, when a host registers.
func refuseDifferences(differences []string, remedy string) error {
	return fault.Refused.New("member-differs", "Rancher cannot change a node that has registered, and %s", strings.Join(differences, "; ")).Fix(remedy)
}

// confirm ends every join, of a new node and of a member alike. It looks at the node until that is all that was asked for.
func (f *flow) confirm(ctx context.Context, registered registration.Answer) error {
	if f.host.DryRun {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.target.Timing().SideQuestion)
		defer cancel()
	}
	r := &f.result
	r.registered = f.node
	wait := retry.Wait{Reason: "member-unseen", What: "the node to show that it is as asked", Remedy: "Find the cause with: nodegate doctor"}
	err := f.target.Timing().Polling().Until(ctx, wait, func() (err error) {
		if r.asked, err = f.request(ctx); err != nil {
			// An interface or a cloud's metadata may still be coming up.
			return fault.Passing(err)
		}
		r.seen = f.joiner.Observe(ctx, f.target.Settings.Wait == config.WaitReady)
		r.Outcome = f.redacted(r.seen.Outcome, registered)
		f.hasJoined = f.hasJoined || r.Outcome.NodeExists.Holds()
		return r.Unmet()
	})
	if err != nil {
		return err
	}
	f.host.Run.Succeed(r.Outcome)
	return nil
}

// request returns what the settings ask the node to be. It asks DNS or the cloud only for a value that needs them.
func (f *flow) request(ctx context.Context) (host.Request, error) {
	s := f.target.Settings
	if f.result.Changed && !f.resumed {
		// This run has resolved the settings already, to register with them.
		return host.Asked(s, config.Node{Name: f.node.Name, Address: f.node.Address, InternalAddress: f.node.InternalAddress}), nil
	}
	if f.AtBoot && !f.result.Changed {
		// A new lease or a card that is gone changes what unchanged settings give, and must not fail a member's unit.
		return host.SpeltOut(s), nil
	}
	now, err := s.LocalNode(f.host.Ledger.RandomName())
	if err == nil && !s.Resolved(now) {
		now, err = s.Node(ctx, f.host.Ledger.RandomName())
	}
	return host.Asked(s, now), err
}

func (f *flow) redacted(o registration.Outcome, registered registration.Answer) *registration.Outcome {
	o.Registered = registered
	for _, answer := range []*registration.Answer{&o.Registered, &o.AgentRunning, &o.KubeletHealthy, &o.NodeExists, &o.NodeReady} {
		answer.Detail = f.host.Run.Redact(answer.Detail)
	}
	return &o
}
