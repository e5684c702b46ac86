package fleet

import (
	"testing"
	"time"
)

func TestWhichRehearsalsShow(t *testing.T) {
	type reports = []Stored
	oneHost := func(r *Stored) { r.Host = "h" }
	rehearsed := func(age time.Duration) Stored { return said("a", WouldJoin, age, oneHost) }
	newNode := prod("a active")
	newNode[0].nodes[0].Created = now
	for name, c := range map[string]struct {
		reports  reports
		clusters []listing
		want     string
		prunable int
	}{
		"a running join stands":     {reports{rehearsed(0), said("a", Waiting, time.Minute, oneHost)}, nil, "1 waiting", 1},
		"a join that will retry":    {reports{rehearsed(0), said("a", Failed, time.Minute, oneHost, retrying)}, nil, "1 failed", 1},
		"a join that has a Machine": {reports{rehearsed(0), said("a", Failed, time.Minute, oneHost, registered)}, nil, "1 failed", 1},
		"a host that has left":      {reports{rehearsed(0), said("a", Left, time.Minute, oneHost)}, nil, "1 would join", 1},
		"it left after rehearsing":  {reports{rehearsed(time.Minute), said("a", Left, 0, oneHost)}, nil, "1 left", 2},
		"for another cluster":       {reports{rehearsed(0), said("a", Joined, time.Minute, oneHost, in("c-2"))}, nil, "1 joined, 1 would join", 0},
		"it replaces no namesake":   {reports{rehearsed(0), said("a", Failed, time.Minute)}, nil, "1 would join, 1 failed", 0},
		"a day old":                 {reports{rehearsed(25 * time.Hour)}, nil, "no hosts", 1},
		"since joined by a person":  {reports{rehearsed(time.Minute)}, newNode, "1 joined", 1},
		"a member":                  {reports{said("a", WouldJoin, 0, registered)}, prod("a active"), "1 joined", 1},
		"an older node has its name": {
			reports{said("a", WouldFail, 0, func(r *Stored) { r.FailedChecks = []string{"node-name"} })}, prod("a active"), "1 joined, 1 node-name", 0,
		},
	} {
		view := newView(merge(evidence{reports: c.reports, clusters: c.clusters, askedRancher: c.clusters != nil, began: now, now: now}), Filter{})
		if got := view.Sentence(); got != c.want || len(view.prunable) != c.prunable {
			t.Errorf("%s: %q with %d to prune, not %q with %d", name, got, len(view.prunable), c.want, c.prunable)
		}
	}
}

func TestDoctorWarnsOfAFailedHostWhoseClusterIsUnknown(t *testing.T) {
	reports := []Stored{said("a", Failed, 0, noCluster), said("b", Failed, 0, in("c-2"))}
	view := newView(merge(evidence{reports: reports, began: now, now: now}), Filter{Cluster: "c-1"})
	if told := view.aboutCluster(); len(told.Findings) > 0 || len(told.Warnings) != 1 || told.Warnings[0].Nodes[0] != "a" {
		t.Errorf("of the cluster: %+v", told)
	}
	if told := view.aboutNode("a"); len(told.Findings) != 1 || view.aboutNode("b").Known {
		t.Errorf("of the host: %+v", told)
	}
}
