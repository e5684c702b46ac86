package cluster

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancher"
)

func TestRefuseOutage(t *testing.T) {
	// Each word is a zone, and each letter a Node: u is up, s is silent, n says that it is not ready, and a is absent.
	for zones, stops := range map[string]bool{
		"us": false, "uss": true, "uuuss": false, "uuusss": true, "unnn": false, "uaaaa": false,
		"uuu uuu sss": true, "uuu uuu ssu": false, "uuu uuu ss": false,
	} {
		var s Snapshot
		for i, zone := range strings.Fields(zones) {
			for _, letter := range zone {
				n := rancher.Node{}
				if ready := map[rune]string{'u': "True", 's': "Unknown", 'n': "False"}[letter]; ready != "" {
					n.Kube = &rancher.KubeNode{}
					n.Kube.Metadata.Labels = map[string]string{zoneLabel: string(rune('a' + i))}
					n.Kube.Status.Conditions = []rancher.Condition{{Type: "Ready", Status: ready}}
				}
				s.Nodes = append(s.Nodes, n)
			}
		}
		if err := (SweepRules{}).refuseOutage(s); (err != nil) != stops {
			t.Errorf("%s: want a stop: %t, got %v", zones, stops, err)
		}
	}
}

func TestASweepGoesByTheLabelsThatANodeHasNow(t *testing.T) {
	spot := labels.Set{"pool": "spot"}
	rules, n := SweepRules{Selector: spot.AsSelector()}, rancher.Node{Labels: spot}
	if !rules.selects(n) {
		t.Error("a Machine whose Node is absent is not selected by the labels that it registered with")
	}
	n.Kube = &rancher.KubeNode{}
	for _, now := range []labels.Set{spot, {"pool": "metal"}, {}} {
		if n.Kube.Metadata.Labels = now; rules.selects(n) != labels.Equals(now, spot) {
			t.Errorf("a Node that now has the labels %q is selected: %t", now, rules.selects(n))
		}
	}
}

func TestACutOffPoolStopsASweepWithNoMax(t *testing.T) {
	var s Snapshot
	for i := range 100 {
		pool, ready := "steady", "True"
		if i < 20 {
			pool, ready = "spot", "Unknown"
		}
		n := rancher.Node{Kube: &rancher.KubeNode{}}
		n.Kube.Metadata.Labels = map[string]string{"pool": pool}
		n.Kube.Status.Conditions = []rancher.Condition{{Type: "Ready", Status: ready}}
		s.Nodes = append(s.Nodes, n)
	}
	spot := labels.SelectorFromSet(labels.Set{"pool": "spot"})
	if err := (SweepRules{Selector: spot}).refuseOutage(s); fault.ReasonOf(err) != "too-many-down" {
		t.Errorf("want a stop, got %v", err)
	}
	if err := (SweepRules{Selector: spot, Max: 20}).refuseOutage(s); err != nil {
		t.Errorf("with --max: %v", err)
	}
}
