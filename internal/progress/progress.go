// Package progress lets a step say what it is waiting for.
package progress

// Func takes a phrase that completes "waiting for".
type Func func(what string)
