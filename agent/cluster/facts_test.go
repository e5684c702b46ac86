package cluster

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

// server returns a healthy RKE2 etcd node, whose Machine is named m-NAME.
func server(t *testing.T, name string) rancher.Node {
	t.Helper()
	n := liveNode(t, name, "")
	n.Etcd, n.ControlPlane, n.Machine, n.MachineUID = true, true, "m-"+name, "uid-"+name
	n.MachineStatus = &rancher.MachineStatus{UID: n.MachineUID, NodeRef: name, Reconciled: true}
	return n
}

func TestAReadyKubeletShowsNoHealthyMember(t *testing.T) {
	for name, c := range map[string]struct {
		waiting, cluster, voter string
		want                    Fact
	}{
		"all is well":                         {voter: "True", want: Yes},
		"its etcd probe fails":                {waiting: "waiting for probes: calico, etcd", voter: "True", want: No},
		"only the cluster's message says so":  {cluster: "configuring etcd node(s) m-a: waiting for probes: etcd", want: No},
		"only etcd's leader says so":          {voter: "False", want: No},
		"its API server is down, as on K3s":   {waiting: "waiting for probes: kube-apiserver", want: Unknown},
		"it is applying a new plan":           {waiting: "waiting for plan to be applied", want: Unknown},
		"an unrelated probe fails":            {waiting: "waiting for probes: kube-scheduler", want: Yes},
		"the planner is stuck on another":     {cluster: "configuring bootstrap node(s) m-init: waiting for probes: etcd", want: Unknown},
		"it waits for a worker":               {cluster: "waiting for at least one control plane, etcd, and worker node to be registered", want: Unknown},
		"it is stuck on the node that leaves": {cluster: "configuring bootstrap node(s) m-leaving: waiting for probes: etcd", want: Yes},
	} {
		n := server(t, "a")
		n.MachineStatus.Waiting, n.MachineStatus.Reconciled = c.waiting, c.waiting == ""
		n.Kube.Status.Conditions = append(n.Kube.Status.Conditions, rancher.Condition{Type: "EtcdIsVoter", Status: c.voter})
		s := Snapshot{Cluster: &rancher.Cluster{TransitioningMessage: c.cluster}, roster: newRoster(rancher.Nodes{n})}
		if got := s.facts(server(t, "leaving"), nil).Others[0].serves(role.Etcd); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestAnRKE1ComplaintThatNamesNoMemberLeavesAllUnproven(t *testing.T) {
	s := Snapshot{Cluster: new(decode[rancher.Cluster](t, `{"rancherKubernetesEngineConfig": {}}`))}
	for _, address := range []string{"192.0.2.1", "192.0.2.11"} {
		n := liveNode(t, address, "")
		n.Etcd, n.IPAddress = true, address
		s.Nodes = append(s.Nodes, n)
	}
	for fault, want := range map[string][2]Fact{
		`etcd-1: Get "https://192.0.2.11:2379/health": connection refused`: {Yes, No},
		"etcd-1: context deadline exceeded":                                {Unknown, Unknown},
	} {
		s.etcdFaults = []string{fault}
		if got := [2]Fact{s.rke1Etcd(s.Nodes[0]), s.rke1Etcd(s.Nodes[1])}; got != want {
			t.Errorf("%s: got %v, want %v", fault, got, want)
		}
	}
}

func TestStanding(t *testing.T) {
	dead, joiner := server(t, "dead"), server(t, "new")
	dead.Kube.Status.Conditions, dead.State = nil, "unavailable"
	joiner.Kube, joiner.State, joiner.MachineStatus.NodeRef = nil, "registering", ""
	live := server(t, "live")
	seen := Snapshot{Cluster: &rancher.Cluster{}, roster: newRoster(rancher.Nodes{live, server(t, "other"), dead, joiner})}
	for _, c := range []struct {
		removes *rancher.Node
		holder  string
		silent  bool
		want    standing
	}{
		{&live, "live/me/leave/m-live", false, inherited},
		{&live, "other/x/remove/m-other", true, blocked},
		{&live, "new/x/join/m-new", true, blocked},
		// Another run at the same node may be about to delete it, until it has fallen silent.
		{&live, "live/x/remove/m-live", false, blocked},
		{&live, "live/x/remove/m-live", true, inherited},
		{&live, "live/remove", false, inherited},
		// A name alone never makes a claim this node's.
		{&live, "live/x", true, blocked},
		{&dead, "dead/x", true, blocked},
		{&dead, "dead/x/join/m-new", true, passed},
		{&dead, "new/x", true, passed},
		{&dead, "other/x/leave/m-other", true, blocked},
		{&dead, "gone/x/leave/m-gone", false, passed},
		{&joiner, "new/x/join/m-new", false, inherited},
		{&joiner, "new/x", false, inherited},
		{&live, "gone/x/remove/m-gone", true, outlived},
		{nil, "other/x/join/m-other", true, outlived},
		{nil, "new/x/join/m-new", true, blocked},
		{nil, "gone/x", true, blocked},
		{nil, "gone/remove", true, blocked},
	} {
		run := claimant{me: lease.Holder{Host: "me"}, seen: &seen, node: c.removes}
		if got := run.standing(lease.Claim{Holder: lease.ParseHolder(c.holder), Pinned: true}, watched{silent: c.silent}); got != c.want {
			t.Errorf("the holder %s, silent %t, for %+v: got %d, want %d", c.holder, c.silent, c.removes, got, c.want)
		}
	}
}

func TestARehearsalForgetsTheTroubleOfANodeThatHasGone(t *testing.T) {
	first, second := server(t, "init"), server(t, "b")
	s := Snapshot{
		Cluster: &rancher.Cluster{State: "updating", TransitioningMessage: "configuring bootstrap node(s) m-init: waiting for probes: etcd"},
		roster:  newRoster(rancher.Nodes{second, first, server(t, "c"), server(t, "d"), server(t, "e")}),
	}
	steps := order(s, []Departure{{Node: second}, {Node: first}}, nil, Terms{})
	if steps[0].NodeName != "init" {
		t.Errorf("%s goes first", steps[0].NodeName)
	}
	rest := s.outlook()
	rest.drop(first)
	if before, after := reasonOf(Spare(s.facts(second, nil), Waivers{})), Spare(rest.facts(second, nil), Waivers{}); before != "health-unproven" || after != nil {
		t.Errorf("got %q before the init node has gone, and %v after", before, after)
	}
}

func TestARecordThatOutlivesItsMachineAndNodeIsLeaving(t *testing.T) {
	lagging := server(t, "a")
	lagging.MachineStatus, lagging.Kube = nil, nil
	s := Snapshot{Cluster: &rancher.Cluster{}, roster: newRoster(rancher.Nodes{lagging, server(t, "b"), server(t, "c")})}
	if got := reasonOf(Spare(s.facts(s.Nodes[1], nil), Waivers{})); got != "etcd-busy" {
		t.Errorf("got %q", got)
	}
}

func TestANodeThatWasBackBetweenTwoLooksIsTimedAfresh(t *testing.T) {
	silentSince := func(at string) Snapshot {
		n := liveNode(t, "a", "")
		n.Kube.Status.Conditions = []rancher.Condition{{Type: "Ready", Status: "Unknown", LastTransitionTime: at}}
		return Snapshot{Cluster: &rancher.Cluster{}, roster: newRoster(rancher.Nodes{n})}
	}
	synctest.Test(t, func(t *testing.T) {
		first := silentSince("2030-01-01T10:00:00Z")
		r := &removal{node: first.Nodes[0], gone: retry.Patience{Limit: time.Minute}}
		r.gone.Lasted()
		time.Sleep(time.Minute)
		if err := r.see(first); err != nil || !r.gone.Lasted() {
			t.Errorf("a minute of one silence does not count: %v", err)
		}
		if err := r.see(silentSince("2030-01-01T10:00:50Z")); err != nil || r.gone.Lasted() {
			t.Errorf("two silences count as one: %v", err)
		}
	})
}

func TestAMachinesNameLeadsToItsLeftoverNodeUntilAnotherMachineHasIt(t *testing.T) {
	left := liveNode(t, "a", "")
	left.MachineUID, left.Kube.Metadata.Annotations = "uid-old", map[string]string{"nodegate.io/machine": "m-old"}
	taken := left
	taken.Machine = "m-new"
	if found := newRoster(rancher.Nodes{left}).called("m-old"); len(found) != 1 || refuseLaterMachine("m-old")(left) != nil {
		t.Errorf("the leftover Node may not go, and the name leads to %d nodes", len(found))
	}
	if found := newRoster(rancher.Nodes{taken}).called("m-old"); len(found) != 0 || reasonOf(refuseLaterMachine("m-old")(taken)) != "node-name-ambiguous" {
		t.Errorf("another Machine's Node is not spared, and the name leads to %d nodes", len(found))
	}
}
