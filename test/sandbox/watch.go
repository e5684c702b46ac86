package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/sim"
)

// removed is the state of a node that Rancher no longer lists.
const removed = "removed"

// change is a node's new state in Rancher.
type change struct{ cluster, node, state string }

func (c change) String() string {
	return fmt.Sprintf("%s  %s: %q is %s", time.Now().Format(time.TimeOnly), c.cluster, c.node, c.state)
}

// watch reports each change to the clusters' nodes until ctx ends.
func watch(ctx context.Context, clusters []*sim.Cluster, report func(change)) {
	known := map[*sim.Cluster]map[string]string{}
	for retry.Sleep(ctx, 50*time.Millisecond) == nil {
		for _, c := range clusters {
			before, now := known[c], c.NodeStates()
			for _, node := range slices.Sorted(maps.Keys(now)) {
				if now[node] != before[node] {
					report(change{c.Name, node, now[node]})
				}
			}
			for _, node := range slices.Sorted(maps.Keys(before)) {
				if now[node] == "" {
					report(change{c.Name, node, removed})
				}
			}
			known[c] = now
		}
	}
}
