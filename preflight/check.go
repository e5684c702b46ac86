// Package preflight checks whether a host is fit to join a cluster, and mends what is safe to mend.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// checkTimeout bounds the first try of a check.
const checkTimeout = 10 * time.Second

// Status is how a check ended.
type Status string

// The statuses.
const (
	Pass     Status = "pass"
	Warn     Status = "warn"
	Fail     Status = "fail"
	Unproven Status = "unknown"
	Skipped  Status = "skipped"
)

// Result is one check's verdict.
type Result struct {
	ID       string `json:"id"`
	Status   Status `json:"status"`
	Observed string `json:"observed"`
	Remedy   string `json:"remedy"`
	// Fix says what "check --fix" would do about it, and Fixed what was done.
	Fix   string `json:"fix,omitempty"`
	Fixed string `json:"fixed,omitempty"`

	// apply carries out Fix, and returns what it did.
	apply    func(context.Context) (string, error)
	timedOut bool
	// excused marks a result that the verdict can do without if it is unknown.
	excused bool
}

// Blind reports whether the check could not look at something that the join depends on.
func (r Result) Blind() bool { return r.Status == Unproven && !r.excused }

// withFix returns the result with a fix that nodegate can apply.
func (r Result) withFix(description string, apply func(context.Context) (string, error)) Result {
	r.Fix, r.apply = description, apply
	return r
}

// Subject is the host and the join that the checks judge.
type Subject struct {
	Root hostfs.Root
	// Docker is nil on a host that has none.
	Docker *docker.Client
	Host   *inventory.Host

	// RKE1 is false for the system-agent method.
	RKE1  bool
	Roles []string
	// Any of these is empty if it is not known.
	Server, NodeName, Address, InternalAddress string
	KubernetesVersion                          string
	// AddressChosen means that the settings name the address.
	AddressChosen bool
	// Env is what Rancher's agent will get.
	Env              map[string]string
	KubeletHealthURL string
	DockerVersions   []string
	// TemplateHostname is that of the machine that this one was cloned from, and SharedMachineID is set if it kept that one's id.
	TemplateHostname string
	SharedMachineID  bool
	// Skew is how far this host's clock is ahead of the server's, if SkewKnown.
	Skew      time.Duration
	SkewKnown bool

	// Occupied means that a cluster's services are here by right, or are about to be cleaned away.
	Occupied bool
	Ignore   []string

	// AgentImage is the image in an RKE1 join command. PinnedCA means that Rancher's installer will verify a CA checksum.
	AgentImage string
	PinnedCA   bool
	// Plan is nil until Rancher has made this host's plan.
	Plan *node.Plan
	// Network is the cluster's pod network, as far as Rancher's API has told it.
	Network node.Network
	// Extra names the optional sets of checks to run, and Fixes the checks whose optional fixes may be applied.
	Extra, Fixes []string
	// Strict makes every warning a failure.
	Strict bool

	engine engineAnswer
}

type check struct {
	id string
	// needs names the checks whose failure would only repeat itself here.
	needs []string
	// applies is nil for a check of every host.
	applies func(*Subject) bool
	run     func(context.Context, *Subject) Result
	// byPlan means that the verdict depends on something that the plan tells, so the check runs again when that arrives.
	byPlan bool
	// optionalFix means that the fix changes something that a site may have set on purpose, so it is applied only if asked for.
	optionalFix bool
	// advice means that the check can only warn, so the join does not depend on what it sees.
	advice bool
}

func passed(format string, args ...any) Result {
	return Result{Status: Pass, Observed: fmt.Sprintf(format, args...)}
}

func skipped(why string) Result { return Result{Status: Skipped, Observed: why} }

func unproven(why string) Result { return Result{Status: Unproven, Observed: why} }

func warned(observed, remedy string) Result {
	return Result{Status: Warn, Observed: observed, Remedy: remedy}
}

func failed(observed, remedy string) Result {
	return Result{Status: Fail, Observed: observed, Remedy: remedy}
}

// Validate refuses a name in Ignore, Extra or Fixes that means nothing.
func (s *Subject) Validate() error {
	all, fixable := []string{"all"}, []string{"all"}
	for _, c := range checks {
		all = append(all, c.id)
		if c.optionalFix {
			fixable = append(fixable, c.id)
		}
	}
	builtIn := slices.DeleteFunc(slices.Clone(s.Ignore), func(id string) bool { return strings.HasPrefix(id, sitePrefix) })
	return cmp.Or(
		needKnown(builtIn, all, "check %q to ignore"), needKnown(s.Extra, extraSets, "set of extra checks named %q"),
		needKnown(s.Fixes, fixable, "optional fix for %q"))
}

func needKnown(ids, known []string, what string) error {
	for _, id := range ids {
		if !slices.Contains(known, id) {
			return fault.Usage.New("unknown-check", "there is no "+what, id).Fix("The ids are: " + strings.Join(known, ", ") + ".")
		}
	}
	return nil
}

// due returns the checks of this round. Once there is a plan, those are only the ones that it bears on.
func (s *Subject) due() []check {
	if s.Plan != nil {
		return slices.DeleteFunc(slices.Clone(checks), func(c check) bool { return !c.byPlan })
	}
	return slices.Concat(checks, siteChecks(s))
}

