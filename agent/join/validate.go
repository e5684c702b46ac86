package join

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
func validate(ctx context.Context, f *flow) (err error) {
	var found *inventory.Host
	recognizes := func() bool { return f.host.Inquiry(hoststate.Join, found, f.target).Recognizes() }
	isMember := false
	// The host is looked at again before each try at the server, because Docker may be starting too.
	err = f.target.AwaitTokenUnless(ctx, func() bool {
		isMember = recognizes()
		if !isMember {
			found, _ = f.host.Try(ctx, quickInventory)
			isMember = recognizes() || mayBeHandJoined(f, found)
		}
		if saved := f.host.Ledger.Join(); !isMember && saved != nil && saved.Joined && !saved.Left && !f.host.Ledger.Cloned() {
			// Only the server can say whether a new token is for this member's cluster.
			return saved.IsOn(f.target.Settings.Server) && f.bootsInOutage(ctx)
		}
		return isMember
	})
	switch {
	case f.result.inOutage:
		return nil
	case err != nil, !isMember && f.host.DryRun:
		return err
	case !isMember:
		changed, err := f.host.AwaitPackages(ctx)
		// A host with no trace of a cluster needs no second inventory now. Nothing of it is cleaned, and it gets one before it registers.
		if !changed && found != nil && found.Untouched() {
			f.found = found
		}
		return err
	}
	if err = tryLookUpCommand(ctx, f); err != nil {
		return err
	}
	// The command that was looked up may be for a new cluster of the old one's name, in which case it is verified after all.
	return f.target.AwaitTokenUnless(ctx, recognizes)
}

// mayBeHandJoined reports whether a person joined the host to an RKE2 or K3s cluster on the target's server, while the
// settings give only a cluster's name. The classifier cannot tell that before the command has been looked up.
func mayBeHandJoined(f *flow, found *inventory.Host) bool {
	return !f.target.HasCommand() && f.host.Ledger.Join() == nil && found != nil && found.Distribution() != "" &&
		cluster.PlanIsOn(f.target.Settings.Server, found.Connection, nil)
}

// tryLookUpCommand gives a member that is configured by cluster name one short try at fetching the join command.
// If that fails, the target gets the method that the host joined with.
func tryLookUpCommand(ctx context.Context, f *flow) error {
	if f.target.HasCommand() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.Glance)
	defer cancel()
	err := f.target.LookUpCommand(ctx)
	if err == nil && f.target.HasCommand() {
		return nil
	}
	f.host.Log.Warnf("the join command could not be looked up: %v", err)
	joinedWith := cluster.SystemAgent
	if join := f.host.Ledger.Join(); join != nil {
		if joinedWith, err = cluster.MethodByName(join.Method); err != nil {
			return err
		}
	}
	f.target.Assume(joinedWith)
	return nil
}
