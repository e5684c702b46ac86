package cleanup

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/systemd"
)

const (
	// maxRounds limits how often a stage is applied. Processes and containers take a round for each of their four kinds.
	maxRounds = 12
	// stopSeconds is how long a process or container has to end by itself before it is killed.
	stopSeconds = 10
	// syncTimeout limits the wait for sync(2), which a dead network mount blocks for ever.
	syncTimeout = 20 * time.Second
)

// Job is one cleanup. Running the same job again, after a crash at any point, ends in the same state.
type Job struct {
	// Host gives the root and the hints. Run takes its own inventories, since this one may be old.
	Host   *inventory.Host
	Docker *docker.Client
	// Quarantine is the directory that takes etcd data and certificates. It is made only if needed.
	Quarantine string
	Log        logrus.FieldLogger

	// Approved is the plan that was shown. Run refuses, before touching it, anything that this plan does not cover.
	// A plan that stops a kubelet covers the pods that the kubelet starts meanwhile, with their mounts and network.
	Approved []Step
	// Reconfirm is called with a fresh inventory before each stage that has something to do.
	// Run stops on its error, and returns that error unchanged.
	Reconfirm func(context.Context, *inventory.Host) error

	approval *approval
	synced   bool
}

// Run cleans the host stage by stage, and then looks again to be sure that nothing is left.
func (j Job) Run(ctx context.Context) error {
	if err := j.rescan(ctx); err != nil {
		return err
	}
	j.approval = newApproval(j.Approved)
	for i := range stages {
		if err := j.runStage(ctx, stages[i], stages[i+1:]); err != nil {
			return err
		}
	}
	if j.Host.Distributed && systemd.Available(j.Host.Root) {
		// Unit files have been moved away. If the reload fails, systemd only keeps a stale entry in its list.
		_ = systemd.Reload(ctx)
	}
	return j.verify(ctx)
}

// runStage applies one stage until it has nothing left to do. j.Host is fresh when it starts and when it returns.
func (j *Job) runStage(ctx context.Context, s stage, later []stage) error {
	w, err := s.plan(ctx, j.Host)
	if err != nil || len(w.changes) == 0 {
		return err
	}
	if err := j.prepare(ctx); err != nil {
		return err
	}
	// The later stages are checked too, so that a host which has changed is refused before its cluster is stopped.
	ahead, err := planAll(ctx, j.Host, later)
	if err != nil {
		return err
	}
	if err := j.approval.check(ahead.changes); err != nil {
		return err
	}
	for round := 0; round == 0 || !s.once; round++ {
		w, err := s.plan(ctx, j.Host)
		if err != nil || len(w.changes) == 0 {
			return err
		}
		if round == maxRounds {
			return fault.Refused.New("cleanup-comes-back", "%s does not go away, or keeps coming back", w.changes[0].Target).
				Fix("Stop whatever starts it, or reboot. Then run nodegate again.")
		}
		if err := j.applyApproved(ctx, w, round); err != nil {
			return err
		}
	}
	return nil
}

// prepare does the slow things that come before a stage. It takes a new inventory afterwards.
func (j *Job) prepare(ctx context.Context) error {
	if !j.synced && j.Host.Root.Live() && j.Host.Active() {
		j.syncDisks(ctx)
		if err := j.rescan(ctx); err != nil {
			return err
		}
	}
	if err := j.Reconfirm(ctx, j.Host); err != nil {
		return err
	}
	return j.rescan(ctx)
}

// applyApproved is the only caller of a stage's apply function, so nothing is done that the approved plan does not cover.
func (j *Job) applyApproved(ctx context.Context, w work, round int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := checkHost(j.Host); err != nil {
		return err
	}
	if err := j.approval.check(w.changes); err != nil {
		return err
	}
	if err := w.apply(ctx, j, round); err != nil {
		return err
	}
	return j.rescan(ctx)
}

// verify fails if any stage has something to do again, and logs what was kept.
func (j *Job) verify(ctx context.Context) error {
	left, err := planAll(ctx, j.Host, stages)
	if err != nil {
		return err
	}
	if len(left.changes) > 0 {
		return fault.Refused.New("cleanup-comes-back", "%s came back after cleanup", left.changes[0].Target).
			Fix("Stop whatever makes it, then run nodegate again.")
	}
	for _, step := range left.kept {
		j.Log.Warnf("kept %s: %s", step.Target, step.Note)
	}
	return nil
}

// syncDisks writes out what pods have written, while the storage pods that serve their volumes still run.
func (j *Job) syncDisks(ctx context.Context) {
	j.synced = true
	retry.Say(ctx, "cleanup-syncing", "the disks to be synced")
	done := make(chan struct{})
	go func() {
		unix.Sync()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(syncTimeout):
	case <-ctx.Done():
	}
}

// rescan replaces j.Host with a new inventory. The hints carry over what earlier stages have removed the signs of.
func (j *Job) rescan(ctx context.Context) error {
	host, err := inventory.Take(ctx, j.Host.Root, j.Docker, j.Host.Hints)
	if err != nil {
		return dockerFailed("looking at the host again", err)
	}
	j.Host = host
	return nil
}

// stopped turns a failed step into a refusal with a remedy. A cancelled run keeps its own error.
func stopped(ctx context.Context, reason fault.Reason, doing string, err error, remedy string) error {
	if ctx.Err() != nil {
		return err
	}
	return fault.Refused.New(reason, "cleanup stopped (%s): %w", doing, err).Fix(remedy)
}