// Check runs every check at once, each with a time limit. A waived check still runs, and its failure becomes a warning.
func (s *Subject) Check(ctx context.Context) []Result {
	due := s.due()
	results := make([]Result, len(due))
	done, index := make([]chan struct{}, len(due)), map[string]int{}
	for i, c := range due {
		done[i], index[c.id] = make(chan struct{}), i
	}
	for i, c := range due {
		go func() {
			defer close(done[i])
			for _, need := range c.needs {
				at, isDue := index[need]
				if !isDue {
					continue
				}
				<-done[at]
				if cause := results[at]; cause.Status == Fail && cause.apply == nil || cause.Status == Skipped && cause.Observed == hidden {
					results[i] = Result{ID: c.id, Status: Skipped, Observed: hidden}
					return
				}
			}
			results[i] = s.runOne(ctx, c, checkTimeout)
		}()
	}
	for i := range due {
		<-done[i]
	}
	return results
}

// Settle is Check for a caller that needs every answer. It tries each check that ran out of time again, until ctx ends.
func (s *Subject) Settle(ctx context.Context) []Result { return s.finish(ctx, s.Check(ctx)) }

// finish repeats the checks that ran out of time, with twice the time for each new try, so that one which is only slow gets
// through. It stops at a failure that no fix mends, since no other answer could change the verdict.
func (s *Subject) finish(ctx context.Context, results []Result) []Result {
	due := s.due()
	for limit := 2 * checkTimeout; ctx.Err() == nil && s.Unfixable(results) == nil; limit *= 2 {
		late := idsWhere(results, func(r Result) bool { return r.timedOut })
		if late == "" {
			break
		}
		retry.Say(ctx, reasonUnfinished, "these checks to answer: "+late)
		var tries sync.WaitGroup
		for i, r := range results {
			if at := slices.IndexFunc(due, func(c check) bool { return c.id == r.ID }); r.timedOut && at >= 0 {
				tries.Go(func() {
					results[i] = s.runOne(ctx, due[at], limit)
					results[i].Fixed = r.Fixed
				})
			}
		}
		tries.Wait()
		retry.Say(ctx, "", "")
	}
	return results
}

const hidden = "a check that it depends on failed"

func listed(ids []string, id string) bool {
	return slices.Contains(ids, id) || slices.Contains(ids, "all")
}

func (s *Subject) runOne(ctx context.Context, c check, limit time.Duration) (r Result) {
	if c.applies != nil && !c.applies(s) {
		return Result{ID: c.id, Status: Skipped, Observed: "not for this join method, role or cluster"}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answer := make(chan Result, 1)
	go func() { answer <- c.run(ctx, s) }()
	select {
	case r = <-answer:
	case <-ctx.Done():
	}
	// Under --root only files are asked about, and what belongs to a running system is not.
	r.excused = !s.Root.Live() || c.advice && !s.Strict
	if ctx.Err() != nil {
		// What a check makes of being cut off says nothing about the host.
		r = Result{Status: Unproven, Observed: "time ran out before it had an answer", timedOut: true}
	}
	r.ID = c.id
	return s.weigh(r)
}

// weigh applies Strict and the waivers to a result.
func (s *Subject) weigh(r Result) Result {
	switch waived := listed(s.Ignore, r.ID); {
	case waived && r.Status == Fail:
		r.Status, r.Observed = Warn, r.Observed+" (failure ignored)"
		fallthrough
	case waived:
		r.Fix, r.apply, r.timedOut, r.excused = "", nil, false, true
	case s.Strict && r.Status == Warn:
		r.Status = Fail
	}
	return r
}

// Unfixable returns the error for the failures that Fix would not mend, or nil.
func (s *Subject) Unfixable(results []Result) error {
	return Failure(slices.DeleteFunc(slices.Clone(results), s.Fixable))
}

// Fixable reports whether Fix would act on a result.
func (s *Subject) Fixable(r Result) bool {
	i := slices.IndexFunc(checks, func(c check) bool { return c.id == r.ID })
	return r.apply != nil && i >= 0 && (!checks[i].optionalFix || listed(s.Fixes, r.ID))
}

// Fix applies the fixes that are safe or were asked for, in order. It judges again what each has changed, and returns the
// results as they then are.
func (s *Subject) Fix(ctx context.Context, results []Result) []Result {
	for _, c := range checks {
		i := slices.IndexFunc(results, func(r Result) bool { return r.ID == c.id })
		if i < 0 {
			continue
		}
		// One fix can bring up the next, as a module brings its sysctls.
		if slices.ContainsFunc(results, func(r Result) bool { return r.Fixed != "" && slices.Contains(c.needs, r.ID) }) {
			results[i] = s.runOne(ctx, c, checkTimeout)
		}
		if !s.Fixable(results[i]) {
			continue
		}
		done, err := results[i].apply(ctx)
		results[i] = s.runOne(ctx, c, checkTimeout)
		results[i].Fixed = done
		if err != nil {
			results[i].Observed += fmt.Sprintf(" (the fix failed: %v)", err)
		}
		// The warning was only a warning because the join would mend it, and a program has now refused to.
		if errors.As(err, new(*exec.ExitError)) && !c.optionalFix && results[i].Status == Warn {
			results[i] = Result{ID: c.id, Status: Fail, Observed: results[i].Observed, Remedy: "Mend what the fix reports.", Fixed: done}
		}
	}
	return s.finish(ctx, results)
}
