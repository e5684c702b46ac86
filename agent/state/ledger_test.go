package state

import (
	"testing"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

func TestEachTransitionIsOnDiskWhenItReturns(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	settings := config.Defaults(root)
	lock, err := Acquire(t.Context(), root)
	kit.Must(t, err)
	l, err := OpenLedger(settings, lock)
	kit.Must(t, err)
	defer l.Close()
	if l.Commit(MarkJoined()) == nil {
		t.Error("a host that never registered was saved as joined")
	}
	for i, step := range []struct {
		do    Transition
		holds func(*hoststate.SavedJoin) bool
	}{
		{Prepare(hoststate.SavedJoin{Node: node.Spec{Name: "a"}, Leased: true}), func(j *hoststate.SavedJoin) bool { return !j.Attempted }},
		{MarkAttempted(), func(j *hoststate.SavedJoin) bool { return j.Attempted && !j.Registered }},
		{MarkRegistered("https://rancher.example.test", "digest"), func(j *hoststate.SavedJoin) bool { return j.Registered && !j.Joined }},
		{MarkJoined(), func(j *hoststate.SavedJoin) bool { return j.Joined }},
		{BeginLeaving([]string{"plan"}, "c-1"), func(j *hoststate.SavedJoin) bool { return j.Leaving }},
		{AbortLeaving(), func(j *hoststate.SavedJoin) bool { return j.Joined && !j.Leaving }},
		{MarkLeft(), func(j *hoststate.SavedJoin) bool { return j.Left }},
	} {
		kit.Must(t, l.Commit(step.do))
		reread, err := OpenLedger(settings, nil)
		kit.Must(t, err)
		if j := reread.Join(); !step.holds(j) || !j.Leased {
			t.Fatalf("after step %d the disk has %+v", i, j)
		}
	}
}

func TestLedgerWithoutTheLockWritesNothing(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	l, err := OpenLedger(config.Defaults(root), nil)
	kit.Must(t, err)
	kit.Must(t, l.Commit(Prepare(hoststate.SavedJoin{})))
	if l.Join() == nil || root.Exists(Dir) {
		t.Errorf("the join is %v, and the folder exists: %t", l.Join(), root.Exists(Dir))
	}
}
