package main

import (
	"testing"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/internal/fault"
)

func TestVerbThatSkipsItsConclusionFails(t *testing.T) {
	a := newApp()
	root := &cobra.Command{Use: "nodegate", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(&cobra.Command{Use: "careless", RunE: func(*cobra.Command, []string) error { return nil }})
	a.requireConclusion(root)
	root.SetArgs([]string{"careless"})
	if err := root.Execute(); fault.KindOf(err) != fault.Unexpected {
		t.Errorf("a verb that looked at nothing ends with %v", err)
	}
}

func TestResultThatSawNothingIsNoSuccess(t *testing.T) {
	for _, result := range []outcome{
		&join.Result{}, &agent.Move{}, &agent.Move{Joined: &join.Result{}}, &agent.Departure{}, &agent.Removal{}, &agent.Cleaned{}, &agent.Sealed{},
		&join.Report{}, &join.Staged{}, &agent.Status{}, &agent.Repaired{}, &agent.LeaseSetup{}, &agent.Released{},
		&agent.HealthReport{}, &agent.Diagnosis{}, &agent.FleetView{},
	} {
		if result.Unmet() == nil {
			t.Errorf("an empty %T counts as success", result)
		}
	}
}
