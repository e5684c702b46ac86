package agent

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// Repair applies the repair of that name, once confirm has seen the change and saved the object.
func Repair(ctx context.Context, o Options, name, node string, confirm func(*rancherapi.Repair) error) (*rancherapi.Repair, error) {
	if name != "snapshot-request" && (name != "ghost-node" || node == "") {
		return nil, fault.New(fault.Usage, "the repairs are \"ghost-node --node NAME\" and \"snapshot-request\"")
	}
	apply := !o.DryRun
	// It changes nothing on this host, which need not be a node.
	o.DryRun = true
	r, err := begin(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	if err := r.reachAPI(ctx); err != nil {
		return nil, err
	}
	var repair *rancherapi.Repair
	if name == "ghost-node" {
		repair, err = r.api().ReleaseNode(ctx, r.cluster, node)
	} else {
		repair, err = r.api().ClearSnapshotRequest(ctx, r.cluster)
	}
	if err != nil || !apply {
		return repair, err
	}
	if err := confirm(repair); err != nil {
		return nil, err
	}
	return repair, r.api().Apply(ctx, repair)
}
