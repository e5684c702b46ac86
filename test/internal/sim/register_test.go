package sim_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// changes asks again and again until an answer holds last, and returns each different answer in order.
func changes(t *testing.T, last string, ask func() string) (seen []string) {
	t.Helper()
	kit.Eventually(t, last, func() bool {
		seen = slices.Compact(append(seen, ask()))
		return seen[len(seen)-1] == last
	})
	return seen
}

func TestDeletedMachinesPlanIsMissingBeforeItIsDenied(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{Pace: 0.7})
	h.cluster.AddMachine("w1", "worker")
	m := h.machine("w1")
	h.want(h.readSecret(m), http.StatusOK)
	h.cluster.DeleteMachine("w1")
	if got := changes(t, "401", func() string { return fmt.Sprint(h.readSecret(m).status) }); !slices.Equal(got, []string{"404", "401"}) {
		t.Error(got)
	}
	h.want(h.readSecret(m), http.StatusUnauthorized, `"kind": "Status"`, `"reason": "Unauthorized"`)
}

func (h harness) connectConfig(nodeName string) reply {
	params := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"node": {"requestedHostname": %q}}`, nodeName))
	return h.get("/v3/connect/config", "", "X-API-Tunnel-Token", h.cluster.Token, "X-API-Tunnel-Params", params)
}

func TestDeletedClusterDiesInStages(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{Pace: 0.1})
	h.cluster.Delete()
	h.want(h.register(t.Context(), h.cluster, "late"), http.StatusOK)
	want := []string{
		`nodes.management.cattle.io "` + h.cluster.ID + `/m-8da843ff6520" not found`,
		`clusters.management.cattle.io "` + h.cluster.ID + `" not found`,
		"cluster not found",
	}
	if got := changes(t, want[2], func() string { return h.connectConfig("probe").body }); !slices.Equal(got, want) {
		t.Error(got)
	}
	h.want(h.register(t.Context(), h.cluster, "later"), http.StatusInternalServerError, "machine not found by request")
	h.want(h.get("/v3/clusters/"+h.cluster.ID, sim.APIToken), http.StatusNotFound, `"code":"NotFound"`)
	h.want(h.get("/v3/clusters/"+h.cluster.ID, sim.ReadOnlyToken), http.StatusForbidden)
}

func TestOtherAnswersToARegistrationToken(t *testing.T) {
	t.Parallel()
	h := start(t, sim.Options{})
	h.cluster.AddMachine("a1", allRoles...)
	h.want(h.register(t.Context(), h.cluster, "w1", "X-Cattle-Taints", "dropped:NoSchedule,kept=:NoSchedule"), http.StatusOK)
	if config := h.config("w1"); !strings.Contains(config, "kept=:NoSchedule") || strings.Contains(config, "dropped") {
		t.Error(config)
	}
	other := h.NewDistribution("other", rke2)
	h.want(h.register(t.Context(), other, "w1"), http.StatusOK, h.machine("w1").Token)
	h.want(h.get("/v3/connect/cluster-info", h.cluster.Token, "X-Cattle-Id", "w1"), http.StatusOK, `{"kubernetesversion":"`+rke2)
	h.want(h.get("/v3/connect/config-yaml", h.cluster.Token, "X-Cattle-Id", "w1"), http.StatusInternalServerError, "timed out")
	h.want(h.get("/v3/connect/agent", h.cluster.Token), http.StatusUnauthorized)
	h.want(h.connectConfig("a1"), http.StatusNotFound)
	if r := h.get("/cacerts", "unknown", "X-Cattle-Nonce", "abc"); r.err == nil {
		t.Errorf("want the connection closed, got %+v", r)
	}
}
