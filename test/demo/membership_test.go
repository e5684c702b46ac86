package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestDemoJoinsRefusesAndRemoves(t *testing.T) {
	// The path must be short, because it holds sockets.
	dir, err := os.MkdirTemp("", "ng")
	kit.Must(t, err)
	defer os.RemoveAll(dir)
	binary, err := fleet.BuildNodegate(dir)
	kit.Must(t, err)
	var out strings.Builder
	if err := showMembership(t.Context(), &out, binary, dir); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	parts := strings.Split(out.String(), "\n== ")
	if len(parts) != 5 {
		t.Fatalf("want an introduction, three scenes and the list of nodes:\n%s", &out)
	}
	joins, removal, refusal, nodes := parts[1], parts[2], parts[3], parts[4]
	if got := strings.Count(joins, "Kubelet healthy:  yes"); got != 5 {
		t.Errorf("%d hosts joined:\n%s", got, joins)
	}
	kit.Contains(t, joins, "worker-3$ nodegate join --roles worker", "needs these controllers: memory", "cgroup_enable=memory", "exit 3")
	kit.Contains(t, removal, "laptop$ nodegate remove server-3 --yes", "exit 0")
	kit.Contains(t, refusal, "etcd-two-members", "exit 4")
	want := strings.Fields("server-1 active server-2 active worker-1 active worker-2 active")
	if table := strings.Split(nodes, "\n\n")[1]; !slices.Equal(strings.Fields(table), want) {
		t.Errorf("Rancher lists:\n%s", table)
	}
	if strings.Contains(out.String(), sim.APIToken) {
		t.Error("the demo shows the API token")
	}
}
