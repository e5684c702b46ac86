package agent

import (
	"context"
	"slices"

	"github.com/nodegate/nodegate/preflight/role"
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
