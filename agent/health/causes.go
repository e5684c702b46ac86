//go:build linux

package health

import (
	"slices"

	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file tells a cause from its consequences.

// chains lists checks that depend on each other, each with the deepest first. The way to Rancher is apart from Kubernetes,
// since each works without the other.
var chains = [][]string{
	{"saved", "rancher", "record", "agent", "plan"},
	{"address", "certificates", "servers", "kubernetes", "kubelet", "plan", "node"},
}

// fold marks each check that only shows the effect of another one. In a chain, the cause is the first failure that says
// something of its own, or else the first failure. A second failure that says something else stays a cause too.
func fold(all []Check) {
	for _, chain := range chains {
		var troubled []*Check
		for _, id := range chain {
			i := slices.IndexFunc(all, func(c Check) bool { return c.ID == id })
			if i >= 0 && all[i].Because == "" && (all[i].Status == preflight.Fail || all[i].Status == preflight.Unproven) {
				troubled = append(troubled, &all[i])
			}
		}
		at := slices.IndexFunc(troubled, func(c *Check) bool { return c.Status == preflight.Fail && !c.follows })
		if at < 0 {
			at = slices.IndexFunc(troubled, func(c *Check) bool { return c.Status == preflight.Fail })
		}
		for i, c := range troubled {
			if at >= 0 && i != at && explains(troubled[at], c, i > at) {
				c.Because, c.Remedy = troubled[at].ID, ""
			}
		}
	}
}

// explains reports whether one check accounts for another of its chain. later means that the other depends on it.
func explains(cause, other *Check, later bool) bool {
	switch {
	case other.Status == preflight.Unproven:
		return later && other.Observed != notLive
	case cause.ID == "saved" && other.ID == "rancher":
		return true
	case other.ID == "plan" && (cause.ID == "saved" || cause.ID == "rancher" || cause.ID == "agent"):
		// A plan that could be read fails for what is on the node.
		return false
	case cause.ID == "plan" && other.ID == "agent":
		return false
	}
	return other.follows || other.Reason == cause.Reason && other.Reason != "program-down"
}

// causes returns the failures that no other check accounts for. Those that say something of their own come first.
func (r *Report) causes() (own, vague []Check) {
	for _, c := range r.Checks {
		switch {
		case c.Status != preflight.Fail || c.Because != "":
		case c.follows:
			vague = append(vague, c)
		default:
			own = append(own, c)
		}
	}
	return own, vague
}

// CausesFirst returns the checks with each cause before its consequences, and all of those before the rest.
func (r *Report) CausesFirst() (ordered []Check) {
	for _, cause := range slices.Concat(r.causes()) {
		ordered = append(append(ordered, cause), r.consequences(cause)...)
	}
	rest := slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool {
		return slices.ContainsFunc(ordered, func(listed Check) bool { return listed.ID == c.ID })
	})
	return append(ordered, rest...)
}

func (r *Report) consequences(cause Check) []Check {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Because != cause.ID })
}

func failedBy(cause node.Cause) Check {
	c := failed(cause.Reason, cause.Seen, cause.Remedy)
	c.follows = cause.Follows
	return c
}

// following marks a failure that many causes would bring about.
func following(c Check) Check {
	c.follows = true
	return c
}
