//go:build linux

package main

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent"
)

func leaveVerb(v *verb) {
	v.Use, v.Short = "leave", "Drain this node, delete it in Rancher, and clean the host"
	v.Example = "  nodegate leave --api-token-file api.token"
	v.takes(slices.Concat(clusterFlags, nodeFlags), timeoutFlag)
	v.takesRemovalFlags("say whether the node may leave, and change nothing")
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Departure, error) {
		return agent.Leave(ctx, o, v.departurePrompt())
	}, (*table).departure)
}

// departurePrompt returns the question that leave and move ask, or nil with --yes.
func (v *verb) departurePrompt() func(*agent.Departure) error {
	if v.yes {
		return nil
	}
	return func(d *agent.Departure) error {
		return v.confirm(func(t *table) {
			t.losses("", d.Losses)
			t.row("This drains " + d.NodeName + ", deletes it from the cluster " + d.Cluster + ", and then cleans this host:")
			t.steps(d.Cleanup)
		})
	}
}

func (t *table) departure(d *agent.Departure) {
	if d.DryRun {
		t.evidence(d.Evidence)
		t.losses("", d.Losses)
		t.row("The cluster " + d.Cluster + " can spare " + d.NodeName + ". Leaving would drain it, delete it, and then:")
		t.steps(d.Cleanup)
		return
	}
	t.row(d.NodeName + " has left the cluster " + d.Cluster + ".")
	t.losses("", d.Losses)
	t.field("Quarantine", d.Quarantine)
}
