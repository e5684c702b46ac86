package registration

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
)

// Pending is an error that says what a join still waits for, and what was seen to be wrong.
type Pending struct {
	retry.Wait
	// Causes are empty while the node is only starting.
	Causes []string
	// leading counts the causes at the start of the list that are more than consequences.
	leading int
}

func (p *Pending) Error() string { return p.Unwrap().Error() }

// Unwrap returns the wait in the form that retry.Until reports.
func (p *Pending) Unwrap() error {
	wait := p.Wait
	causes := slices.Clone(p.Causes)
	if p.leading > 0 && p.leading < len(causes) {
		causes[p.leading] = "as a result, " + causes[p.leading]
	}
	if len(causes) > 0 {
		wait.What += " (" + strings.Join(causes, "; ") + ")"
	}
	return wait
}

// Because adds a cause. The first one gives the wait its reason and its remedy, so add the most telling one first.
func (p *Pending) Because(reason fault.Reason, cause, remedy string) {
	p.Add(node.Cause{Reason: reason, Seen: cause, Remedy: remedy})
}

// Add is like Because, but puts what only follows from something else after every real cause.
func (p *Pending) Add(c node.Cause) {
	if slices.ContainsFunc(p.Causes, func(known string) bool { return strings.Contains(c.Seen, known) }) {
		return
	}
	at := len(p.Causes)
	if !c.Follows {
		at = p.leading
		p.leading++
	}
	if at == 0 {
		p.Reason, p.Remedy = c.Reason, cmp.Or(c.Remedy, p.Remedy)
	}
	p.Causes = slices.Insert(p.Causes, at, c.Seen)
}

// Include adds the causes of another wait.
func (p *Pending) Include(other *Pending) {
	for i, cause := range other.Causes {
		p.Add(node.Cause{Reason: other.Reason, Seen: cause, Remedy: other.Remedy, Follows: i >= other.leading})
	}
}

const nothingUndone = "Nothing is undone; run join again to go on waiting."

// TimedOut says of a wait that ran out of time how far the host has come, such as "the host is registered".
// Any other error is returned as it is.
func TimedOut(progress string, err error) error {
	if fault.KindOf(err) != fault.Timeout {
		return err
	}
	return fault.Timeout.New(fault.ReasonOf(err), "%s, but nodegate %w", progress, err).
		Fix(strings.TrimSpace(fault.RemedyOf(err) + " " + nothingUndone))
}

// Explainer adds Rancher's own account to a wait. It asks only when the wait has lasted, and then seldom, because every
// host of a large fleet may be waiting.
type Explainer struct {
	ask    func(context.Context) string
	timing retry.Timing
	pause  time.Duration
	asked  time.Time
	answer string
}

// newExplainer returns an Explainer for one wait. ask is nil if there is no API token to ask with.
func newExplainer(ask func(context.Context) string, timing retry.Timing) *Explainer {
	return &Explainer{ask: ask, timing: timing, pause: timing.AskWhy, asked: time.Now()}
}

// Explain returns err with Rancher's latest message added, if err is a wait and Rancher has one.
func (e *Explainer) Explain(ctx context.Context, err error, secrets []secret.Value) error {
	wait, isWait := errors.AsType[retry.Wait](err)
	if !isWait || e.ask == nil {
		return err
	}
	if time.Since(e.asked) >= e.pause {
		ctx, cancel := context.WithTimeout(ctx, AskTimeout)
		defer cancel()
		answer := e.ask(ctx)
		if e.pause = e.timing.AskWhy; answer == e.answer {
			e.pause = e.timing.AskWhyAgain
		}
		e.asked, e.answer = time.Now(), answer
	}
	if e.answer != "" {
		wait.What += "; Rancher says: " + secret.Excerpt(e.answer, maxExplanation, secrets...)
	}
	return wait
}

// maxExplanation is the most bytes of Rancher's message that are shown.
const maxExplanation = 600
