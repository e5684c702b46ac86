package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Replacement takes out the dead nodes that have a joining host's name.
//
// Only the cluster's word shows whether a namesake lives. Its address is never tried or compared, since the joining host
// may well be the one that answers there.
type Replacement struct {
	// Cluster is the host's own.
	Cluster *Cluster
	// Successor is what the host will register as.
	Successor node.Spec
	// AbandonVolumes and DryRun are as in Terms.
	AbandonVolumes, DryRun bool
}

// Unfinished reports whether a namesake is on its way out, or the run that deleted one still has a lock. It asks once, and says
// false if it cannot tell. A name that is free must not hold a join up, and other runs can take over a lock whose node is gone.
func (r Replacement) Unfinished(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, r.Cluster.Timing().SideQuestion)
	defer cancel()
	defer retry.Say(ctx, "", "")
	s, err := r.Cluster.Look(ctx)
	if err != nil || s.blank(false) {
		return false
	}
	departures, err := r.departures(ctx, s)
	return err == nil && slices.ContainsFunc(departures, func(d Departure) bool { return d.Gone || d.Node.Removing() })
}

// Plan returns a step for each namesake, and refuses unless all of them are down and may go. It changes no node, and
// leaves it to Remove to wait until they have been down for long enough.
func (r Replacement) Plan(ctx context.Context) ([]Step, error) {
	s, err := r.awaitSilence(ctx)
	if err != nil {
		return nil, err
	}
	departures, err := r.departures(ctx, s)
	if err != nil {
		return nil, err
	}
	steps, err := r.Cluster.Plan(ctx, s, departures, Terms{
		Waivers: Waivers{Volumes: r.AbandonVolumes}, DryRun: r.DryRun, OnlyIfDown: true, GoneFor: r.Cluster.Settings.ReplaceDelay(),
		workerFollows: r.Successor.Has(role.Worker),
	})
	for _, step := range steps {
		if down, delay := s.downFor(step.Node()), r.Cluster.Settings.ReplaceDelay(); err == nil && step.State != Absent && !step.Node().Removing() {
			r.Cluster.Log.Infof("%s has been down for %s, and may be replaced after %s", describe(step.Node()), spell(down), spell(delay))
		}
	}
	return steps, r.explain(err)
}

// Remove carries one step out, and returns once the node, its Machine and its etcd member are gone.
func (r Replacement) Remove(ctx context.Context, step Step) error {
	return r.explain(r.Cluster.Remove(ctx, step))
}

func (r Replacement) namesakes(s Snapshot) rancher.Nodes {
	return s.Nodes.Where(func(n rancher.Node) bool { return strings.EqualFold(n.Name(), r.Successor.Name) && !n.Pooled() })
}

// departures lists the namesakes, and those that are gone and whose removal has left a lock pinned.
func (r Replacement) departures(ctx context.Context, s Snapshot) (departures []Departure, err error) {
	run := newRunID()
	for _, n := range r.namesakes(s) {
		departures = append(departures, Departure{Node: n, Host: run, Verb: lease.Remove})
	}
	claims, err := r.Cluster.pinnedClaims(ctx, s, r.Successor.Has(role.Etcd) || r.Successor.Has(role.ControlPlane))
	for _, claim := range claims {
		h := claim.Holder
		// One removal pins up to two Leases.
		isKnown := slices.ContainsFunc(departures, func(d Departure) bool { return d.Node.Machine == h.Machine })
		if removes(h) && h.Machine != "" && !isKnown && strings.EqualFold(h.Node, r.Successor.Name) && (claimant{seen: &s}).subject(h) == nil {
			gone := rancher.Node{NodeName: h.Node, Machine: h.Machine}
			departures = append(departures, Departure{Node: gone, Gone: true, HoldsSlot: true, Host: run, Verb: lease.Remove})
		}
	}
	return departures, err
}

// awaitSilence returns a snapshot in which no namesake's kubelet reports. A VM can be made anew before its cluster has missed
// the old one, so a Node that still reads as up is refused only once it has been heard from again, or has stayed so.
func (r Replacement) awaitSilence(ctx context.Context) (s Snapshot, err error) {
	c, stayed, beats := r.Cluster, retry.Patience{Limit: r.Cluster.Timing().NoticeSilence}, map[string]string{}
	wait := retry.Wait{Reason: reasonConfirmingDown, What: "the cluster to show whether the earlier " + r.Successor.Name + " is alive"}
	err = c.poll(ctx, wait, func() (err error) {
		if s, err = c.settled(ctx, false, func(Snapshot) string { return "" }); err != nil {
			return err
		}
		staying := r.namesakes(s).Where(func(n rancher.Node) bool { return s.stageOf(n) != Leaving })
		for _, n := range staying {
			if err := r.mayTakeOver(n); err != nil {
				return err
			}
		}
		i := slices.IndexFunc(staying, reports)
		if i < 0 {
			return nil
		}
		api, err := c.API(ctx)
		if err != nil {
			return err
		}
		kube := staying[i].Kube
		beat, err := api.Kube(c.Info).Heartbeat(ctx, kube)
		if err != nil {
			return err
		}
		if last, seen := beats[kube.Metadata.UID]; seen && last != beat || stayed.Lasted() {
			return r.alive()
		}
		beats[kube.Metadata.UID] = beat
		return wait
	})
	return s, err
}

// mayTakeOver refuses a namesake that no wait would show to be this host's predecessor.
func (r Replacement) mayTakeOver(n rancher.Node) error {
	const reason fault.Reason = "namesake-not-replaceable"
	remedy := "Choose another name with --node-name. If that node is meant to go, first run: nodegate remove " + n.Key()
	switch {
	case n.Pending():
		return fault.Refused.New(reason, "%s is still joining, so nothing shows whether its host is dead", describe(n)).Fix(remedy)
	case n.Etcd && !r.Successor.Has(role.Etcd), n.ControlPlane && !r.Successor.Has(role.ControlPlane):
		return fault.Refused.New(reason, "%s has the roles %s, and this host would have only %s",
			describe(n), strings.Join(n.Roles(), ", "), strings.Join(r.Successor.Roles, ", ")).Fix(remedy)
	}
	return nil
}

func (r Replacement) alive() error {
	return fault.Refused.New("namesake-alive", "cannot join as %s: the node of that name is alive, so it is not replaced", r.Successor.Name).
		Fix("If this host is a clone, choose another name with --node-name. Otherwise shut the other host down, and run this again.")
}

// explain words the refusal of a namesake that has come back for a join, which has no --only-if-down.
func (r Replacement) explain(err error) error {
	if fault.ReasonOf(err) == reasonNotDown {
		return r.alive()
	}
	return err
}
