package retry

import (
	"context"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file lets a step say what it is waiting for, and why.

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
