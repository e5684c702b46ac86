package preflight

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

// This file turns a round's results into the error that ends a command.

const reasonUnfinished fault.Reason = "checks-unfinished"

const waiverHint = "To go on regardless, use --ignore-check ID."

// Failure returns the error for the checks that failed, or nil. Its reason is the id of the first of them.
func Failure(results []Result) error {
	var first string
	var seen, remedies []string
	for _, r := range results {
		if r.Status == Fail {
			first, seen, remedies = cmp.Or(first, r.ID), append(seen, r.ID+": "+r.Observed), append(remedies, r.Remedy)
		}
	}
	if len(seen) == 0 {
		return nil
	}
	if strings.HasPrefix(first, sitePrefix) || slices.ContainsFunc(checks, func(c check) bool { return c.id == first }) {
		// The checks of the server and the settings cannot be waived.
		remedies = append(remedies, waiverHint)
	}
	return fault.Check.New(fault.Reason(first), "a check failed: %s", strings.Join(seen, "; ")).Fix(strings.Join(remedies, " "))
}

// Unfinished returns an error if time ran out for a check that is not waived, and otherwise nil.
func Unfinished(results []Result) error {
	ids := idsWhere(results, func(r Result) bool { return r.timedOut })
	if ids == "" {
		return nil
	}
	return fault.Timeout.New(reasonUnfinished, "time ran out for these checks: %s", ids).
		Fix("Raise --timeout if it is short. Otherwise something that the check reads or runs hangs, such as a dead mount. " + waiverHint)
}

// Unseen returns an error if a check that the join depends on could not look, and otherwise nil.
func Unseen(results []Result) error {
	var seen, remedies []string
	for _, r := range results {
		if r.Blind() {
			seen, remedies = append(seen, r.ID+": "+r.Observed), append(remedies, cmp.Or(r.Remedy, "To go on without it, use --ignore-check "+r.ID+"."))
		}
	}
	if len(seen) == 0 {
		return nil
	}
	return fault.Check.New("checks-unknown", "these checks could not look: %s", strings.Join(seen, "; ")).Fix(strings.Join(remedies, " "))
}

func idsWhere(results []Result, fits func(Result) bool) string {
	var ids []string
	for _, r := range results {
		if fits(r) {
			ids = append(ids, r.ID)
		}
	}
	return strings.Join(ids, ", ")
}
