package agent

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/systemd"
)

// tracker keeps the state file, the log and systemd's status line in step with a run.
type tracker struct {
	log     logrus.FieldLogger
	secrets []secret.Value
	// lock is nil in a dry run.
	lock *state.Lock

	mu    sync.Mutex
	state *state.State
	run   state.Run
	since time.Time
	// quiet holds back writes while a joined host may turn out to need nothing.
	quiet bool
	// aside is set for commands other than join, whose progress is not the host's status.
	aside  bool
	notice *time.Timer
	warned map[string]bool
}

func openTracker(ctx context.Context, o Options) (t *tracker, err error) {
	root := o.Settings.Root
	t = &tracker{log: o.Log, secrets: o.Settings.Secrets(), warned: map[string]bool{}}
	if !o.DryRun {
		if t.lock, err = state.Acquire(ctx, root); err != nil {
			return nil, err
		}
	}
	// check also works without root, and then sees no state.
	if t.state, err = state.Load(root); err != nil && (!o.DryRun || !errors.Is(err, fs.ErrPermission)) {
		t.close()
		return nil, err
	}
	// A copied state that never came near a cluster says nothing about this machine.
	if t.state == nil || t.state.Join == nil && t.state.Machine.Differs(state.ThisMachine(root)) {
		t.state = state.New(root)
	}
	t.quiet = t.state.Run.Phase == phaseJoined
	t.run = state.Run{PhaseSeconds: map[string]float64{}, BootID: bootID()}
	return t, nil
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

func (t *tracker) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lock != nil {
		t.lock.Release()
		t.lock = nil
	}
	t.cancelNotice()
}

// learnSecrets must be called from the run's own goroutine, which is the only one that redacts.
func (t *tracker) learnSecrets(secrets []secret.Value) { t.secrets = secrets }

func (t *tracker) redact(text string) string { return secret.Redact(text, t.secrets...) }

// responsive blocks while a write to the state file hangs.
func (t *tracker) responsive() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return true
}

// commit saves a step that a later run must know about. The step must not be taken if this fails.
func (t *tracker) commit(change func(*state.State)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(t.state)
	t.quiet = false
	return t.save((*state.Lock).Commit)
}

func (t *tracker) save(write func(*state.Lock, *state.State) error) error {
	if t.lock == nil || t.quiet {
		return nil
	}
	if !t.aside {
		t.state.Run = t.run
	}
	return write(t.lock, t.state)
}

// publish shows progress. Failing to is no reason to stop.
func (t *tracker) publish() {
	if t.aside {
		return
	}
	t.showStatus()
	if err := t.save((*state.Lock).Save); err != nil {
		t.warnLocked(err.Error())
	}
}

func (t *tracker) showStatus() {
	line := t.run.Phase
	if t.run.LastError != "" {
		line += ": " + t.run.LastError
	} else if t.run.WaitingFor != "" {
		line += ": waiting for " + t.run.WaitingFor
	}
	systemd.Status(line)
}

func (t *tracker) enter(phase string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.log.Debugf("phase: %s", phase)
	t.quiet = t.quiet && (phase == phaseValidate || phase == phaseClassify)
	first := t.run.Phase == ""
	if t.moveTo(phase); first {
		t.publish()
		return
	}
	// Most phases are over sooner than a write to disk would be.
	t.showStatus()
	t.noticeSoon()
}

func (t *tracker) moveTo(phase string) {
	t.cancelNotice()
	if t.run.Phase != "" {
		t.run.PhaseSeconds[t.run.Phase] += math.Round(time.Since(t.since).Seconds()*1000) / 1000
	}
	t.since = time.Now()
	t.run.Phase, t.run.PhaseStarted, t.run.WaitingFor = phase, t.since.UTC(), ""
}

func (t *tracker) cancelNotice() {
	if t.notice != nil {
		t.notice.Stop()
		t.notice = nil
	}
}

func (t *tracker) setHostState(s preflight.State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.run.HostState = string(s)
}

func (t *tracker) succeed(outcome *registration.Outcome) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.moveTo(phaseJoined)
	t.run.HostState, t.run.Outcome = string(preflight.Member), outcome
	t.publish()
}

// fail records how a run ended.
func (t *tracker) fail(ctx context.Context, err error) error {
	if err = t.timedOut(ctx, err); errors.Is(ctx.Err(), context.Canceled) {
		// No kind, and so no exit code for "wait" to report: the next run resumes.
		err = fault.New(fault.None, "stopped %s", t.where()).Fix("Run nodegate again to resume.")
	} else if fault.RemedyOf(err) == "" {
		err = fault.New(fault.KindOf(err), "%w", err).Fix("Run nodegate again to resume. If this comes back, see: nodegate doctor")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.moveTo(t.run.Phase)
	t.run.LastError, t.run.Remedy, t.run.ExitCode = t.redact(err.Error()), t.redact(fault.RemedyOf(err)), int(fault.KindOf(err))
	t.quiet = false
	t.publish()
	return err
}
