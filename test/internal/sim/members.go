package sim

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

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
		c.stats.PeakJoining, via = max(c.stats.PeakJoining, c.joining), cmp.Or(c.etcd.LiveVoter(), c.founder)
		c.noteChanging()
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

// noteChanging counts the etcd nodes that are joining or being deleted now, and keeps the peak.
func (c *Cluster) noteChanging() {
	changing := c.joining
	for _, m := range c.machines() {
		if m.Etcd && m.deleting {
			changing++
		}
	}
	for _, n := range c.listKubeNodes() {
		// A Node that goes with its Machine has been counted.
		byItself := n.deleting && !(n.machine.deleting && n.machine.alive())
		if n.etcd && (byItself || slices.Contains(c.removing, n.name)) {
			changing++
		}
	}
	c.stats.PeakChanging = max(c.stats.PeakChanging, changing)
}
