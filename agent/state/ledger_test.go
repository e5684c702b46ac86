package state

import (
	"testing"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/registration"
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
	if l.MarkJoined() == nil {
		t.Error("a host that never registered was saved as joined")
	}
	for _, step := range []struct {
		do   func() error
		want Stage
	}{
		{func() error { return l.Prepare(Join{Node: registration.Node{Name: "a"}, Leased: true}) }, Prepared},
		{l.MarkAttempted, Attempted},
		{func() error { return l.MarkRegistered("https://rancher.example.test", "digest") }, Registered},
		{l.MarkJoined, Joined},
		{func() error { return l.BeginLeaving([]string{"plan"}, "c-1") }, Leaving},
		{l.AbortLeaving, Joined},
		{l.MarkLeft, Left},
	} {
		kit.Must(t, step.do())
		reread, err := OpenLedger(settings, nil)
		kit.Must(t, err)
		if reread.Stage() != step.want || !reread.Join().Leased {
			t.Fatalf("want %s, and the disk has %s: %+v", step.want, reread.Stage(), reread.Join())
		}
	}
}

func TestLedgerWithoutTheLockWritesNothing(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	l, err := OpenLedger(config.Defaults(root), nil)
	kit.Must(t, err)
	kit.Must(t, l.Prepare(Join{}))
	if l.Stage() != Prepared || root.Exists(Dir) {
		t.Errorf("the stage is %s, and the folder exists: %t", l.Stage(), root.Exists(Dir))
	}
}
