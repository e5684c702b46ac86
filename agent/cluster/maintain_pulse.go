package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/rancher"
)

// pulseLasts is how long a new heartbeat shows that a host lives. A kubelet sends one every 10 s.
const pulseLasts = 25 * time.Second

// pulse is the latest heartbeat of a Node, and when this run first saw it in place of another.
type pulse struct {
	beat    string
	changed time.Time
}

// awaitPulses returns nil once the etcd nodes that this run has heard from are enough to spare the node. A host that has died
// reads as Ready for up to a minute, and taking a second member down in that minute would cost etcd its quorum.
func (g *clusterGate) awaitPulses(ctx context.Context, f Facts, downtime bool) error {
	kube, err := g.kube(ctx)
	if err != nil {
		return err
	}
	unheard := rancher.Nodes{}
	for _, n := range g.seen.Nodes.Where(func(n rancher.Node) bool { return n.Etcd && reports(n) && n.Name() != g.node.Name() }) {
		beat, err := kube.Heartbeat(ctx, n.Kube)
		if err != nil {
			return err
		}
		p, known := g.pulses[n.Kube.Metadata.UID]
		if known && p.beat != beat {
			p.changed = time.Now()
		}
		p.beat = beat
		if g.pulses[n.Kube.Metadata.UID] = p; time.Since(p.changed) > pulseLasts {
			unheard = append(unheard, n)
		}
	}
	f.Others = slices.Clone(f.Others)
	for i, m := range f.Others {
		if slices.ContainsFunc(unheard, func(n rancher.Node) bool { return n.Name() == m.Name }) {
			f.Others[i].EtcdWell = Unknown
		}
	}
	if SpareForNow(f, downtime) == nil {
		return nil
	}
	return retry.Wait{
		Reason: reasonCannotSpare, What: "a new heartbeat from " + unheard.Names(),
		Remedy: "Check that those hosts are up, then run the command again.",
	}
}
