// Package status tells the log, the state file and systemd which phase a run is in, what it waits for and how it ended.
// It also reads that back, for "status" and "wait".
package status

import (
	"context"
	"maps"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/systemd"
)

const (
	// FirstPhase is the phase with which a join begins.
	FirstPhase = "validate"
	// Joined is the phase of a join that has succeeded.
	Joined = "joined"
)

// A phase or a wait that is shorter than this is not worth a line in the log or a write to disk.
const brief = 300 * time.Millisecond

// slowBoot is longer than a healthy node takes to start its kubelet.
const slowBoot = 2 * time.Minute

// maxWarnings bounds the memory that WarnOnce uses.
const maxWarnings = 1000

// Reporter follows one run. It may be used from several goroutines.
type Reporter struct {
	log    logrus.FieldLogger
	fields *logFields

	// mu guards everything that follows.
	mu      sync.Mutex
	secrets []secret.Value
	// ledger is nil unless the run is a join. The progress of other commands is not the host's status.
	ledger *state.Ledger
	run    state.Run
	// entered is when the run entered its phase, on the monotonic clock.
	entered time.Time
	// deferWrites holds back writes to the state file while a joined host may turn out to need nothing.
	deferWrites bool
	// notice fires when the present phase or wait has outlasted brief.
	notice *time.Timer
	// slow fires when a member has been waited for during slowBoot.
	slow     *time.Timer
	warned   map[string]bool
	watchers []func(state.Run)
}

// New returns a reporter that only logs, until Own is called.
func New(log logrus.FieldLogger, secrets []secret.Value) *Reporter {
	fields := &logFields{}
	return &Reporter{
		log: fields.addTo(log), fields: fields, secrets: secrets, warned: map[string]bool{},
		run: state.Run{PhaseSeconds: map[string]float64{}, BootID: BootID()},
	}
}

// Follow returns a context whose waits the reporter is told of.
func Follow(ctx context.Context, r *Reporter) context.Context { return retry.Listen(ctx, r.Waiting) }

// BootID returns the kernel's id of the present boot.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Own makes this run's progress the host's status, in the state file and in systemd.
// On a host that has joined, nothing is written until the run does something, so that a member's boot changes no file.
func (r *Reporter) Own(l *state.Ledger, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := l.LastRun()
	r.ledger, r.deferWrites = l, last.Phase == Joined
	r.run.Version, r.run.Attempts, r.run.Supervised = version, 1, systemd.Supervised()
	if last.Phase != Joined && !l.Cloned() {
		r.run.Attempts += last.Attempts
	}
}

// StopDeferring ends the holding back of writes, because the run has work to do.
func (r *Reporter) StopDeferring() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deferWrites = false
}

// Watch adds a function that is given a join's progress whenever that is published: at the start, when a phase or a wait
// has lasted, and at the end. It is called with the reporter locked, so it must not block or call the reporter.
func (r *Reporter) Watch(watcher func(state.Run)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchers = append(r.watchers, watcher)
}

// Close stops the reporter's timers.
func (r *Reporter) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancelNotice()
	if r.slow != nil {
		r.slow.Stop()
	}
}

// Responsive returns true, but blocks while a write to the state file hangs. The watchdog calls it.
func (r *Reporter) Responsive() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ledger == nil || r.ledger.ID() != ""
}

// LearnSecrets adds to the secrets that Redact masks.
func (r *Reporter) LearnSecrets(secrets ...secret.Value) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secrets = append(r.secrets, secrets...)
}

// Redact masks every secret that the run knows of.
func (r *Reporter) Redact(text string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return secret.Redact(text, r.secrets...)
}

// Enter begins a phase.
func (r *Reporter) Enter(phase string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := r.run.Phase == ""
	r.moveTo(phase)
	r.log.Debugf("phase: %s", phase)
	if first {
		r.publish()
		return
	}
	// Most phases are over sooner than a write to disk would be, so the write waits to see whether this one lasts.
	r.show()
	r.scheduleNotice()
}

// SetHostState notes how the host was found.
func (r *Reporter) SetHostState(s hoststate.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.HostState = string(s)
}

// Succeed records that the host is a member.
func (r *Reporter) Succeed(outcome *registration.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.moveTo(Joined)
	r.run.HostState, r.run.Outcome = string(hoststate.Member), outcome
	r.publish()
}

// Fail records the error that ended the run.
func (r *Reporter) Fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.moveTo(r.run.Phase)
	r.run.LastError, r.run.Remedy = secret.Redact(err.Error(), r.secrets...), secret.Redact(fault.RemedyOf(err), r.secrets...)
	r.run.ExitCode, r.run.Reason = int(fault.KindOf(err)), string(fault.ReasonOf(err))
	r.deferWrites = false
	r.publish()
}

// WarnOnce logs a warning, unless this run has logged the same one already.
func (r *Reporter) WarnOnce(reason fault.Reason, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warnOnce(reason, message)
}

func (r *Reporter) warnOnce(reason fault.Reason, message string) {
	if !r.warned[message] && len(r.warned) < maxWarnings {
		r.warned[message] = true
		r.log.WithField(ReasonField, string(reason)).Warn(message)
	}
}

// moveTo adds up the time of the phase that ends, and begins the next with no wait.
func (r *Reporter) moveTo(phase string) {
	r.cancelNotice()
	if r.run.Phase != "" {
		r.run.PhaseSeconds[r.run.Phase] += seconds(time.Since(r.entered))
	}
	r.entered = time.Now()
	r.run.Phase, r.run.PhaseStarted, r.run.WaitingFor, r.run.Reason = phase, r.entered.UTC(), "", ""
	r.run.WaitingSince = time.Time{}
	r.fields.phase.set(phase)
}

// seconds rounds a phase's duration to the millisecond.
func seconds(d time.Duration) float64 { return math.Round(d.Seconds()*1000) / 1000 }

// show sets systemd's status line, and gives the ledger the progress for its next write.
func (r *Reporter) show() {
	if r.ledger == nil {
		return
	}
	r.ledger.SetProgress(r.run)
	line := r.run.Phase
	if r.run.LastError != "" {
		line += ": " + r.run.LastError
	} else if r.run.WaitingFor != "" {
		line += ": waiting for " + r.run.WaitingFor
	}
	systemd.Status(line)
}

// publish shows the progress and saves it. A failure to save is no reason to stop a join.
func (r *Reporter) publish() {
	if r.ledger == nil {
		return
	}
	r.show()
	for _, watcher := range r.watchers {
		run := r.run
		run.PhaseSeconds = maps.Clone(run.PhaseSeconds)
		watcher(run)
	}
	if r.deferWrites && !r.ledger.Committed() {
		return
	}
	if err := r.ledger.SaveProgress(); err != nil {
		r.warnOnce(fault.ReasonOf(err), err.Error())
	}
}
