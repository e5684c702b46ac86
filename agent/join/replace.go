package join

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
)

// This file lets a re-imaged host take the name of its dead node. The classify phase plans that, so that a refusal leaves the
// host untouched. The removal waits for the lease phase, so that a host which fails a check or a pull deletes nothing.

// replacementFor returns the way to replace a node's namesakes. It returns nil unless the settings ask for that,
// and an API token has found the cluster.
func replacementFor(t *cluster.Target, successor node.Spec) *cluster.Replacement {
	if !t.Settings.Replace || t.Cluster == nil {
		return nil
	}
	return &cluster.Replacement{Cluster: &cluster.Cluster{Access: t.Access(), Info: t.Cluster}, Successor: successor}
}

// claimName refuses a name that another node has, unless that node may be replaced.
func (f *flow) claimName(ctx context.Context) error {
	if f.replacement = replacementFor(f.target, f.node); f.replacement == nil {
		return f.checkNameFree(ctx)
	}
	f.replacement.AbandonVolumes, f.replacement.DryRun = f.AbandonNamesakeVolumes, f.host.DryRun
	taken := false
	err := f.target.Link.Retry(ctx, func() error {
		_, err := f.target.NameFree(ctx, f.node.Name, f.target.Timing().Absence)
		_, isLeaving := errors.AsType[retry.Wait](err)
		if taken = isLeaving || errors.Is(err, registration.ErrNameTaken); taken {
			return nil
		}
		return err
	})
	if err != nil || !taken && !f.replacement.Unfinished(ctx) {
		return err
	}
	if f.decision.Action == hoststate.Resume && !f.host.DryRun {
		// An earlier run was cut off after starting the agent, through which Rancher would take this host for the old one.
		if err := f.withdraw(ctx); err != nil {
			return err
		}
	}
	if f.result.Replaces, err = planReplacement(ctx, f.target, *f.replacement); err == nil && len(f.result.Replaces) == 0 {
		return f.checkNameFree(ctx)
	}
	return err
}

// planReplacement plans the removal of the namesakes. The join token must be shown to work, and to be for the very cluster
// that they are in. Otherwise a node could be deleted for a host that then cannot join, or joins elsewhere.
func planReplacement(ctx context.Context, t *cluster.Target, r cluster.Replacement) ([]cluster.Step, error) {
	if t.Token != cluster.TokenGood || t.ClusterID != r.Cluster.Info.ID {
		return nil, fault.Check.New("replace-token-unproven", "the server does not confirm that the join token is for the cluster %s, so no node is replaced",
			r.Cluster.Info.Name).Fix("Copy the join command from Rancher again. Or give only the server, the cluster and the API token, which look it up.")
	}
	return r.Plan(ctx)
}

// rehearseName is Target.NameFree for a check. A name also passes if a join would replace the node that has it.
func rehearseName(ctx context.Context, t *cluster.Target, n node.Spec) (known bool, observed string, err error) {
	known, err = t.NameFree(ctx, n.Name, 0)
	r := replacementFor(t, n)
	if r == nil || !errors.Is(err, registration.ErrNameTaken) {
		return known, "the cluster has no node named " + n.Name, err
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout+t.Timing().NoticeSilence+t.Timing().Absence)
	defer cancel()
	r.DryRun = true
	_, err = planReplacement(ctx, t, *r)
	return true, "the node named " + n.Name + " is down, and a join would replace it", err
}

// replaceNamesakes carries the plan out. A namesake that has turned up since is not in it, and stops the registration.
func (f *flow) replaceNamesakes(ctx context.Context) error {
	for _, step := range f.result.Replaces {
		if err := f.replacement.Remove(ctx, step); err != nil {
			return err
		}
		f.host.Log.Infof("the earlier node named %s is out of the cluster", step.NodeName)
		fleet.Hosts{Cluster: f.replacement.Cluster}.MarkLeft(ctx, step.Node())
	}
	return nil
}
