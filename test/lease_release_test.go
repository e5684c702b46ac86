package test

import (
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestReleaseOfANameThatTwoClustersHave(t *testing.T) {
	t.Parallel()
	s, rke1 := initSlots(t, kube.Start(t), 1), newServer(t, sim.Options{}).NewCluster()
	s.admin.Env = s.env()
	for cluster, holder := range map[string]string{"prod": "db/1", "staging": "db/2", rke1.ID: "db/3"} {
		s.pin(cluster, holder)
	}
	kit.Contains(t, s.admin.run(2, "lease", "release", "db").Stderr, "nodegate-etcd-prod", "nodegate-etcd-staging", "--cluster")
	s.admin.run(2, "lease", "release", "db", "--cluster", "other")
	s.admin.run(0, "lease", "release", "db", "--cluster", "staging")
	// This cluster has no API yet, so its slot is freed and its own lock cannot be seen.
	kit.Contains(t, s.admin.withAPI(rke1).run(6, "lease", "release", "db", "--command", commandOf(rke1), "--cluster", rke1.Name).Stderr, "cluster-lock-unread")
	if holders := s.holders(); !slices.Equal(holders, []string{"db/1"}) {
		t.Errorf("the holders are %v, want only prod's", holders)
	}
}
