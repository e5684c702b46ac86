package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/role"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// This file holds the phases that pace the server: jitter and lease. Registration is free of conflicts without either.

func (f *joinFlow) isEtcd() bool { return slices.Contains(f.node.Roles, role.Etcd) }

// jitter takes the run's random pause, unless an earlier phase has. etcd hosts skip it, because if they were spread out,
// Rancher would start with one and add the rest together.
func (f *joinFlow) jitter(ctx context.Context) error {
	if f.isEtcd() || f.resumed {
		return nil
	}
	return f.pacer.Pause(ctx)
}

// queue waits for this host's turn. The etcd turn comes before the registration slot, so that etcd hosts which wait for
// each other hold no slot that other hosts need.
func (f *joinFlow) queue(ctx context.Context) error {
	if err := f.ledger.AdoptIdentity(); err != nil {
		return err
	}
	if err := f.joiner.Queue(ctx); err != nil {
		return err
	}
	f.gate = f.slots(f.target).Gate(f.node)
	return f.gate.Admit(ctx)
}

// etcdReady holds a new etcd member back while an existing one is down, since etcd would refuse it.
// Without an API token it cannot know, and lets the member through.
func (f *joinFlow) etcdReady(ctx context.Context) error {
	if f.target.Cluster == nil {
		return nil
	}
	_, others, err := f.target.Nodes(ctx, f.isSelf(f.target, f.host, f.node))
	// While no control plane is up, no node can be healthy, so none counts.
	if err != nil || len(others.With(role.ControlPlane).Where(rancherapi.Node.Healthy)) == 0 {
		return err
	}
	if sick := others.InTheWay(); len(sick) > 0 {
		return retry.Wait{Reason: "etcd-not-ready", What: fmt.Sprintf("the etcd node %s, which is %s, to be healthy or be removed", sick[0].Name(), sick[0].State)}
	}
	return nil
}
