package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

const (
	// heartbeat is how often a report is sent again although nothing has changed, to show that the host is still there.
	heartbeat = 6 * time.Minute
	// silence is how long a host that means to report again may stay silent before its report is stale.
	silence = 15 * time.Minute
	// settling is how long a change must last before it is sent. Most phases are over sooner.
	settling = time.Second
	// sendTimeout bounds one delivery, and failurePause is the time before a failed one is tried again.
	sendTimeout  = 30 * time.Second
	failurePause = 20 * time.Second
)

// Pace gives the least time before each delivery, counted from the one before it. Its last entry holds for all later ones.
type Pace []time.Duration

// JoinPace lets the first changes through quickly and then slows down, so that a join which runs for the whole of the
// default timeout sends at most 12 reports, its last included.
func JoinPace() Pace {
	const s = time.Second
	return Pace{1 * s, 2 * s, 4 * s, 8 * s, 15 * s, 30 * s, 60 * s, heartbeat}
}

// RetryPace is for a join whose last attempt failed. An attempt that soon fails again then sends only that failure, and the
// host does not flicker between failed and joining.
func RetryPace() Pace { return JoinPace()[4:] }

// watchPace is for "health --watch", which never ends.
func watchPace() Pace { return Pace{0, 30 * time.Second} }

// filePace is for a file on the host, which burdens nobody else.
func filePace() Pace { return Pace{0} }

// Sink is one place that reports go to.
type Sink struct {
	// Name completes "could not report to".
	Name string
	Pace Pace
	Send func(context.Context, Report) error
}

// publisher sends a host's latest report to each sink, in the background. Reports that are replaced before their turn are dropped.
type publisher struct {
	latest atomic.Pointer[news]
	// wakers has one channel for each sink's goroutine.
	wakers []chan struct{}
	// closing is closed by Close, after it has set retryLast.
	closing   chan struct{}
	retryLast bool
	stop      context.CancelFunc
	senders   sync.WaitGroup
}

// news is a report, and since when it has been the same in all but details.
type news struct {
	Report
	since time.Time
}

// startPublisher returns a publisher that runs until Close. The first failure of each sink is passed to warn.
func startPublisher(sinks []Sink, warn func(sink string, err error)) *publisher {
	ctx, stop := context.WithCancel(context.Background())
	p := &publisher{closing: make(chan struct{}), stop: stop}
	for _, sink := range sinks {
		s := &sender{Sink: sink, warn: warn, lastSent: time.Now()}
		wake := make(chan struct{}, 1)
		p.wakers = append(p.wakers, wake)
		p.senders.Go(func() { p.serve(ctx, s, wake) })
	}
	return p
}

// Publish makes r the latest report. It never blocks.
func (p *publisher) Publish(r Report) {
	next := &news{Report: r, since: time.Now()}
	if last := p.latest.Load(); last != nil && last.sameNews(r) {
		next.since = last.since
	}
	p.latest.Store(next)
	for _, wake := range p.wakers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Close sends the latest report to each sink that lacks it, and returns when that is done or the time is up.
// With retryLast, a sink that fails is tried again for all of that time.
func (p *publisher) Close(within time.Duration, retryLast bool) {
	defer p.stop()
	p.retryLast = retryLast
	close(p.closing)
	done := make(chan struct{})
	go func() {
		p.senders.Wait()
		close(done)
	}()
	// A write to a dead network mount ignores its context, so the wait for it is given up and not joined.
	select {
	case <-done:
	case <-time.After(within):
	}
}

func (p *publisher) serve(ctx context.Context, s *sender, wake <-chan struct{}) {
	for {
		var turn <-chan time.Time
		if latest := p.latest.Load(); latest != nil {
			turn = time.After(time.Until(s.due(latest)))
		}
		select {
		case <-wake:
		case <-turn:
			// A failure has been warned of, and due allows for it.
			_ = s.send(ctx, p.latest.Load())
		case <-p.closing:
			p.sendLast(ctx, s)
			return
		}
	}
}

func (p *publisher) sendLast(ctx context.Context, s *sender) {
	last := p.latest.Load()
	if last == nil || last == s.sent {
		return
	}
	if !p.retryLast {
		_ = s.send(ctx, last)
		return
	}
	_ = retry.Policy{First: time.Second, Max: 5 * time.Second}.Do(ctx, func() error { return s.send(ctx, last) })
}

// sender is what one sink has been sent so far.
type sender struct {
	Sink
	warn func(sink string, err error)

	sent                 *news
	count                int
	lastSent, lastFailed time.Time
}

// due returns when the latest report should be sent.
func (s *sender) due(latest *news) time.Time {
	due := s.lastSent.Add(heartbeat)
	if s.sent == nil || !s.sent.sameNews(latest.Report) {
		allowed := later(s.lastSent.Add(s.Pace[min(s.count, len(s.Pace)-1)]), latest.since.Add(settling))
		if allowed.Before(due) {
			due = allowed
		}
	}
	return later(due, s.lastFailed.Add(failurePause))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (s *sender) send(ctx context.Context, n *news) error {
	attempt, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	r := n.Report
	r.Format, r.Time = Format, time.Now().UTC().Truncate(time.Second)
	if err := s.Send(attempt, r); err != nil {
		if s.lastFailed.IsZero() && ctx.Err() == nil {
			s.warn(s.Name, err)
		}
		s.lastFailed = time.Now()
		return err
	}
	s.sent, s.count, s.lastSent = n, s.count+1, time.Now()
	return nil
}
