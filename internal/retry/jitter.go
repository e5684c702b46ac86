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

const (
	// narrowest is the window for a server that shows no strain.
	narrowest = 250 * time.Millisecond
	// In a burst, the time that an answer takes grows with the number of hosts. A registration costs the server four writes,
	// so the hosts are spread over this many times the slowest answer.
	spread = 4
)

// Pacer remembers the strain that the server has shown during one run. It is safe for concurrent use.
type Pacer struct {
	// Limit is the widest window.
	Limit time.Duration
	// Fixed makes the window Limit whatever the server shows. It is for a limit that the user has set.
	Fixed bool

	mu         sync.Mutex
	slowest    time.Duration
	overloaded bool
	paused     bool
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
	if p.paused {
		return 0
	}
	p.paused = true
	if p.Fixed || p.overloaded {
		return p.Limit
	}
	return min(max(spread*p.slowest, narrowest), p.Limit)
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
