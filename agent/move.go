//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
)

// Move is what MoveFromRKE1 did, or would do.
type Move struct {
	DryRun bool `json:"dryRun"`
	// Left is nil if the host had no live RKE1 cluster to leave, as when a move is resumed.
	Left *Departure `json:"left,omitempty"`
	// Docker says what to do with Docker, which the new cluster does not use.
	Docker string `json:"docker,omitempty"`
	// Joined is nil in a dry run.
	Joined *join.Result `json:"joined,omitempty"`
}

// Unmet returns an error unless the host is a node of the new cluster, or only the plan was asked for.
func (m *Move) Unmet() error {
	if m.Joined == nil {
		return fault.Unseen(m.DryRun, "the host has joined the new cluster")
	}
	return m.Joined.Unmet()
}

// MoveFromRKE1 takes this host out of its RKE1 cluster and joins it to the RKE2 or K3s cluster that the settings name.
// It leaves only once the new join's checks have passed, the new cluster has shown that it would take the host, and confirm,
// which may be nil, has returned no error.
// oldAPIToken is for the old cluster's server. If both clusters are on one server, the settings' API token is enough.
// After a crash it is simply called again.
func MoveFromRKE1(ctx context.Context, o Options, oldAPIToken secret.Value, confirm func(*Departure) error) (*Move, error) {
	if err := host.NeedRoot(o.Settings); err != nil {
		return nil, err
	}
	// --force is for the rules of leaving. It must never let the join clean a node that is still a member.
	o.Force, o.Settings = false, o.Settings.Clone()
	if o.Settings.Cleanup == config.CleanupForce {
		o.Settings.Cleanup = config.CleanupAuto
	}
	move := &Move{DryRun: o.DryRun}
	prove := func() (*config.Settings, error) {
		return onHost(ctx, o, host.Shared, func(ctx context.Context, h *host.Host, t *cluster.Target) (*config.Settings, error) {
			return prepareMove(ctx, h, t, oldAPIToken, move)
		})
	}
	old, err := prove()
	if err != nil {
		return nil, err
	}
	if old != nil {
		leaving := o
		leaving.Settings = old
		if move.Left, err = Leave(ctx, leaving, proveAgainAfter(confirm, prove)); err != nil {
			return nil, err
		}
	}
	if o.DryRun {
		return move, nil
	}
	if move.Joined, err = Join(ctx, o); err != nil {
		return nil, err
	}
	return move, nil
}

// proveAgainAfter returns a confirm that repeats the proof once it has been answered, since a person may take any time to answer.
func proveAgainAfter(confirm func(*Departure) error, prove func() (*config.Settings, error)) func(*Departure) error {
	if confirm == nil {
		return nil
	}
	return func(d *Departure) error {
		if err := confirm(d); err != nil {
			return err
		}
		_, err := prove()
		return err
	}
}

// prepareMove proves that the new join can work. It returns the settings with which to leave, or nil if the join needs no leave.
func prepareMove(ctx context.Context, h *host.Host, t *cluster.Target, oldAPIToken secret.Value, move *Move) (*config.Settings, error) {
	if err := t.AwaitToken(ctx); err != nil {
		return nil, err
	}
	if !t.Traits().UsesPlan {
		return nil, fault.Usage.New("move-needs-new-cluster", "move takes the command of an RKE2 or K3s cluster, and this one is for RKE1").
			Fix("Put the new cluster's command in the config. The old one is not needed.")
	}
	found, err := h.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	move.Docker = adviceOnDocker(found, h.Docker != nil)
	report, err := join.Rehearse(ctx, h, t, false)
	if err != nil {
		return nil, err
	}
	saved := h.Ledger.Join()
	isLeaving := saved != nil && saved.Method == registration.RKE1 && saved.Leaving && (!saved.Left || slotsOf(h, t).HoldsEtcd())
	if !isLeaving && (!report.RefusesHost() || len(found.Agents) == 0) {
		// There is no live RKE1 node. The join does the rest, or says why it cannot.
		return nil, dryRunError(h, report)
	}
	if err := report.InTheWay(h.Settings.Fixes); err != nil {
		return nil, fmt.Errorf("the new join would not work, so the host stays in its cluster: %w", err)
	}
	if t.Token != cluster.TokenGood {
		return nil, fault.Check.New("move-token-unproven", "the new server does not confirm the join command's token, so the host stays in its cluster").
			Fix("Copy the command from Rancher again.")
	}
	old, err := settingsToLeave(h, found, oldAPIToken)
	if err != nil || isLeaving && (saved.Deleted || saved.Left) {
		// Once the node has been deleted, there is no old cluster left to stay in.
		return old, err
	}
	return old, proveRoom(ctx, t, old)
}

// proveRoom refuses unless the new cluster shows that it would set this host up. A join token cannot show that.
func proveRoom(ctx context.Context, t *cluster.Target, old *config.Settings) error {
	access := t.Access()
	if access.Settings.APIToken == "" && network.SameServer(old.Server, t.Settings.Server) {
		access.Settings = t.Settings.Clone()
		access.Settings.APIToken = old.APIToken
	}
	if access.Settings.APIToken == "" {
		return fault.Usage.New("api-token-needed", "only an API token for %s can show that the new cluster would take this host", t.Settings.Server).
			Fix("Give it with --api-token-file.")
	}
	// The join goes where its token leads, whatever the settings call the cluster.
	next, err := cluster.Open(ctx, access, cluster.Ref{Named: cmp.Or(t.ClusterID, t.Settings.Cluster)})
	if err == nil {
		err = next.CanTake(ctx, t.Settings.Roles)
	}
	if err != nil {
		return fmt.Errorf("the host stays in its cluster: %w", err)
	}
	return nil
}

// dryRunError returns what the checks say of a join that a dry run will not try.
func dryRunError(h *host.Host, report *join.Report) error {
	if h.DryRun {
		return report.Unmet()
	}
	return nil
}

// settingsToLeave reads the old cluster's server and token from its agent, so that nobody has to find the old join command.
func settingsToLeave(h *host.Host, found *inventory.Host, oldAPIToken secret.Value) (*config.Settings, error) {
	settings := h.Settings
	var agent inventory.Agent
	if join := h.Ledger.Join(); join != nil {
		agent.Server = join.Server
	}
	for _, other := range found.Agents {
		if other.Token != "" && other.Created >= agent.Created {
			agent = other
		}
	}
	if network.SameServer(agent.Server, settings.Server) {
		oldAPIToken = cmp.Or(oldAPIToken, settings.APIToken)
	}
	if oldAPIToken == "" {
		return nil, fault.Usage.New("api-token-needed", "leaving the old cluster takes an API token for its server, %s", agent.Server).
			Fix("Give it with --from-api-token-file.")
	}
	return settings.ForEarlierCluster(agent.Server, agent.CAChecksum, agent.Token, oldAPIToken), nil
}

func adviceOnDocker(host *inventory.Host, installed bool) string {
	switch {
	case !installed || host.DockerOff:
		return ""
	case len(host.Bystanders) > 0:
		return fmt.Sprintf("The new cluster does not use Docker, but other containers do, such as %s. Docker can stay; "+
			"keep its networks out of the cluster's ranges.", host.Bystanders[0].Name)
	}
	return "Nothing uses Docker after the move. To free its memory and images, run \"docker system prune --all\", " +
		"and then \"systemctl disable --now docker.socket docker.service\"."
}
