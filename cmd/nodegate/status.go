package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show where the join stands", Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			status, err := agent.ReadStatus(a.root)
			if err != nil {
				return err
			}
			return show(a, status, func(t *table) { t.status(status) })
		},
	}
}

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "wait", Short: "Block until the join ends, and exit with its code", Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			// Take the timeout from the flag alone, since the config may not have been written yet.
			timeout := 30 * time.Minute
			if flag := cmd.Flag("timeout"); flag.Changed {
				if timeout, err = time.ParseDuration(flag.Value.String()); err != nil {
					return fault.New(fault.Usage, "--timeout: %w", err)
				}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			var last string
			status, err := agent.Wait(ctx, a.root, func(what string) {
				if what != last {
					a.log.Info("waiting for " + what)
				}
				last = what
			})
			if status == nil {
				return err
			}
			return showFailure(a, status, err, func(t *table) { t.status(status) })
		},
	}
}

func (t *table) status(s *agent.Status) {
	phase := s.Phase
	if s.Running {
		phase += " (running)"
	}
	t.field("Phase", phase)
	t.field("Host state", s.HostState)
	t.field("Node", s.NodeName)
	t.field("Cluster", strings.TrimSpace(s.ClusterID+" "+s.Server))
	t.field("Waiting for", s.WaitingFor)
	t.field("Last error", s.LastError)
	t.field("Remedy", s.Remedy)
	t.outcome(s.Outcome)
	var times []string
	for _, phase := range agent.Phases() {
		if seconds, ok := s.PhaseSeconds[phase]; ok {
			times = append(times, fmt.Sprintf("%s %.1fs", phase, seconds))
		}
	}
	t.field("Time spent", strings.Join(times, ", "))
}
