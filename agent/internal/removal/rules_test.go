package removal

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration/rancherapi"
)

// nodesOf reads a list such as "a:ecw b:e:unavailable", which gives each node's name, the initials of its roles, and its state.
func nodesOf(list string) (nodes rancherapi.Nodes) {
	for item := range strings.FieldsSeq(list) {
		parts := strings.Split(item+":active", ":")
		has := func(initial string) bool { return strings.Contains(parts[1], initial) }
		nodes = append(nodes, rancherapi.Node{
			NodeName: parts[0], Machine: "custom-" + item, State: parts[2], Etcd: has("e"), ControlPlane: has("c"), Worker: has("w"),
		})
	}
	return nodes
}

func TestMayLeave(t *testing.T) {
	hasRun := Rules{KubernetesHasRun: true, HasEtcdData: true}
	for _, c := range []struct {
		// The first node is the one that leaves.
		nodes string
		rules Rules
		want  fault.Reason
	}{
		{"a:e b:e c:e", hasRun, ""},
		{"a:e:unavailable b:e c:e", hasRun, ""},
		{"a:e b:e:unavailable c:e", hasRun, "quorum-at-risk"},
		{"a:e b:e:unavailable c:e", Rules{KubernetesHasRun: true, Force: true}, "quorum-at-risk"},
		{"a:e b:e:unavailable c:e d:e", hasRun, ""},
		{"a:e b:e", hasRun, "etcd-two-members"},
		{"a:e b:e c:e:registering", hasRun, "etcd-two-members"},
		{"a:e b:e", Rules{KubernetesHasRun: true, Force: true}, ""},
		{"a:w b:ec", hasRun, "last-of-role"},
		{"a:w b:w:draining", hasRun, "last-of-role"},
		{"a:e:registering b:e", hasRun, "etcd-member-half-joined"},
		{"a:ecw:registering", Rules{}, ""},
		{"a:c b:c", Rules{KubernetesHasRun: true, LeaseMissing: true}, "lease-missing"},
	} {
		nodes := nodesOf(c.nodes)
		if got := fault.ReasonOf(c.rules.MayLeave(nodes[0], nodes[1:])); got != c.want {
			t.Errorf("%s under %+v: want %q, got %q", c.nodes, c.rules, c.want, got)
		}
	}
}

func TestSeveralNodesAreOrderedAndJudgedTogether(t *testing.T) {
	all := nodesOf("e1:e c1:c w1:w w2:w:unavailable e2:e:unavailable e3:e e4:e e5:ecw")
	leaving := all[:5].Where(func(rancherapi.Node) bool { return true })
	Order(leaving)
	if got := leaving.Names(); got != "e2, w2, w1, c1, e1" {
		t.Errorf("the order is %s", got)
	}
	rules := func(rancherapi.Node) Rules { return Rules{KubernetesHasRun: true} }
	if err := Rehearse(&rancherapi.Cluster{}, all, leaving, rules); err != nil {
		t.Error(err)
	}
	// Each of these could go alone.
	if err := Rehearse(&rancherapi.Cluster{}, all, append(leaving, all[5], all[6]), rules); fault.ReasonOf(err) != "etcd-two-members" {
		t.Error(err)
	}
}

func TestFindRefusesANameThatFitsTwoNodes(t *testing.T) {
	nodes := nodesOf("a:w A:w:registering")
	if _, err := Find(nodes, "a"); fault.ReasonOf(err) != "node-name-ambiguous" {
		t.Error(err)
	}
	if node, err := Find(nodes, nodes[1].Machine); err != nil || node.State != "registering" {
		t.Error(node, err)
	}
}

func TestRecoveryWaitsOnlyForNodesThatARemovalMayHaveHarmed(t *testing.T) {
	r := Removal{AlreadyDown: []string{"old"}}
	for nodes, want := range map[string]string{
		"a:ecw":                     "(it is updating)",
		"a:ecw b:e:unavailable":     "b is unavailable",
		"a:ecw b:w:registering":     "",
		"a:ecw old:ec:unavailable ": "",
	} {
		err := r.judgeUnwell(&rancherapi.Cluster{State: "updating"}, nodesOf(nodes))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", nodes, err)
		}
	}
}
