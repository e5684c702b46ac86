package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/role"
)

// Secret is a Machine's plan Secret, in which Rancher puts the plan and the agent reports on it.
type Secret struct {
	// Plan is never nil. It is empty until Rancher has made one.
	Plan *Plan
	// Version changes whenever anything in the Secret does.
	Version string

	labels, annotations map[string]string
	data                map[string][]byte
}

// ErrPlanGone means that Rancher denies the plan Secret, as it does once the Machine or its cluster has been deleted.
var ErrPlanGone = errors.New("the plan Secret is gone")

// SecretRequest returns the path and the headers with which to ask Rancher for a connection's plan Secret.
func SecretRequest(c *inventory.Connection) (path string, header http.Header) {
	return "/api/v1/namespaces/" + url.PathEscape(c.Namespace) + "/secrets/" + url.PathEscape(c.SecretName),
		http.Header{"Authorization": {"Bearer " + string(c.Token)}, "Accept": {"application/json"}}
}

// WatchRequest is like SecretRequest, for a watch. The plan's account may watch only the Secret that the selector names.
// Version 0 starts the watch with the Secret as the API server has cached it. With no version, the server would first wait
// for its cache to reach etcd's newest revision, and it fails the watch if an older etcd does not report that progress.
func WatchRequest(c *inventory.Connection) (path string, header http.Header) {
	_, header = SecretRequest(c)
	return "/api/v1/namespaces/" + url.PathEscape(c.Namespace) + "/secrets?resourceVersion=0&fieldSelector=" + url.QueryEscape("metadata.name="+c.SecretName), header
}

// DecodeSecret reads Rancher's answer to SecretRequest.
func DecodeSecret(status int, body string) (*Secret, error) {
	var object struct {
		Kind     string
		Metadata struct {
			ResourceVersion     string
			Labels, Annotations map[string]string
		}
		Data map[string][]byte
	}
	decoded := json.Unmarshal([]byte(body), &object) == nil
	switch {
	case status == http.StatusOK && decoded && object.Kind == "Secret":
		meta := object.Metadata
		return &Secret{Plan: parse(object.Data["plan"]), Version: meta.ResourceVersion, labels: meta.Labels, annotations: meta.Annotations, data: object.Data}, nil
	// A deleted Machine's Secret gives 404 for a few seconds, and 401 once its account is gone too. Only a Status from the
	// API server counts, since an ingress or a firewall can send the same codes.
	case decoded && object.Kind == "Status" && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, status):
		return nil, ErrPlanGone
	}
	return nil, fmt.Errorf("reading the plan: %d %s", status, http.StatusText(status))
}

// Label returns one of the labels that Rancher gives the Secret, such as "cluster-name".
func (s *Secret) Label(name string) string { return s.labels["rke.cattle.io/"+name] }

// Roles returns the roles of the Secret's Machine.
func (s *Secret) Roles() []string { return role.Labelled(s.labels, "rke.cattle.io/", "-role") }

// Addresses returns the addresses that the Secret's Machine registered with.
func (s *Secret) Addresses() (external, internal []string) {
	list := func(name string) []string {
		return strings.FieldsFunc(s.annotations["rke.cattle.io/"+name], func(r rune) bool { return r == ',' })
	}
	return list("address"), list("internal-address")
}

func (s *Secret) text(key string) string { return string(s.data[key]) }

func (s *Secret) checksum() string { return secret.Value(s.data["plan"]).Digest() }

// HasPlan reports whether Rancher has made a plan for the host.
func (s *Secret) HasPlan() bool { return s.text("plan") != "" }

// EverApplied reports whether the agent has applied any plan, the current one or an earlier one.
func (s *Secret) EverApplied() bool { return s.text("applied-checksum") != "" }

// Applied reports whether the agent has applied the current plan. The state "pending" counts, because an older agent
// under Rancher 2.15 never changes it.
func (s *Secret) Applied() bool {
	return s.HasPlan() && s.text("applied-checksum") == s.checksum() && slices.Contains([]string{"", "succeeded", "pending"}, s.text("plan-state"))
}

// Abandoned reports whether the agent will not try the current plan again.
func (s *Secret) Abandoned() bool {
	return s.text("plan-state") == "failed" || s.text("plan-state") == "cancelled"
}

// Failed reports whether the agent has tried the current plan and has not succeeded yet.
func (s *Secret) Failed() bool {
	return !s.Applied() && (s.text("failed-checksum") == s.checksum() || s.Abandoned())
}

// Attempt identifies the agent's latest attempt at the plan.
func (s *Secret) Attempt() string {
	return s.checksum() + " " + s.text("failure-count") + " " + s.text("last-apply-time")
}

// Probes splits the plan's probes by whether the agent reports them as healthy.
func (s *Secret) Probes() (healthy, unhealthy []string) {
	var statuses map[string]struct{ Healthy bool }
	_ = json.Unmarshal(s.data["probe-statuses"], &statuses)
	for _, name := range slices.Sorted(maps.Keys(s.Plan.Probes)) {
		if statuses[name].Healthy {
			healthy = append(healthy, name)
		} else {
			unhealthy = append(unhealthy, name)
		}
	}
	return healthy, unhealthy
}

// EtcdIsUp reports whether the host's etcd member is healthy. It ignores the other probes, because they may need a control
// plane on a host that is still waiting for the etcd slot. K3s has no etcd probe, so there the API server's probe stands
// in for it; on a K3s host with neither, the installer itself waits for the member.
func (s *Secret) EtcdIsUp() bool {
	healthy, unhealthy := s.Probes()
	return s.Applied() && (slices.Contains(healthy, "etcd") || !slices.Contains(unhealthy, "etcd") && !slices.Contains(unhealthy, "kube-apiserver"))
}
