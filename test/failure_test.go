package test

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// This file holds the ways to require a failure. Exit codes and reasons are promised and wording is not, so a test looks
// at the words only where they are the point, as when a remedy must name a command or a message a file.

// loggedReason matches the end of the log's line for the error that ended a run.
var loggedReason = regexp.MustCompile(`(?m) \[([a-z0-9-]+)\]$`)

// reasonOf returns the reason that the log gives for the end of a run.
func reasonOf(r fleet.Result) (reason string) {
	for _, match := range loggedReason.FindAllStringSubmatch(r.Stderr, -1) {
		reason = match[1]
	}
	return reason
}

// expectFailure is expect for a run that must fail for that reason. The log must give it, and so must any JSON.
//
// Tests give a short --timeout to a run that is to give up. On a busy machine that can end the run before it has found the cause,
// so a run that has timed out for another reason gets one more try, with ample time.
func (h host) expectFailure(code int, reason string, r fleet.Result, clusters ...*sim.Cluster) fleet.Result {
	h.t.Helper()
	if r.Code == 6 && reasonOf(r) != reason && slices.Contains(r.Args(), "--timeout") {
		h.t.Logf("%s: trying again with more time, after %s", h.Name, h.expect(6, r, clusters...))
		r = r.Again("--timeout", "30s").Wait()
	}
	h.expect(code, r, clusters...)
	if reasonOf(r) != reason || strings.HasPrefix(r.Stdout, "{") && decode[struct{ Error struct{ Reason string } }](h.t, r).Error.Reason != reason {
		h.t.Fatalf("%s: want the reason %s, got %s", h.Name, reason, r)
	}
	return r
}

// fails runs a command that must end with the code and the reason.
func (h host) fails(code int, reason string, args ...string) fleet.Result {
	h.t.Helper()
	return h.expectFailure(code, reason, h.Start(args...).Wait())
}

// wantReason is fails with JSON output, which must be there.
func (h host) wantReason(code int, reason string, args ...string) fleet.Result {
	h.t.Helper()
	r := h.fails(code, reason, append(args, "-o", "json")...)
	kit.Contains(h.t, r.Stdout, `"`+reason+`"`)
	return r
}

func (h host) joinFails(code int, reason string, c *sim.Cluster, args ...string) fleet.Result {
	h.t.Helper()
	return h.expectFailure(code, reason, h.startJoin(c, args...).Wait(), c)
}

// refused runs a join that must fail and leave the host as it was.
func (h host) refused(code int, reason string, c *sim.Cluster, args ...string) (stderr string) {
	h.t.Helper()
	h.unchanged(func() { stderr = h.joinFails(code, reason, c, args...).Stderr }, stateDir)
	return stderr
}

// memberFails runs a join that must fail and change neither the host nor its cluster.
func (h host) memberFails(code int, reason string, c *sim.Cluster, args ...string) (stderr string) {
	h.t.Helper()
	writes := c.Stats().Writes
	if stderr = h.refused(code, reason, c, args...); c.Stats().Writes != writes {
		h.t.Fatal("a member's run wrote to the server")
	}
	return stderr
}

// cleanRefused runs a cleanup that must be refused and leave the host as it was.
func (h host) cleanRefused(reason string, args ...string) (stderr string) {
	h.t.Helper()
	h.unchanged(func() { stderr = h.fails(4, reason, append([]string{"clean", "--yes"}, args...)...).Stderr }, stateDir)
	return stderr
}

// stays runs a leave that must change nothing, here or in Rancher. The reason is empty for one that succeeds.
func (h host) stays(code int, reason string, c *sim.Cluster, args ...string) (output string) {
	h.t.Helper()
	before := len(c.Stats().Changes)
	h.unchanged(func() { output = h.expectFailure(code, reason, h.startLeave(c, args...).Wait(), c).String() }, stateDir)
	if changes := c.Stats().Changes; len(changes) != before {
		h.t.Fatal(changes)
	}
	return output
}
