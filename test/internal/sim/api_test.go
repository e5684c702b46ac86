package sim_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
)

const machines = "/v1/cluster.x-k8s.io.machines/fleet-default"

type page struct {
	Data []struct {
		Name     string
		Metadata struct{ Name string }
	}
	Count      int
	Pagination struct{ Next string }
}

func (h harness) page(path, token string) page {
	h.t.Helper()
	r := h.get(strings.TrimPrefix(path, h.URL), token)
	h.want(r, http.StatusOK)
	return decode[page](h.t, r.body)
}

func fiveMachinesAndAStranger(t *testing.T, dialect sim.Dialect) harness {
	h := start(t, sim.Options{Dialect: dialect})
	for i := range 5 {
		h.cluster.AddMachine(fmt.Sprint("w", i), "worker")
	}
	h.NewDistribution("prod-2", rke2).AddMachine("other", "worker")
	return h
}

func TestPagingUpTo211(t *testing.T) {
	t.Parallel()
	h := fiveMachinesAndAStranger(t, sim.V211)
	first := h.page(machines+"?limit=4", sim.APIToken)
	second := h.page(first.Pagination.Next, sim.APIToken)
	if first.Count != 4 || !strings.Contains(first.Pagination.Next, "continue=") || second.Count != 2 || second.Pagination.Next != "" {
		t.Errorf("%+v, then %+v", first, second)
	}
	for query, want := range map[string]int{"labelSelector=cluster.x-k8s.io/cluster-name=prod": 5, "filter=spec.clusterName=prod": 6} {
		if got := len(h.page(machines+"?"+query, sim.APIToken).Data); got != want {
			t.Errorf("%s gives %d", query, got)
		}
	}
}

func TestPagingFrom212(t *testing.T) {
	t.Parallel()
	h := fiveMachinesAndAStranger(t, sim.V215)
	for query, want := range map[string]int{
		"limit=2": 6, "labelSelector=cluster.x-k8s.io/cluster-name=prod": 6, "filter=spec.clusterName=prod": 5, "pagesize=4&page=2": 2,
	} {
		if got := len(h.page(machines+"?"+query, sim.APIToken).Data); got != want {
			t.Errorf("%s gives %d", query, got)
		}
	}
	first := h.page(machines+"?pagesize=4", sim.APIToken)
	if again := h.page(first.Pagination.Next, sim.APIToken); first.Count != 6 || !slices.Equal(first.Data, again.Data) {
		t.Errorf("want the link to give the first page again: %+v, then %+v", first, again)
	}
}
