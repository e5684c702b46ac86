package ledger

import (
	"testing"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/hostfs"
	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/registration"
)

func TestEachTransitionIsOnDiskWhenItReturns(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	settings := config.Defaults(root)
	lock, err := state.Acquire(t.Context(), root)
	kit.Must(t, err)
	l, err := Open(settings, lock)
	kit.Must(t, err)
	defer l.Close()
	if l.MarkJoined() == nil {
		t.Error("a host that never registered was saved as joined")
	}
	for _, step := range []struct {
		do   func() error
		want Stage
	}{
		{func() error { return l.Prepare(state.Join{Node: registration.Node{Name: "a"}, Leased: true}) }, Prepared},
		{l.MarkAttempted, Attempted},
		{func() error { return l.MarkRegistered("https://rancher.example.test", "digest") }, Registered},
		{l.MarkJoined, Joined},
		{func() error { return l.BeginLeaving([]string{"plan"}, "c-1") }, Leaving},
		{l.AbortLeaving, Joined},
		{l.MarkLeft, Left},
	} {
		kit.Must(t, step.do())
		reread, err := Open(settings, nil)
		kit.Must(t, err)
		if reread.Stage() != step.want || !reread.Join().Leased {
			t.Fatalf("want %s, and the disk has %s: %+v", step.want, reread.Stage(), reread.Join())
		}
	}
}

func TestLedgerWithoutTheLockWritesNothing(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	l, err := Open(config.Defaults(root), nil)
	kit.Must(t, err)
	kit.Must(t, l.Prepare(state.Join{}))
	if l.Stage() != Prepared || root.Exists(state.Dir) {
		t.Errorf("the stage is %s, and the folder exists: %t", l.Stage(), root.Exists(state.Dir))
	}
}
