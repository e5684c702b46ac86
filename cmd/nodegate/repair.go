package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/registration/rancher"
)

type repaired struct {
	*agent.Repaired
	Saved string `json:"saved,omitempty"`
}

func (a *app) repairCommand() *cobra.Command {
	o := agent.Options{Log: a.log}
	var node, dir string
	var yes bool
	cmd := &cobra.Command{
		Use:       "repair {ghost-node --node NAME | snapshot-request}",
		Short:     "Apply one named fix to a stuck cluster",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"ghost-node", "snapshot-request"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Settings, err = a.loadSettings(cmd, true); err != nil {
				return err
			}
			var result repaired
			result.Repaired, err = agent.Repair(cmd.Context(), o, args[0], node, func(r *rancher.Repair) error {
				fmt.Fprintf(os.Stderr, "%s\n  %s\n", oneLine(r.Object), oneLine(r.Change))
				if !yes {
					if err := ask(cmd.Context()); err != nil {
						return err
					}
				}
				result.Saved = filepath.Join(dir, "nodegate-"+args[0]+"-"+time.Now().UTC().Format("20060102-150405.000")+".json")
				return writeNew(result.Saved, r.Original)
			})
			if err != nil {
				return err
			}
			return conclude(a, result, nil, func(t *table) {
				t.field("Object", result.Object)
				t.field("Change", result.Change)
				t.field("Done; the original is in", result.Saved)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&node, "node", "", "the `NAME` of the node whose host is gone")
	flags.StringVar(&dir, "save-dir", ".", "save the object in `DIR` before changing it")
	flags.BoolVar(&o.DryRun, "dry-run", false, "show the change, and do not make it")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
