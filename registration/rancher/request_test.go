package rancher

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/memserver"
)

// clientOf returns a client with 5 s of patience, whose server answers each request with what answer returns.
func clientOf(t *testing.T, answer func(*http.Request) (int, string)) Client {
	transport := memserver.Start(t, func(w http.ResponseWriter, r *http.Request) {
		status, body := answer(r)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
	return Client{Server: &Server{URL: memserver.URL, Transport: transport}, Token: "token-a:b", Patience: 5 * time.Second}
}

const (
	oneCluster = `{"type": "collection", "data": [{"id": "c-m-1", "name": "prod"}]}`
	ownError   = `{"type": "error", "message": "no"}`
)

func TestAnswerThatIsNotRanchersIsNeverFinalNorSuccess(t *testing.T) {
	for _, status := range []int{200, 302, 401, 403, 404, 409, 422, 429, 502} {
		for _, body := range []string{"<html>blocked</html>", "default backend - 404", `{"status": "maintenance"}`, `{"message": "Forbidden"}`, `[]`} {
			synctest.Test(t, func(t *testing.T) {
				c, rke2 := clientOf(t, func(*http.Request) (int, string) { return status, body }), &Cluster{ID: "c-m-1", Name: "prod"}
				_, found := c.Find(t.Context(), "prod")
				_, command := c.JoinCommand(t.Context(), rke2)
				_, nodes := c.Nodes(t.Context(), rke2)
				_, version := c.Setup(rke2).KubernetesVersion(t.Context())
				_, has := c.HasCluster(t.Context(), "prod")
				deleted := c.Delete(t.Context(), rke2, Node{Machine: "custom-1"})
				for i, err := range []error{found, command, nodes, version, has, deleted, c.Drain(t.Context(), Node{ID: "n"}, time.Minute)} {
					if fault.Final(err) || fault.ReasonOf(err) != "api-not-rancher" {
						t.Errorf("%d %s, request %d: got %v", status, body, i, err)
					}
				}
			})
		}
	}
}

func TestRanchersRefusalIsFinalOnlyOnceItHasLasted(t *testing.T) {
	for reason, refusal := range map[fault.Reason]struct {
		status int
		body   string
	}{
		"api-token-refused": {401, ownError}, "api-forbidden": {403, `{"kind": "Status"}`}, "api-object-missing": {404, ownError},
		"cluster-not-found": {200, `{"type": "collection", "data": []}`},
	} {
		for _, lasts := range []time.Duration{3 * time.Second, time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				started := time.Now()
				c := clientOf(t, func(*http.Request) (int, string) {
					if time.Since(started) < lasts {
						return refusal.status, refusal.body
					}
					return http.StatusOK, oneCluster
				})
				_, err := c.Find(t.Context(), "prod")
				if lasts < c.Patience && err != nil {
					t.Errorf("%s for %s: got %v", reason, lasts, err)
				}
				if took := time.Since(started); lasts > c.Patience && (!fault.Final(err) || fault.ReasonOf(err) != reason || took != c.Patience) {
					t.Errorf("%s for ever: got %v after %s", reason, err, took)
				}
			})
		}
	}
}

func TestEachMachineGoesToItsOwnNode(t *testing.T) {
	newMachine := func(name, node string) (m machine) {
		m.Metadata.Name, m.Status.NodeRef.Name = name, node
		return m
	}
	nodes := withMachines(
		Nodes{{NodeName: "annotated", Machine: "m1"}, {NodeName: "plain"}, {NodeName: "alone"}},
		[]machine{newMachine("m0", "annotated"), newMachine("m1", ""), newMachine("m2", "plain"), newMachine("m3", "plain"), newMachine("m4", "")},
	)
	var got []string
	for _, n := range nodes {
		got = append(got, n.Name()+"="+n.Machine)
	}
	if want := []string{"annotated=m1", "plain=m2", "alone=", "annotated=m0", "plain=m3", "m4=m4"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The shapes are those of Rancher 2.11.3, whose /v1 adds two booleans to each condition.
func TestTheLabelTiesANodeToItsMachineWhateverTheAnnotationSays(t *testing.T) {
	var machines []machine
	kit.Must(t, json.Unmarshal([]byte(`[
		{"metadata": {"name": "old", "uid": "1"}, "status": {"nodeRef": {"name": "web"}}},
		{"metadata": {"name": "new", "uid": "2", "state": {"error": false, "name": "reconciling"}}, "status": {"nodeRef": {"name": "web"},
		 "conditions": [{"error": false, "transitioning": true, "type": "Reconciled", "status": "Unknown", "message": "waiting for probes: etcd"}]}}
	]`), &machines))
	nodes := withMachines(Nodes{{NodeName: "web", Machine: "old", MachineUID: "2"}}, machines)
	if want := (MachineStatus{UID: "2", NodeRef: "web", Waiting: "waiting for probes: etcd"}); nodes[0].Machine != "new" || *nodes[0].MachineStatus != want {
		t.Errorf("the Node went to %s: %+v", nodes[0].Machine, nodes[0].MachineStatus)
	}
}

func TestARenamedHostsMachineGoesToItsLiveNode(t *testing.T) {
	var m machine
	m.Metadata.Name, m.Metadata.UID, m.Status.NodeRef.Name = "m", "1", "old"
	nodes := withMachines(Nodes{
		{NodeName: "old", State: "unavailable", Machine: "m", MachineUID: "1"}, {NodeName: "new", State: "active", MachineUID: "1"},
	}, []machine{m})
	if len(nodes) != 2 || nodes[0].Machine != "" || nodes[1].Machine != "m" {
		t.Errorf("got %+v", nodes)
	}
}

func TestANodeThatIsGoingDoesNotMakeItsMachineGo(t *testing.T) {
	var m machine
	m.Metadata.Name = "m"
	if nodes := withMachines(Nodes{{NodeName: "web", State: "removing", Machine: "m"}}, []machine{m}); nodes[0].Removing() {
		t.Error("a Machine that nobody has deleted counts as being removed")
	}
}

func TestRetryAsksSeldomInALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, requests := time.Now().Add(100*time.Second), 0
		err := NewLink(Trust{}).Retry(t.Context(), func() error {
			if time.Now().After(late) {
				requests++
			}
			return errors.New("no answer")
		})
		if fault.KindOf(err) != fault.Timeout || requests < 5 || requests > 20 {
			t.Errorf("sent %d requests in the last 200 s, want 5 to 20: %v", requests, err)
		}
	})
}
