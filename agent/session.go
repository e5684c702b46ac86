package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/systemd"
)

// access says how a command shares the host with other runs of nodegate.
type access int

const (
	// shared takes no lock and writes no state. It works without root, and then sees no state.
	shared access = iota
	// forgiving is like shared, but goes on without a saved state that cannot be read.
	forgiving
	// exclusive takes the lock, and refuses if another run has it. It is for commands that destroy something,
	// since what an operator meant to destroy may be a live node by the time that the other run ends.
	exclusive
	// queued waits for the lock.
	queued
)

// session holds the parts that every command works with. Its fields do not change once it is open.
type session struct {
	options Options
	log     logrus.FieldLogger
	status  *status.Reporter
	ledger  *state.Ledger
	// stateErr says why the saved state could not be read, in a forgiving session.
	stateErr error
	survey   *host.Surveyor
	// target is what the settings alone say. A command refines a copy of it.
	target   cluster.Target
	resolver *cluster.Resolver
}

// withSession runs a command under the deadline from the settings.
func withSession[T any](ctx context.Context, o Options, a access, command func(context.Context, *session) (*T, error)) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Settings.Timeout)
	defer cancel()
	reporter := status.New(o.Log, o.Settings.Secrets())
	defer reporter.Close()
	ctx = retry.Listen(ctx, reporter.Waiting)
	s, err := openSession(ctx, o, a, reporter)
	if err != nil {
		return nil, err
	}
	defer s.close()
	result, err := command(ctx, s)
	return result, reporter.NameTimeout(ctx, err)
}

// openSession refuses bad input before it makes so much as the state directory. A dry run takes no lock.
func openSession(ctx context.Context, o Options, a access, reporter *status.Reporter) (s *session, err error) {
	if a >= exclusive {
		if err := needRoot(o); err != nil {
			return nil, err
		}
	}
	names := preflight.Subject{Ignore: o.Settings.IgnoreChecks, Extra: o.Settings.ExtraChecks, Fixes: o.Settings.Fixes}
	if err := errors.Join(names.Validate(), cluster.ValidateStore(o.Settings.Lease)); err != nil {
		return nil, err
	}
	s = &session{options: o, log: reporter.Log(), status: reporter, resolver: &cluster.Resolver{Status: reporter}}
	if s.target, err = s.resolver.Start(o.Settings); err != nil {
		return nil, err
	}
	if s.survey, err = host.NewSurveyor(o.Settings, func() inventory.Hints { return s.ledger.Hints() }); err != nil {
		return nil, err
	}
	s.ledger, err = openLedger(ctx, o, a)
	if err != nil && a == forgiving {
		s.ledger, s.stateErr = state.LedgerInMemory("", nil), err
	} else if err != nil {
		s.survey.Close()
		return nil, err
	}
	reporter.Identify("", s.target.ClusterLabel())
	if join := s.ledger.Join(); join != nil && !s.ledger.Cloned() && s.target.SameCommand(join) {
		reporter.Identify(join.Node.Name, cmp.Or(join.ClusterName, join.Cluster, join.ClusterID))
	}
	return s, nil
}

func (s *session) close() {
	s.ledger.Close()
	s.resolver.Close()
	s.survey.Close()
}

func needRoot(o Options) error {
	if o.Settings.Root.Live() && os.Geteuid() != 0 {
		return fault.Usage.New("root-needed", "this command needs root").Fix("Run it with sudo.")
	}
	return nil
}

func openLedger(ctx context.Context, o Options, a access) (*state.Ledger, error) {
	if a < exclusive || o.DryRun {
		return state.OpenLedger(o.Settings, nil)
	}
	lock, err := state.Acquire(ctx, o.Settings.Root)
	if a == queued && fault.ReasonOf(err) == otherRun.Reason {
		lock, err = awaitLock(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	l, err := state.OpenLedger(o.Settings, lock)
	if err != nil {
		lock.Release()
	}
	return l, err
}

var otherRun = retry.Wait{
	Reason: "another-run", What: "another nodegate on this host to end",
	Remedy: "Follow it with \"nodegate status\", and run this command again when it has ended.",
}

func awaitLock(ctx context.Context, o Options) (lock *state.Lock, err error) {
	// End the unit's start now, or systemd would time it out during the wait.
	systemd.Ready()
	err = retry.Policy{First: 10 * time.Millisecond, Max: 10 * time.Millisecond}.Until(ctx, otherRun, func() (err error) {
		lock, err = state.Acquire(ctx, o.Settings.Root)
		if fault.ReasonOf(err) == otherRun.Reason {
			return otherRun
		}
		if err != nil && ctx.Err() == nil {
			return fault.KindOf(err).New(fault.ReasonOf(err), "%w", err)
		}
		return err
	})
	retry.Say(ctx, "", "")
	return lock, err
}

func (s *session) slots(t cluster.Target) cluster.Slots {
	return cluster.Slots{Access: t.Access(), Ledger: s.ledger}
}

func (s *session) wiper(t cluster.Target) host.Wiper {
	return host.Wiper{Ledger: s.ledger, Docker: s.survey.Docker(), Slots: s.slots(t), Log: s.log}
}

func (s *session) stager(t cluster.Target, host *inventory.Host) join.Stager {
	return join.Stager{Target: t, Host: host, Docker: s.survey.Docker(), Log: s.log}
}
