package sim

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/etcd"
)

// UseEtcd gives each etcd host a real member. Call it before any host registers.
func (c *Cluster) UseEtcd(members *etcd.Cluster) { c.locked(func() { c.etcd = members }) }

// addMember adds one member to a running cluster. rivals are the other etcd hosts of the same RKE run. RKE asks
// each of them for the member list and never gives up, and one that has not been added yet never answers.
func (c *Cluster) addMember(ctx context.Context, name string, rivals []string) error {
	var via string
	c.locked(func() {
		c.joining++
		c.stats.PeakJoining, via = max(c.stats.PeakJoining, c.joining), c.founder
	})
	defer c.locked(func() { c.joining-- })
	for _, rival := range slices.DeleteFunc(slices.Clone(rivals), func(rival string) bool { return rival == name }) {
		if _, err := c.etcd.Voters(ctx, rival); err != nil {
			return err
		}
	}
	return c.etcd.Add(ctx, via, name, c.Version != "", func(err error) {
		if strings.Contains(err.Error(), "too many learner members") {
			c.locked(func() { c.stats.LearnersRefused++ })
		}
	})
}

// startMembers returns how one run brings up the member of each of its etcd hosts. The lock must be held.
func (c *Cluster) startMembers(ctx context.Context, names []string) func(name string) error {
	switch {
	case c.etcd == nil || len(names) == 0:
		return func(string) error { return nil }
	case c.founder == "":
		c.founder = names[0]
		found := sync.OnceValue(func() error { return c.etcd.Found(ctx, names...) })
		return func(string) error { return found() }
	}
	return func(name string) error { return c.addMember(ctx, name, names) }
}

// reap removes the nodes that were deleted through the API. Like RKE, it checks no health between
// two of them, and wipes a host whether or not its member could be removed.
func (c *Cluster) reap(ctx context.Context) {
	for retry.Sleep(ctx, 25*time.Millisecond) == nil {
		var names []string
		var members *etcd.Cluster
		c.locked(func() {
			if !c.paused {
				names, members = slices.Clone(c.removing), c.etcd
			}
			c.recovering = len(names) > 0
		})
		if members != nil && len(names) > 0 {
			via := slices.DeleteFunc(members.Running(), func(name string) bool { return slices.Contains(names, name) })[0]
			for _, name := range names {
				_ = members.Remove(ctx, via, name)
				members.Kill(name)
			}
			c.forget(names)
			_ = members.Write(ctx, via)
		}
		c.forget(names)
	}
}

func (c *Cluster) forget(names []string) {
	for _, name := range names {
		if c.Version == "" {
			c.DeleteNode(name)
		}
		c.DeleteMachine(name)
	}
	c.locked(func() {
		c.removing = slices.DeleteFunc(c.removing, func(name string) bool { return slices.Contains(names, name) })
		maps.DeleteFunc(c.states, func(name, _ string) bool { return slices.Contains(names, name) })
	})
}
