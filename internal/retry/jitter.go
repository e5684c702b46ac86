package retry

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

// This file spreads out the hosts of a fleet that start together, with one random pause for each run.
//
// A host cannot know how many others are starting, but the server's answers to its read-only requests show how busy the
// server is. So the pause is short while those answers are quick, and grows when they are not.

// spread is how many times its slowest answer a server needs for a burst. The time of an answer grows with the number of hosts,
// and each of them then costs the server four writes, which are slower than its reads.
const spread = 12

// Pacer remembers the strain that the server has shown during one run. It is safe for concurrent use.
type Pacer struct {
	// Limit is the widest window.
	Limit time.Duration
	// Fixed makes the window Limit whatever the server shows. It is for a limit that the user has set.
	Fixed bool

	mu         sync.Mutex
	slowest    time.Duration
	overloaded bool
	// pausedAt is when the pause began, and burst is how long the server then seemed to need. Both are zero before the pause.
	pausedAt time.Time
	burst    time.Duration
}

type pacerKey struct{}

// Watch returns a context under which the server's answers are reported to p.
func (p *Pacer) Watch(ctx context.Context) context.Context {
	return context.WithValue(ctx, pacerKey{}, p)
}

// ObserveAnswer reports how long a request took to the context's Pacer, if it has one. The status is zero if there was no answer.
func ObserveAnswer(ctx context.Context, status int, took time.Duration) {
	p, ok := ctx.Value(pacerKey{}).(*Pacer)
	if !ok {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.slowest = max(p.slowest, took)
	switch status {
	case http.StatusTooManyRequests, http.StatusConflict, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		p.overloaded = true
	}
}

// takeWindow returns the time within which the pause is drawn. After the first call it returns zero.
func (p *Pacer) takeWindow() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.pausedAt.IsZero() {
		return 0
	}
	p.pausedAt = time.Now()
	p.burst = spread * p.slowest
	if p.Fixed || p.overloaded {
		return p.Limit
	}
	p.burst = min(p.burst, p.Limit)
	return p.burst
}

// BurstLeft estimates for how much longer the hosts that started with this one will be arriving at the server.
// It is zero if the context has no Pacer, or before the pause.
func BurstLeft(ctx context.Context) time.Duration {
	p, ok := ctx.Value(pacerKey{}).(*Pacer)
	if !ok {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(time.Until(p.pausedAt.Add(p.burst)), 0)
}

// Pause waits for a random part of the window. Only the first call waits, since hosts that are spread out stay so.
func (p *Pacer) Pause(ctx context.Context) error {
	window := p.takeWindow()
	if window <= 0 {
		return nil
	}
	pause := rand.N(window)
	Say(ctx, "jitter", pause.Round(10*time.Millisecond).String()+" of jitter")
	return Sleep(ctx, pause)
}
