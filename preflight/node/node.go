// Package node observes a node: the plan that Rancher has for it, its kubelet and its Node, and the programs that it runs.
package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file asks the host's own cluster about its Node with the kubelet's credentials.

// Presence is what a cluster said about a Node.
type Presence int

const (
	// NoAnswer means that the API server gave no answer that settles anything: it could not be reached, something else
	// answered in its place, or its refusal has an innocent explanation.
	NoAnswer Presence = iota
	// NoCredentials means that the host has no kubeconfig that a kubelet could use, so there is nobody to ask.
	NoCredentials
	// Exists means that the cluster has the Node, whether or not it is Ready.
	Exists
	// Gone means that the API server says that there is no such Node.
	Gone
	// Refused means that the API server does not accept the kubelet's credentials.
	Refused
)

// Object is a cluster's answer about this host's Node.
type Object struct {
	Presence Presence
	// Name is the name that was asked for, and Server the URL of the API server that was asked.
	Name, Server string
	// Ready is set if the Node exists and its Ready condition is true.
	Ready bool
	// Detail says what was seen. For a Node that exists, it says why the Node is not Ready.
	Detail string
	// NameUnknown is set if the API server has no Node of a name that was only a guess, and none that runs this boot of the host.
	NameUnknown bool

	// The rest is set for a Node that exists. Troubles lists its other conditions that are not as they should be.
	InternalIPs, Troubles []string
	// Addresses holds all that the Node lists, and the external one that RKE1 keeps in an annotation.
	Addresses []string
	Labels    map[string]string
	// Taints are written as key=value:Effect, or key:Effect.
	Taints   []string
	Cordoned bool
}

// CannotAsk reports whether the host lacks what a question about its Node takes: the kubelet's credentials, or the Node's name.
func (n Object) CannotAsk() bool { return n.Presence == NoCredentials || n.NameUnknown }

// nameUpstreams adds the real API servers to the detail of a question that got no answer. The kubelet's kubeconfig on most
// nodes names only a proxy on loopback.
func (n *Object) nameUpstreams(list func() []string) {
	if n.Presence != NoAnswer || n.NameUnknown {
		return
	}
	if servers := list(); len(servers) > 0 {
		n.Detail += "; that address is this host's proxy for " + strings.Join(servers, ", ")
	}
}

// Advice gives the reason id and the remedy for a Node that was not seen to be Ready.
func (n Object) Advice() (reason fault.Reason, remedy string) {
	if n.CannotAsk() {
		return "node-unseen", "See whether RKE2, K3s or the kubelet's container has started. nodegate asks for the Node with the kubelet's own credentials."
	}
	switch n.Presence {
	case Exists:
		return "node-not-ready", "Mend what the Node's condition names. Most often the pods of the network plugin have not started."
	case Gone:
		return "node-absent", `The kubelet has not registered, or its Node was deleted. Look for "Unable to register node" in its log.`
	case Refused:
		return "kubelet-credentials-refused", "Check this host's clock, and that the kubelet's certificates are not an earlier cluster's."
	}
	return "api-server-unreachable", "Check that the control plane is up, and that no firewall keeps this host from that address and port."
}

// Query says where the kubelet's credentials are, and what else is known of the Node's name.
type Query struct {
	Root       hostfs.Root
	Kubeconfig string
	// Name is used if the kubelet's certificate names no Node, as on RKE1, where all kubelets share one certificate.
	Name string
	// NameIsGuess is set if Name is only a likely name, such as the hostname. A "not found" then proves nothing.
	NameIsGuess bool
	// Timeout replaces the 2 s that the API server gets to answer.
	Timeout time.Duration
}

const (
	requestTimeout = 2 * time.Second
	maxAnswer      = 4 << 20
)

