package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// said returns the report of a host of the cluster c-1 that has reported only once, that long ago.
func said(name string, state State, age time.Duration, changes ...func(*Stored)) Stored {
	r := Stored{
		Report:  Report{Host: fmt.Sprint(name, age), NodeName: name, ClusterID: "c-1", State: state, Registered: state == Joined},
		Created: now.Add(-age), Written: now.Add(-age),
	}
	for _, change := range changes {
		change(&r)
	}
	return r
}

func failingClock(r *Stored) { r.FailedChecks = []string{"clock"} }
func retrying(r *Stored)     { r.Retrying = true }
func registered(r *Stored)   { r.Registered = true }
func sick(r *Stored)         { r.Health, r.Reason = &Health{}, "disk-full" }
func noCluster(r *Stored)    { r.ClusterID = "" }
func withToken(r *Stored)    { r.TokenFingerprint = "prod" }

// in puts a host into the cluster of that id, which is named prod.
func in(id string) func(*Stored) {
	return func(r *Stored) { r.ClusterID, r.ClusterName = id, "prod" }
}

func machine(name string) func(*Stored) {
	return func(r *Stored) { r.Machine = name }
}

// prod lists nodes that are given as "name state" or "name state machine".
func prod(nodes ...string) []listing {
	l := listing{id: "c-1", name: "prod", created: now.Add(-time.Hour)}
	for _, node := range nodes {
		words := append(strings.Fields(node), "")
		l.nodes = append(l.nodes, rancher.Node{NodeName: words[0], State: words[1], Machine: words[2], Worker: true})
	}
	return []listing{l}
}

