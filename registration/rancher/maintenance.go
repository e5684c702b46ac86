package rancher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file holds the requests of a node's maintenance. A kubelet's credentials allow each of them for its own Node.

// MaintenanceAnnotation is the annotation of a Node that holds its Mark.
const MaintenanceAnnotation = "nodegate.io/maintenance"

// Mark says that a Node is in maintenance. It is kept on the Node, so that it outlives a reboot and any machine can read it.
type Mark struct {
	// Since is by the clock of the machine that began the maintenance.
	Since time.Time `json:"since"`
	// BootID is the boot that the Node reported to the latest "maintain begin".
	BootID string `json:"bootId,omitempty"`
	// Cordoned means that the maintenance closed the Node to pods, and so has to open it again.
	Cordoned bool `json:"cordoned,omitempty"`
	// Slot means that the maintenance holds the etcd slot of a lease store.
	Slot bool `json:"slot,omitempty"`
}

// markIn returns the Mark among a Node's annotations, or nil. One that cannot be read still marks the Node, and claims no cordon.
func markIn(annotations map[string]string) *Mark {
	text, marked := annotations[MaintenanceAnnotation]
	if !marked {
		return nil
	}
	mark := &Mark{}
	if json.Unmarshal([]byte(text), mark) != nil {
		return &Mark{}
	}
	return mark
}

// Mark returns the Node's mark. It is nil for a Node that is not in maintenance, and for a nil Node.
func (n *KubeNode) Mark() *Mark {
	if n == nil {
		return nil
	}
	return markIn(n.Metadata.Annotations)
}

// DirectKube returns the way to an API server that does not lead through Rancher. The token may be empty.
func DirectKube(server *Server, token secret.Value, patience time.Duration) Kube {
	return Kube{api: Client{Server: server, Token: token, Patience: patience}}
}

func (k Kube) nodePath(name string) string {
	return k.cluster.kubePath() + "/api/v1/nodes/" + url.PathEscape(name)
}

// Node reads one Node.
func (k Kube) Node(ctx context.Context, name string) (*KubeNode, error) {
	n, err := get[KubeNode](ctx, k.api, k.nodePath(name))
	return &n, err
}

// SetMark writes a Node's mark and its cordon in one request, or with a nil mark removes it. If the Node has changed since it
// was read, nothing is written and the error is a passing one.
func (k Kube) SetMark(ctx context.Context, n *KubeNode, mark *Mark, unschedulable bool) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Spec.Unschedulable = n.Metadata.ResourceVersion, unschedulable
	patch.Metadata.Annotations = map[string]*string{MaintenanceAnnotation: nil}
	if mark != nil {
		text, err := json.Marshal(mark)
		if err != nil {
			return err
		}
		patch.Metadata.Annotations[MaintenanceAnnotation] = new(string(text))
	}
	_, err := send[struct{}](ctx, k.api, http.MethodPatch, k.nodePath(n.Metadata.Name), patch)
	if fault.ReasonOf(err) == "api-object-changed" {
		return errors.New("the Node changed after it was read")
	}
	return err
}

// Heartbeat returns a text that changes whenever a Node's kubelet reports. A kubelet renews its Lease every 10 s, and an
// unchanged status only every 5 minutes.
func (k Kube) Heartbeat(ctx context.Context, n *KubeNode) (string, error) {
	path := k.cluster.kubePath() + "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/" + url.PathEscape(n.Metadata.Name)
	lease, err := get[struct{ Spec struct{ RenewTime string } }](ctx, k.api.impatient(), path)
	if err != nil && !errors.Is(err, errNotFound) {
		return "", fault.Passing(err)
	}
	beat := lease.Spec.RenewTime
	for _, c := range n.Status.Conditions {
		if c.Type == "Ready" {
			beat = cmp.Or(beat, c.LastHeartbeatTime)
		}
	}
	return beat, nil
}

// eviction is the body of a request to evict a pod.
type eviction struct {
	meta.TypeMeta
	Metadata      meta.ObjectMeta     `json:"metadata"`
	DeleteOptions *meta.DeleteOptions `json:"deleteOptions"`
}

// Evict asks once for a pod to be evicted, but never a later pod of the same name. If a disruption budget forbids that for now,
// held says so in the API server's words.
func (k Kube) Evict(ctx context.Context, pod Pod) (held string, err error) {
	path := k.cluster.kubePath() + "/api/v1/namespaces/" + url.PathEscape(pod.Metadata.Namespace) + "/pods/" + url.PathEscape(pod.Metadata.Name) + "/eviction"
	body := eviction{
		Metadata:      meta.ObjectMeta{Namespace: pod.Metadata.Namespace, Name: pod.Metadata.Name},
		DeleteOptions: meta.NewPreconditionDeleteOptions(pod.Metadata.UID),
	}
	var reply Reply
	// Before Kubernetes 1.22 an API server knows only the second version, and calls the first a bad request.
	for _, version := range []string{"policy/v1", "policy/v1beta1"} {
		body.TypeMeta = meta.TypeMeta{APIVersion: version, Kind: "Eviction"}
		content, err := json.Marshal(body)
		if err != nil {
			return "", err
		}
		if reply, err = k.api.Server.Send(ctx, http.MethodPost, path, k.api.header(http.MethodPost), content); err != nil {
			return "", err
		}
		if reply.Status != http.StatusBadRequest {
			break
		}
	}
	var status meta.Status
	if json.Unmarshal([]byte(reply.Body), &status) == nil && status.Kind == "Status" {
		switch reply.Status {
		case http.StatusNotFound, http.StatusConflict:
			// The pod has gone, or another has its name. The next list of pods shows which.
			return "", nil
		case http.StatusTooManyRequests:
			if status.Details != nil && len(status.Details.Causes) > 0 {
				status.Message = status.Details.Causes[0].Message
			}
			return secret.Excerpt(cmp.Or(status.Message, reply.String()), maxQuoted), nil
		}
	}
	return "", judge(http.MethodPost, path, reply)
}
