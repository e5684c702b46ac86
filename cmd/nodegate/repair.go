package main

import (
	"context"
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

func repairVerb(v *verb) {
	v.Use, v.Short = "repair {ghost-node --node NAME | snapshot-request}", "Apply one named fix to a stuck cluster"
	v.Args, v.ValidArgs = cobra.ExactArgs(1), []string{"ghost-node", "snapshot-request"}
	v.takes(clusterFlags, timeoutFlag)
	v.takesDryRun("show the change, and do not make it")
	v.takesYes()
	node := v.Flags().String("node", "", "the `NAME` of the node whose host is gone")
	dir := v.Flags().String("save-dir", ".", "save the object in `DIR` before changing it")
	runs(v, func(ctx context.Context, o agent.Options) (*repaired, error) {
		fix, saved := v.Flags().Arg(0), ""
		result, err := agent.Repair(ctx, o, fix, *node, func(r *rancher.Repair) error {
			// The change is shown with --yes too, so that a log has it even if the run is cut off.
			fmt.Fprintf(os.Stderr, "%s\n  %s\n", oneLine(r.Object), oneLine(r.Change))
			if err := v.confirm(func(*table) {}); err != nil {
				return err
			}
			saved = filepath.Join(*dir, "nodegate-"+fix+"-"+time.Now().UTC().Format("20060102-150405.000")+".json")
			return writeNew(saved, r.Original)
		})
		if err != nil {
			return nil, err
		}
		return &repaired{result, saved}, nil
	}, func(t *table, result *repaired) {
		t.field("Object", result.Object)
		t.field("Change", result.Change)
		t.field("Done; the original is in", result.Saved)
	})
}
