package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// FleetOptions says what Fleet shows and does. At most one of Prune and WaitFor may be set.
type FleetOptions struct {
	Filter fleet.Filter
	// StaleAfter, if not zero, is the age at which any report is stale.
	StaleAfter time.Duration
	// Prune deletes the selected reports that are stale, or from hosts that have left.
	Prune bool
	// WaitFor, if not zero, makes Fleet return only when that many hosts have joined, or one has failed for good.
	WaitFor int
	// Watch, if set, is given each reading of the fleet, or the reason why there is none. Without WaitFor,
	// Fleet then runs until its context ends.
	Watch func(*fleet.View, error)
}

// Fleet lists every host that has reported or that Rancher knows. It needs no root, and reads nothing of this host.
func Fleet(ctx context.Context, o Options, how FleetOptions) (*fleet.View, error) {
	s, timing := o.Settings, retry.TimingFor(o.Settings.SettleTime)
	servers := fleet.NewServers(s)
	defer servers.Close()
	how.Filter.Cluster = cmp.Or(how.Filter.Cluster, s.Cluster)
	if err := validateFleet(o, how); err != nil {
		return nil, err
	}
	reader := fleet.Reader{Filter: how.Filter, StaleAfter: how.StaleAfter, Patience: timing.Poll}
	if s.Lease.Enabled() {
		reader.Reports = servers.Reports
	}
	if s.APIToken != "" {
		reader.Rancher = servers.API
	}
	bounded, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if how.WaitFor > 0 {
		o.Patience, reader.Began = s.Timeout, time.Now()
	}
	var err error
	if reader.Filter, err = withCommandsCluster(bounded, o, how.Filter); err != nil {
		return nil, err
	}
	if how.Watch != nil && how.WaitFor == 0 {
		return watchFleet(ctx, reader, timing, how.Watch)
	}
	if ctx = bounded; how.WaitFor == 0 {
		reader.Patience = o.patience()
	}
	switch {
	case how.Prune:
		view, err := reader.Prune(ctx, o.DryRun)
		return view.Toward(func(*fleet.View) error { return err }), err
	case how.WaitFor > 0:
		view, err := awaitFleet(ctx, o, reader, how)
		return view.Toward(func(v *fleet.View) error { return v.Reached(how.WaitFor) }), err
	}
	return reader.Read(ctx)
}

func validateFleet(o Options, how FleetOptions) error {
	usage := func(problem, remedy string) error { return fault.Usage.New("fleet-usage", "%s", problem).Fix(remedy) }
	switch s := o.Settings; {
	case !s.Lease.Enabled() && s.APIToken == "":
		return usage("there is nothing to read the fleet from",
			"Give --lease-kubeconfig or --lease-token-file for the hosts' reports, --server and --api-token-file for Rancher's nodes, or both.")
	case s.APIToken != "" && s.Server == "":
		return usage("there is an API token, but no server to use it with", "Give --server, or the join command.")
	case how.WaitFor < 0 || how.StaleAfter < 0:
		return usage("--wait and --stale-after cannot be negative", "See: nodegate fleet --help")
	case how.Prune && (how.WaitFor > 0 || how.Watch != nil):
		return usage("--prune does not go with --wait or --watch", "Prune first, in a run of its own.")
	case how.Prune && !s.Lease.Enabled():
		return usage("--prune deletes reports, and no lease store is configured", "Give --lease-kubeconfig or --lease-token-file.")
	case how.WaitFor > 0 && s.APIToken != "" && how.Filter.Cluster == "" && s.Token == "":
		return usage("--wait would count the nodes of every cluster that the API token sees", "Name the cluster with --cluster, or give its join command.")
	case how.WaitFor > 0 && len(how.Filter.States)+len(how.Filter.Reasons) > 0:
		return usage("--wait does not go with --state or --reason, which would hide the hosts that end the wait",
			"Select hosts with --cluster, --name or --role.")
	}
	return how.Filter.Validate()
}

// watchFleet ends with no error when ctx does, since that is how a person stops watching.
func watchFleet(ctx context.Context, reader fleet.Reader, timing retry.Timing, show func(*fleet.View, error)) (last *fleet.View, failure error) {
	reader.Follow(ctx, timing.Poll/2, func(view *fleet.View, err error) bool {
		// Bad credentials end a watch that has never worked. Later, any failure may be a server that is restarting.
		if last == nil && isRefusal(err) {
			failure = err
			return true
		}
		last = cmp.Or(view, last)
		show(view, err)
		return false
	})
	return last, failure
}

// isRefusal reports whether reading again cannot help, as it may after a timeout.
func isRefusal(err error) bool { return fault.Final(err) && fault.KindOf(err) != fault.Timeout }

func awaitFleet(ctx context.Context, o Options, reader fleet.Reader, how FleetOptions) (last *fleet.View, outcome error) {
	wait := retry.Wait{Reason: "fleet-joining", What: "the hosts to join"}
	outcome, said := wait, ""
	reader.Follow(ctx, retry.TimingFor(o.Settings.SettleTime).Poll/2, func(view *fleet.View, err error) bool {
		if how.Watch != nil {
			how.Watch(view, err)
		}
		switch {
		case err == nil:
			last, outcome = view, view.Reached(how.WaitFor)
		case last == nil && isRefusal(err):
			outcome = err
		default:
			outcome = fault.Passing(err)
		}
		if outcome == nil || fault.Final(outcome) {
			return true
		}
		if how.Watch == nil && outcome.Error() != said {
			said = outcome.Error()
			o.Log.Info(said)
		}
		return false
	})
	return last, wait.GaveUp(outcome)
}
