package main

import (
	"context"
	"testing"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/status"
)

func TestOnlyAResultThatHoldsExitsZero(t *testing.T) {
	for name, c := range map[string]struct {
		result *agent.Move
		err    error
		fails  bool
	}{
		"no result":            {fails: true},
		"a result that is not": {result: &agent.Move{}, fails: true},
		"a result that holds":  {result: &agent.Move{DryRun: true}},
		"an excuse":            {err: errExcused},
	} {
		cmd := newApp().command(func(v *verb) {
			v.ownSettings = true
			runs(v, func(context.Context, agent.Options) (*agent.Move, error) { return c.result, c.err }, func(*table, *agent.Move) {})
		})
		if err := cmd.RunE(cmd, nil); (err != nil) != c.fails {
			t.Errorf("with %s, the verb ends with %v", name, err)
		}
	}
}

func TestResultThatSawNothingIsNoSuccess(t *testing.T) {
	for _, result := range []outcome{
		&join.Result{}, &agent.Move{}, &agent.Move{Joined: &join.Result{}}, &agent.Departure{}, &agent.Removal{}, &agent.Cleaned{}, &agent.Sealed{},
		&join.Report{}, &join.Staged{}, &status.Status{}, &agent.Repaired{}, &agent.LeaseSetup{}, &agent.Released{},
		&health.Report{}, &health.Diagnosis{}, &fleet.View{},
	} {
		if result.Unmet() == nil {
			t.Errorf("an empty %T counts as success", result)
		}
	}
}
