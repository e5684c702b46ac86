//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/status"
)

func statusVerb(v *verb) {
	v.Use, v.Short = "status", "Show where the join stands"
	v.RunE = func(*cobra.Command, []string) error {
		saved, err := status.Read(v.app.root)
		if err != nil {
			return err
		}
		return show(v.app, saved, func(t *table) { t.status(saved) })
	}
}

func waitVerb(v *verb) {
	v.Use, v.Short = "wait", "Block until the join ends, and exit with its code"
	// Take the timeout from the flag alone, since the config may not have been written yet.
	v.ownSettings = true
	timeout := v.Flags().Duration("timeout", 30*time.Minute, "give up after `DURATION`")
	firstAttempt := v.Flags().Bool("first-attempt", false, "end at the first failure, even if the unit will try again")
	runs(v, func(ctx context.Context, _ agent.Options) (*status.Status, error) {
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		return status.Wait(ctx, v.app.root, v.app.log, *firstAttempt)
	}, (*table).status)
}

func (t *table) status(s *status.Status) {
	phase := s.Phase
	if s.Running {
		phase += " (running)"
	}
	t.field("Phase", phase)
	t.field("Host state", s.HostState)
	t.field("Node", s.NodeName)
	t.field("Cluster", strings.Join(strings.Fields(s.ClusterName+" "+s.ClusterID+" "+s.Server), " "))
	t.field("Waiting for", s.WaitingFor)
	t.field("Last error", s.LastError)
	t.field("Reason", s.Reason)
	t.field("Remedy", s.Remedy)
	if s.Running {
		t.field("Waiting since", moment(s.WaitingSince))
		t.field("In this phase since", moment(s.Since))
	} else if s.Outcome == nil {
		t.field("Last seen", moment(s.Since))
	}
	if s.Outcome != nil {
		t.field("As seen at", cmp.Or(moment(s.Since), "the time of the join")+"; for the present, run: nodegate health")
		t.outcome(s.Outcome)
	}
	if s.Attempts > 0 {
		t.field("Attempts", strconv.Itoa(s.Attempts))
	}
	t.field("Version", s.Version)
	var times []string
	for _, phase := range join.Phases() {
		if seconds, ok := s.PhaseSeconds[phase]; ok {
			times = append(times, fmt.Sprintf("%s %.1fs", phase, seconds))
		}
	}
	t.field("Time spent", strings.Join(times, ", "))
}

// moment gives a time and its age, or "" for the zero time.
func moment(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%s ago)", at.Local().Format("2006-01-02 15:04:05 MST"), duration.HumanDuration(max(0, time.Since(at))))
}
