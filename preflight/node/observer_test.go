package node

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/test/kit"
)

func TestOnlyAJoinLeavesOutWhatTheKubeletLoggedEarlier(t *testing.T) {
	const (
		token    = "a-token-of-some-length"
		earlier  = "Error: an earlier cluster's trouble\n"
		survived = "E0102 03:04:05.678901 7 kubelet.go:1] refused " + token + "\n"
	)
	dir := t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	health := Distribution{Subject: Subject{Root: root, Secrets: []secret.Value{token}}, Plan: &Plan{Distribution: "rke2"}}
	kit.Write(t, dir+health.LogFile(), earlier)
	join := health
	join.Follow(health.Plan)
	kit.Write(t, dir+health.LogFile(), earlier+survived)
	// A new plan must not move the start of the wait.
	join.Follow(health.Plan)

	if p, exited := health.Explain(t.Context(), Kubelet{}); !exited || !strings.Contains(p.LastError, "earlier cluster") {
		t.Errorf("health got %q and exited=%t, want the exit", p, exited)
	}
	if p, exited := join.Explain(t.Context(), Kubelet{}); exited || p.LastError != "refused "+secret.Mask {
		t.Errorf("the join got %q and exited=%t, want only the later error, masked", p, exited)
	}
	if _, exited := join.Explain(t.Context(), Kubelet{Restarts: LoopRestarts}); !exited {
		t.Error("a loop of restarts was missed, because the log shows no exit")
	}
}
