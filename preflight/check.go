package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/inventory"
)

const checkTimeout = 10 * time.Second

// Status is how a check ended.
type Status string

// The statuses. Only a failure stops a join.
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
	// Fixed says what was done about it.
	Fixed string `json:"fixed,omitempty"`

	// fix is a remedy that is safe to apply unasked. It returns what it did.
	fix func(context.Context) (string, error)
}

// Subject is the host and the join that the checks judge.
type Subject struct {
	Root hostfs.Root
	// Docker is nil on a host that has none.
	Docker *engine.Client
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
}

type check struct {
	id string
	// needs names the checks whose failure would only repeat itself here.
	needs []string
	// applies is nil for a check of every host.
	applies func(*Subject) bool
	run     func(context.Context, *Subject) Result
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

// ValidateIgnored refuses a waiver that names no check, which would otherwise waive nothing without a word.
func ValidateIgnored(ids []string) error {
	known := []string{"all"}
	for _, c := range checks {
		known = append(known, c.id)
	}
	for _, id := range ids {
		if !slices.Contains(known, id) {
			return fault.New(fault.Usage, "there is no check %q to ignore", id).Fix("The ids are: " + strings.Join(known, ", ") + ".")
		}
	}
	return nil
}

// Check runs every check at once, each with a time limit. A waived check still runs, and its failure becomes a warning.
func (s *Subject) Check(ctx context.Context) []Result {
	results := make([]Result, len(checks))
	done, index := make([]chan struct{}, len(checks)), map[string]int{}
	for i, c := range checks {
		done[i], index[c.id] = make(chan struct{}), i
	}
	for i, c := range checks {
		go func() {
			defer close(done[i])
			for _, need := range c.needs {
				<-done[index[need]]
				if cause := results[index[need]]; cause.Status == Fail || cause.Status == Skipped && cause.Observed == hidden {
					results[i] = Result{ID: c.id, Status: Skipped, Observed: hidden}
					return
				}
			}
			results[i] = s.runOne(ctx, c)
		}()
	}
	for i := range checks {
		<-done[i]
	}
	return results
}

const hidden = "a check that it depends on failed"

func (s *Subject) runOne(ctx context.Context, c check) (r Result) {
	if c.applies != nil && !c.applies(s) {
		return Result{ID: c.id, Status: Skipped, Observed: "not for this join method or role"}
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	answer := make(chan Result, 1)
	go func() { answer <- c.run(ctx, s) }()
	select {
	case r = <-answer:
	case <-ctx.Done():
		r = unproven(fmt.Sprintf("no answer within %s", checkTimeout))
	}
	r.ID = c.id
	if r.Status == Fail && (slices.Contains(s.Ignore, c.id) || slices.Contains(s.Ignore, "all")) {
		r.Status, r.Observed = Warn, r.Observed+" (failure ignored)"
	}
	return r
}

// Fix applies the safe fixes in order, and returns the results as they then are.
func (s *Subject) Fix(ctx context.Context, results []Result) []Result {
	for i, c := range checks {
		// One fix can bring up the next: a module brings its sysctls.
		if slices.ContainsFunc(results[:i], func(r Result) bool { return r.Fixed != "" && slices.Contains(c.needs, r.ID) }) {
			results[i] = s.runOne(ctx, c)
		}
		if results[i].fix == nil || slices.Contains(s.Ignore, c.id) {
			continue
		}
		done, err := results[i].fix(ctx)
		results[i] = s.runOne(ctx, c)
		if results[i].Fixed = done; err != nil {
			results[i].Observed += fmt.Sprintf(" (the fix failed: %v)", err)
		}
	}
	return results
}

// Failure is the error for the checks that failed, or nil.
func Failure(results []Result) error {
	var seen, remedies []string
	for _, r := range results {
		if r.Status == Fail {
			seen, remedies = append(seen, r.ID+": "+r.Observed), append(remedies, r.Remedy)
		}
	}
	if len(seen) == 0 {
		return nil
	}
	return fault.New(fault.Check, "a check failed: %s", strings.Join(seen, "; ")).
		Fix(strings.Join(remedies, " ") + " To go on regardless, use --ignore-check ID.")
}
