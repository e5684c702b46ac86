package test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

// With this settle time the poll behind a working watch would come after an hour, so only the watch can bring the plan.
func TestALatePlanComesThroughTheWatch(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V211)
	var watches, reads atomic.Int32
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isWatch(r) {
			watches.Add(1)
		} else if strings.Contains(r.URL.Path, "/secrets/") && r.UserAgent() != stock.AgentName {
			reads.Add(1)
		}
		return false
	})
	p := h.with("NODEGATE_SETTLE_TIME=30m").startJoin(cluster, "--roles", "worker")
	awaitLog(t, "waiting for a plan", p)
	kit.Eventually(t, "the watch", func() bool { return watches.Load() == 1 })
	idle := reads.Load()
	cluster.AddMachine("server", "etcd", "controlplane")
	awaitLog(t, "installer:", p)
	// The plan is read once for the change, and once more just before the installer runs.
	if got := reads.Load() - idle; got > 4 {
		t.Errorf("the Secret was read %d more times", got)
	}
	h.expect(0, p.Wait(), cluster)
}

func TestALatePlanComesWithoutAWatch(t *testing.T) {
	t.Parallel()
	for name, proxy := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"the stream is held back": func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
			next.ServeHTTP(httptest.NewRecorder(), r)
		},
		"the watch is refused": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "<html>", http.StatusForbidden)
		},
		"the stream stalls after its first event": func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			_, _ = w.Write([]byte(`{"type": "ADDED", "object": {"metadata": {"resourceVersion": "0"}}}` + "\n"))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, server, cluster := newRKE2(t, sim.V211)
			server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
				if isWatch(r) {
					proxy(w, r, next)
				}
				return isWatch(r)
			})
			p := h.startJoin(cluster, "--roles", "worker")
			awaitLog(t, "waiting for a plan", p)
			cluster.AddMachine("server", "etcd", "controlplane")
			h.expect(0, p.Wait(), cluster)
		})
	}
}

// The role is the one that Rancher gives a plan's account: a few verbs on one Secret, by its name.
func TestAPlansAccountMayWatchItsSecretOnARealAPIServer(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	const core, rbac = "/api/v1/namespaces/default/", "/apis/rbac.authorization.k8s.io/v1/namespaces/default/"
	var answer struct {
		Metadata struct{ ResourceVersion string }
		Status   struct{ Token secret.Value }
	}
	admin := func(method, path, body string) {
		kit.Eventually(t, method+" "+path, func() bool {
			status, text := api.Do(t, kube.AdminToken, method, path, body)
			return status < http.StatusMultipleChoices && json.Unmarshal([]byte(text), &answer) == nil
		})
	}
	admin("POST", core+"serviceaccounts", `{"metadata": {"name": "plan"}}`)
	admin("POST", rbac+"roles", `{"metadata": {"name": "plan"},
		"rules": [{"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["m-plan"], "verbs": ["get", "list", "watch", "update"]}]}`)
	admin("POST", rbac+"rolebindings", `{"metadata": {"name": "plan"}, "roleRef": {"kind": "Role", "name": "plan"},
		"subjects": [{"kind": "ServiceAccount", "name": "plan", "namespace": "default"}]}`)
	admin("POST", core+"serviceaccounts/plan/token", `{}`)
	connection := &inventory.Connection{Namespace: "default", SecretName: "m-plan", Token: answer.Status.Token}
	admin("POST", core+"secrets", `{"metadata": {"name": "m-plan"}}`)
	path, header := node.WatchRequest(connection)
	kit.Eventually(t, "the role to take effect, and the API server's cache to have the Secret", func() bool {
		status, list := api.Do(t, string(connection.Token), "GET", path, "")
		return status == http.StatusOK && strings.Contains(list, "m-plan")
	})
	created := answer.Metadata.ResourceVersion
	// This write puts etcd's revision ahead of the API server's cache of Secrets, as it mostly is in a busy cluster.
	admin("POST", core+"configmaps", `{"metadata": {"name": "other"}}`)

	var latest atomic.Pointer[string]
	latest.Store(new(string))
	ended := make(chan error, 1)
	go func() {
		server := &rancher.Server{URL: api.URL, Transport: api.Transport}
		ended <- server.Watch(t.Context(), path, header, func(version string) { latest.Store(&version) })
	}()
	awaitEvent := func(what, version string) {
		kit.Eventually(t, what, func() bool {
			if len(ended) > 0 {
				t.Fatalf("the watch ended before it announced %s: %v", what, <-ended)
			}
			return *latest.Load() == version
		})
	}
	awaitEvent("the Secret as it is", created)
	admin("PATCH", core+"secrets/m-plan", `{"stringData": {"plan": "{}"}}`)
	awaitEvent("the change", answer.Metadata.ResourceVersion)
}