// Ask reads the Node once. It changes nothing.
func (q Query) Ask(ctx context.Context) Object {
	login, err := readCredentials(q.Root, q.Kubeconfig)
	if err != nil {
		return Object{Presence: presenceWithout(err), Name: q.Name, Detail: err.Error()}
	}
	node := Object{Name: q.Name, Server: login.config.Host}
	if login.nodeName != "" {
		node.Name, q.NameIsGuess = login.nodeName, false
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(q.Timeout, requestTimeout))
	defer cancel()
	boot := q.Root.Text("/proc/sys/kernel/random/boot_id")
	code, body, err := get(ctx, login.config, "/api/v1/nodes/"+url.PathEscape(node.Name))
	var kind metav1.TypeMeta
	// Only a Status object is the API server's own word. A proxy's page does not decode as one.
	fromAPIServer := json.Unmarshal(body, &kind) == nil && kind.Kind == "Status"
	switch {
	case err != nil:
		node.Detail = fmt.Sprintf("the API server at %s does not answer: %v", node.Server, withoutAddresses(err))
	case code == http.StatusOK:
		node.readConditions(body, boot)
	case code == http.StatusNotFound && fromAPIServer && q.NameIsGuess:
		if name, object := findByBoot(ctx, login.config, boot); name != "" {
			node.Name = name
			node.readConditions(object, boot)
			break
		}
		node.NameUnknown = true
		node.Detail = fmt.Sprintf("the API server at %s has no Node %s, but nothing on the host shows that this is the Node's name", node.Server, node.Name)
	case code == http.StatusNotFound && fromAPIServer:
		node.Presence, node.Detail = Gone, fmt.Sprintf("the API server at %s has no Node %s", node.Server, node.Name)
	case code == http.StatusUnauthorized && fromAPIServer && login.outOfDate:
		node.Detail = fmt.Sprintf("the API server at %s refuses the kubelet's certificate, which has expired or is not valid yet", node.Server)
	case code == http.StatusUnauthorized && fromAPIServer:
		node.Presence, node.Detail = Refused, fmt.Sprintf("the API server at %s refuses the kubelet's credentials", node.Server)
	default:
		node.Detail = fmt.Sprintf("%s answered %d %s", node.Server, code, http.StatusText(code))
	}
	return node
}

func (n *Object) readConditions(body []byte, boot string) {
	var object struct {
		Metadata struct{ Labels, Annotations map[string]string }
		Spec     struct {
			Unschedulable bool
			Taints        []struct{ Key, Value, Effect string }
		}
		Status struct {
			Addresses  []struct{ Type, Address string }
			Conditions []struct{ Type, Status, Message string }
			NodeInfo   struct{ BootID string }
		}
	}
	if json.Unmarshal(body, &object) != nil {
		n.Detail = "the answer of " + n.Server + " is not a Node"
		return
	}
	n.Presence, n.Detail = Exists, "the Node has no Ready condition yet"
	for _, condition := range object.Status.Conditions {
		if condition.Type == "Ready" {
			n.Ready, n.Detail = condition.Status == "True", condition.Message
		} else if condition.Status == "True" && (strings.HasSuffix(condition.Type, "Pressure") || condition.Type == "NetworkUnavailable") {
			n.Troubles = append(n.Troubles, condition.Type+": "+condition.Message)
		}
	}
	if reported := object.Status.NodeInfo.BootID; reported != "" && boot != "" && reported != boot {
		// A Node stays Ready for most of a minute after its host has gone down, and a clone's Node is its original's.
		n.Ready, n.Detail = false, "its status is from another boot of this host, or from another host"
	}
	n.Labels, n.Cordoned = object.Metadata.Labels, object.Spec.Unschedulable
	for _, taint := range object.Spec.Taints {
		n.Taints = append(n.Taints, strings.TrimSuffix(taint.Key+"="+taint.Value, "=")+":"+taint.Effect)
	}
	if external := object.Metadata.Annotations["rke.cattle.io/external-ip"]; external != "" {
		n.Addresses = append(n.Addresses, external)
	}
	for _, address := range object.Status.Addresses {
		n.Addresses = append(n.Addresses, address.Address)
		if address.Type == "InternalIP" {
			n.InternalIPs = append(n.InternalIPs, address.Address)
		}
	}
}

func get(ctx context.Context, config *rest.Config, path string) (code int, body []byte, err error) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+path, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Close = true
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = hostfs.ReadAtMost(response.Body, maxAnswer)
	return response.StatusCode, body, err
}
