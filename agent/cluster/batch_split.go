package cluster

import "github.com/nodegate/nodegate/registration/lease"

// This file decides which steps of a plan go together. It does no I/O.

// Batches splits the steps of a plan into those that Remove may take together, and keeps their order.
// Each batch is a part of steps and no copy, so what Remove corrects in a step shows in the plan.
func Batches(steps []Step) (batches [][]Step) {
	last := alone
	for i, step := range steps {
		company := step.company()
		if company != alone && company == last {
			batches[len(batches)-1] = steps[i-len(batches[len(batches)-1]) : i+1]
		} else {
			batches = append(batches, steps[i:i+1])
		}
		last = company
	}
	return batches
}

// company says with which others a node may go.
type company int

const (
	alone company = iota
	withTheDown
	withTheLive
)

// company lets only plain workers go together. A node with a namesake or with a lock to free depends on the order of the steps.
func (s Step) company() company {
	switch n := s.Node(); {
	case s.State == Absent, n.Server(), s.Frees != lease.Holder{}, len(s.before.called(n.Name())) > 1:
		return alone
	case s.before.ready(n) == No:
		return withTheDown
	case s.terms.Parallel > 1:
		return withTheLive
	}
	return alone
}
