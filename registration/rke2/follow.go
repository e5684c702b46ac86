package rke2

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file keeps a waiting host's copy of its plan Secret fresh, at little cost to Rancher. A watch says when to read the
// Secret again. A slow poll stands behind it, since a proxy may hold a stream back, or refuse it.

// follower follows one plan Secret for one wait. Only its watch runs in another goroutine.
type follower struct {
	server     *rancher.Server
	connection *inventory.Connection
	timing     retry.Timing
	// looks paces the caller's looks at the host, and polls paces the readings while no watch is seen to work.
	looks, polls backoff.BackOff

	// secret and err are the last reading. It was taken at readAt, and without a watch the next is due after pause.
	secret *node.Secret
	err    error
	readAt time.Time
	pause  time.Duration

	// versions carries the newest version that the watch has announced. It is nil until the watch starts.
	versions chan string
	// watching is set while a watch is open that has delivered an event.
	watching atomic.Bool
}

func (j *join) newFollower() *follower {
	timing := retry.TimingFor(j.Settle)
	return &follower{server: j.server, connection: j.connection, timing: timing, looks: timing.Polling().Pauses(), polls: timing.Asking().Pauses()}
}

// next returns the Secret at once on the first call. Later calls return as soon as the Secret has changed, or else when it is
// time for another look at the host. The watch ends with the ctx of those calls.
func (f *follower) next(ctx context.Context) (*node.Secret, error) {
	if f.readAt.IsZero() {
		return f.read(ctx)
	}
	if f.versions == nil {
		f.versions = make(chan string, 1)
		go f.watch(ctx)
	}
	for look := time.After(f.looks.NextBackOff()); ; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case version := <-f.versions:
			if f.err != nil || version != f.secret.Version {
				return f.read(ctx)
			}
		case <-time.After(time.Until(f.due())):
			return f.read(ctx)
		case <-look:
			// An error is reported only when it is seen, so that it cannot seem to have lasted for longer than it has.
			if f.err == nil {
				return f.secret, nil
			}
		}
	}
}

// due returns when the Secret must be read again although no change was announced.
func (f *follower) due() time.Time {
	if f.watching.Load() && f.err == nil {
		return f.readAt.Add(f.timing.BehindWatch)
	}
	return f.readAt.Add(f.pause)
}

func (f *follower) read(ctx context.Context) (*node.Secret, error) {
	before := f.secret
	f.secret, f.err = ReadPlan(ctx, f.server, f.connection)
	if before != nil && (f.err != nil || f.secret.Version != before.Version) {
		// One change is often followed by the next.
		f.polls.Reset()
	}
	f.readAt, f.pause = time.Now(), f.polls.NextBackOff()
	return f.secret, f.err
}

// watch keeps a watch open until ctx ends. The API server begins each watch with the Secret as it has cached it. That
// first event shows that the stream gets through. If it is older than the last reading, it costs one more reading.
func (f *follower) watch(ctx context.Context) {
	path, header := node.WatchRequest(f.connection)
	for ctx.Err() == nil {
		again := time.Now().Add(f.timing.Rewatch)
		// Why a watch has ended does not matter, since the poll finds out whatever is wrong.
		_ = f.server.Watch(ctx, path, header, func(version string) {
			f.watching.Store(true)
			select {
			case <-f.versions:
			default:
			}
			f.versions <- version
		})
		f.watching.Store(false)
		// If ctx ends the pause, it also ends the loop.
		_ = retry.Sleep(ctx, time.Until(again))
	}
}
