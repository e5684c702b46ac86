package retry

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file lets a step say what it is waiting for, and why.

// Sayer takes a phrase that completes "waiting for". Programs that import nodegate's packages set one.
// nodegate itself uses a Listener, which is also told the wait's reason id.
type Sayer func(what string)

// Listener is told of every wait that is reported under a context.
type Listener func(reason fault.Reason, what string)

type listenerKey struct{}

// Listen returns a context under which waits go to l, in place of any earlier listener.
func Listen(ctx context.Context, l Listener) context.Context {
	return context.WithValue(ctx, listenerKey{}, l)
}

// Say reports a wait to the context's listener, if it has one. The phrase completes "waiting for".
func Say(ctx context.Context, reason fault.Reason, what string) {
	if l, ok := ctx.Value(listenerKey{}).(Listener); ok {
		l(reason, what)
	}
}

// Say reports a wait to the context's listener and to f, which may be nil.
func (f Sayer) Say(ctx context.Context, reason fault.Reason, what string) {
	Say(ctx, reason, what)
	if f != nil {
		f(what)
	}
}
