package agent

import (
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// quickInventory bounds a look at the host that the run can do without, such as one while Docker may be starting.
const quickInventory = 2 * time.Second

// validate verifies the server and the token. It skips that if the host shows by itself that it has joined with this
// command, because a member must boot with the server down or the token deleted.
func (f *joinFlow) validate(ctx context.Context) (err error) {
	var host *inventory.Host
	recognizes := func(t cluster.Target) bool { return f.caseFor(hoststate.Join, t, host).Inquiry().Recognizes() }
	isMember := false
	// The host is looked at again before each try at the server, because Docker may be starting too.
	f.target, err = f.target.AwaitTokenUnless(ctx, func(t cluster.Target) bool {
		isMember = recognizes(t)
		if !isMember {
			host, _ = f.survey.Try(ctx, quickInventory)
			isMember = recognizes(t) || f.mayBeHandJoined(t, host)
		}
		return isMember
	})
	switch {
	case err != nil, !isMember && f.options.DryRun:
		return err
	case !isMember:
		return f.survey.AwaitPackages(ctx)
	}
	if f.target, err = f.tryLookUpCommand(ctx); err != nil {
		return err
	}
	// The command that was looked up may be for a new cluster of the old one's name, in which case it is verified after all.
	f.target, err = f.target.AwaitTokenUnless(ctx, recognizes)
	return err
}

// mayBeHandJoined reports whether a person joined the host to an RKE2 or K3s cluster on the target's server, while the
// settings give only a cluster's name. The classifier cannot tell that before the command has been looked up.
func (f *joinFlow) mayBeHandJoined(t cluster.Target, host *inventory.Host) bool {
	return !t.HasCommand() && f.ledger.Join() == nil && f.caseFor(hoststate.Join, t, host).PlanIsOnServer() && host.Distribution() != ""
}

// tryLookUpCommand gives a member that is configured by cluster name one short try at fetching the join command.
// If that fails, the target gets the method that the host joined with.
func (f *joinFlow) tryLookUpCommand(ctx context.Context) (cluster.Target, error) {
	if f.target.HasCommand() {
		return f.target, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.Glance)
	defer cancel()
	t, err := f.target.LookUpCommand(ctx)
	if err == nil && t.HasCommand() {
		return t, nil
	}
	f.log.Warnf("the join command could not be looked up: %v", err)
	joinedWith := cluster.SystemAgent
	if join := f.ledger.Join(); join != nil {
		if joinedWith, err = cluster.MethodByName(join.Method); err != nil {
			return t, err
		}
	}
	return f.target.Assuming(joinedWith), nil
}
