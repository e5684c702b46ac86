package agent

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Repair applies the repair of that name, once confirm has seen the change and saved the object.
func Repair(ctx context.Context, o Options, name, node string, confirm func(*rancherapi.Repair) error) (*rancherapi.Repair, error) {
	if name != "snapshot-request" && (name != "ghost-node" || node == "") {
		return nil, fault.Usage.New("bad-usage", "the repairs are \"ghost-node --node NAME\" and \"snapshot-request\"")
	}
	// A repair changes nothing on this host, which need not be a node, so it takes no lock.
	return withSession(ctx, o, shared, func(ctx context.Context, s *session) (repair *rancherapi.Repair, err error) {
		t, err := s.target.ResolveNamedCluster(ctx, s.ledger.Join())
		if err != nil {
			return nil, err
		}
		api, err := t.API(ctx)
		if err != nil {
			return nil, err
		}
		if name == "ghost-node" {
			repair, err = api.ReleaseNode(ctx, t.Cluster, node)
		} else {
			repair, err = api.ClearSnapshotRequest(ctx, t.Cluster)
		}
		if err != nil || o.DryRun {
			return repair, err
		}
		if err := confirm(repair); err != nil {
			return nil, err
		}
		return repair, api.Apply(ctx, repair)
	})
}
