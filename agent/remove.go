package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/internal/removal"
	"github.com/nodegate/nodegate/agent/internal/target"
)

// Removal is what Remove did, or would do.
type Removal struct {
	Cluster string `json:"cluster"`
	DryRun  bool   `json:"dryRun"`
	// Nodes are in the order of their removal.
	Nodes []removal.Step `json:"nodes"`
}

// Remove takes nodes out of their cluster in a safe order, from any machine. It first shows confirm its plan, and stops if
// that returns an error. After a crash it is simply called again, so a node that Rancher does not list is no error.
func Remove(ctx context.Context, o Options, names []string, confirm func(*Removal) error) (*Removal, error) {
	if err := target.NeedAPIToken(o.Settings); err != nil {
		return nil, err
	}
	// Nothing on this machine changes, and it need not be a node, so no lock is taken.
	return withSession(ctx, o, shared, func(ctx context.Context, s *session) (*Removal, error) {
		t, err := s.target.ResolveNamedCluster(ctx, s.ledger.Join())
		if err != nil {
			return nil, err
		}
		outside := &removal.Outside{Target: t, Log: s.log, Force: o.ForceLeave}
		result := &Removal{Cluster: t.Cluster.Name, DryRun: o.DryRun}
		if result.Nodes, err = outside.Plan(ctx, names); err != nil {
			return nil, err
		}
		if o.DryRun {
			return result, nil
		}
		if err := confirm(result); err != nil {
			return nil, err
		}
		for _, step := range result.Nodes {
			s.status.Identify(step.NodeName, t.ClusterLabel())
			if err := outside.Carry(ctx, step); err != nil {
				return nil, err
			}
		}
		return result, nil
	})
}