func TestMerge(t *testing.T) {
	type reports = []Stored
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		reports  reports
		clusters []listing
		want     string
	}{
		"Rancher alone": {nil, prod("a active", "b registering", "c unavailable", "d removing", "e cordoned"),
			"2 joined, 1 leaving, 1 waiting: rancher-node-pending, 1 unhealthy: rancher-node-unavailable"},
		"reports alone": {reports{said("a", Joined, 90*day), said("b", Failed, 0, failingClock), said("c", Left, 9*day)}, nil,
			"1 left, 1 stale: report-unconfirmed, 1 failed: clock"},
		"a host is one row, whatever the case of its name": {reports{said("A", Joined, 0)}, prod("a active"), "1 joined"},
		"a host that knows no cluster finds its node":      {reports{said("a", Joined, 0, noCluster)}, prod("a active"), "1 joined"},
		"a joining host knows more than Rancher":           {reports{said("a", Failed, 0, registered)}, prod("a registering"), "1 failed"},
		"Rancher knows more than an old success": {reports{said("a", Joined, day)}, prod("a unavailable"),
			"1 unhealthy: rancher-node-unavailable"},
		"health knows more than Rancher":          {reports{said("a", Joined, 0, sick)}, prod("a active"), "1 unhealthy: disk-full"},
		"a host that wants a taken name is apart": {reports{said("a", Failed, 0)}, prod("a active"), "1 joined, 1 failed"},
		"two Machines with one name": {reports{said("a", Failed, 0, registered, machine("m2"))}, prod("a active m1", "a registering m2"),
			"1 joined, 1 failed"},
		"a deleted node":               {reports{said("a", Joined, 0)}, prod("b active"), "1 joined, 1 left: report-node-gone"},
		"an empty list proves nothing": {reports{said("a", Joined, 0)}, prod(), "1 stale: report-unconfirmed"},
		"silence": {reports{
			said("a", Waiting, 14*time.Minute), said("b", Waiting, 16*time.Minute), said("c", Failed, time.Hour, retrying),
			said("d", Failed, time.Hour), said("e", Failed, 2*day), said("f", Joined, time.Hour, sick),
		}, nil, "1 waiting, 4 stale: report-silent, 1 failed"},
		"a silent host whose node came up": {reports{said("a", Waiting, day, registered)}, prod("a active"), "1 joined"},
		"a rebuilt host": {reports{said("a", Failed, time.Hour), said("a", Joining, 0)}, nil,
			"1 joining, 1 stale: report-replaced"},
		"a failed clone does not replace a member": {reports{said("a", Joined, time.Minute), said("a", Failed, 0)}, nil, "1 joined, 1 failed"},
		"an earlier cluster of the name": {reports{said("a", Joined, 0, in("c-0")), said("b", Failed, 0, in("c-0"))}, prod("a registering"),
			"2 left: report-cluster-gone, 1 waiting: rancher-node-pending"},
		"an earlier cluster, known only by name": {reports{said("a", Failed, 2*time.Hour, in(""), registered), said("b", Failed, 0, in(""))},
			prod("a active"), "1 joined, 1 left: report-cluster-gone, 1 failed"},
		"an earlier cluster, by the reports alone": {reports{
			said("a", Joined, 2*time.Minute, in("c-0")), said("b", Joined, time.Minute, in("c-1")), said("c", Failed, 0, in("c-2")),
		}, nil, "1 joined, 1 left: report-cluster-gone, 1 failed"},
		"a cluster that Rancher has not listed": {reports{said("a", Joined, 0)}, []listing{}, "1 stale: report-unconfirmed"},
		"a cluster that Rancher cannot reach":   {nil, []listing{{disconnected: true, nodes: prod("a active")[0].nodes}}, "1 stale: cluster-out-of-reach"},
		"a damaged report":                      {reports{{Unreadable: true, Written: now}}, nil, "1 stale: report-unreadable"},
	} {
		if got := newView(merge(evidence{reports: c.reports, askedRancher: c.clusters != nil, clusters: c.clusters, began: now, now: now}), Filter{}).Sentence(); got != c.want {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
}

func TestFilters(t *testing.T) {
	rows := merge(evidence{now: now, clusters: prod("web-1 active", "db-1 active"), reports: []Stored{
		said("web-2", Failed, 0, failingClock, withToken), said("lost", Failed, 0, noCluster),
		said("early", Failed, 0, noCluster, withToken), said("web-1", Waiting, time.Hour, registered),
	}})
	for want, filter := range map[string]Filter{
		"db-1 web-1 early web-2": {Cluster: "prod"},
		"":                       {Cluster: "other"},
		"early web-2":            {command: joinCommand{TokenFingerprint: "prod"}},
		"web-1 web-2":            {Names: []string{"web-*"}},
		"web-2":                  {Reasons: []string{"clock"}, States: []string{"failed", "joined"}},
		"db-1 web-1":             {Roles: []string{"worker"}},
		"web-1":                  {States: []string{"stale"}},
	} {
		var got []string
		for _, h := range newView(rows, filter).Hosts {
			got = append(got, h.NodeName)
		}
		if strings.Join(got, " ") != want || filter.validate() != nil {
			t.Errorf("%+v: want %s, got %v", filter, want, got)
		}
	}
	for _, filter := range []Filter{{States: []string{"fine"}}, {Roles: []string{"master"}}, {Names: []string{"["}}} {
		if fault.KindOf(filter.validate()) != fault.Usage {
			t.Errorf("%+v was accepted", filter)
		}
	}
}

func TestReached(t *testing.T) {
	joined, failed, failing := Host{State: Joined}, Host{State: Failed}, Host{State: Failed, Retrying: true}
	for name, c := range map[string]struct {
		view        View
		done, final bool
	}{
		"enough":                       {View{judged: []Host{joined, joined}}, true, false},
		"enough, and a spare failed":   {View{judged: []Host{joined, joined, failed}}, true, false},
		"too few":                      {View{judged: []Host{joined, {State: Left}, {State: Unhealthy}}}, false, false},
		"one will try again":           {View{judged: []Host{joined, failing}}, false, false},
		"one has failed for good":      {View{judged: []Host{joined, failed}}, false, true},
		"enough, with a source unread": {View{judged: []Host{joined, joined}, Unread: []string{"down"}}, false, false},
	} {
		if err := c.view.reached(2); (err == nil) != c.done || fault.Final(err) != c.final {
			t.Errorf("%s: want done=%t and final=%t, got %v", name, c.done, c.final, err)
		}
	}
}

func TestUnmet(t *testing.T) {
	joined, failed, left := said("a", Joined, 0), said("b", Failed, 0), said("c", Left, 0)
	for name, c := range map[string]struct {
		reports []Stored
		filter  Filter
		want    fault.Reason
	}{
		"all well":                     {[]Stored{joined, left}, Filter{}, ""},
		"none in the state asked for":  {[]Stored{joined}, Filter{States: []string{"failed"}}, ""},
		"a state hides a failed host":  {[]Stored{joined, failed}, Filter{States: []string{"joined"}}, "fleet-not-well"},
		"no host":                      {nil, Filter{}, "fleet-empty"},
		"every host has left":          {[]Stored{left}, Filter{}, "fleet-empty"},
		"no host of the cluster named": {[]Stored{joined}, Filter{Cluster: "prdo"}, "fleet-empty"},
	} {
		if err := newView(merge(evidence{reports: c.reports, began: now, now: now}), c.filter).Unmet(); fault.ReasonOf(err) != c.want {
			t.Errorf("%s: want the reason %q, got %v", name, c.want, err)
		}
	}
}
