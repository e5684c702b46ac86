package cluster

import (
	"context"
	"errors"
	"net/http"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

// ErrServerNeedsToken refuses the maintenance of an etcd or control-plane node with only its kubelet's credentials.
var ErrServerNeedsToken = fault.Usage.New("api-token-needed",
	"this is an etcd or control-plane node, and only a Rancher API token can take its cluster's lock and see the other members").
	Fix("Give a Cluster Owner's token with --api-token-file, and --server and --cluster unless the config has the join command.")

// serverLabels are those by which RKE2, K3s and RKE1 show that a Node is not only a worker.
var serverLabels = []string{"etcd", "control-plane", "controlplane", "master"}

// kubeletGate is the gate of a worker that has only its kubelet's credentials. Those may not read other Nodes or take a lock,
// so it is the disruption budgets alone that pace such workers.
type kubeletGate struct {
	api  rancher.Kube
	name string
}

// OwnMaintainer returns a run that begins or ends a worker's maintenance with its kubelet's credentials. It never asks Rancher.
func OwnMaintainer(a Access, login node.Login, terms MaintenanceTerms) *Maintainer {
	server := &rancher.Server{URL: login.Server, Transport: &http.Transport{TLSClientConfig: login.TLS}}
	// An API server that has just started refuses good credentials for a moment.
	api := rancher.DirectKube(server, login.Token, a.Timing().Absence)
	return newMaintainer(a, kubeletGate{api, login.NodeName}, login.NodeName, terms)
}

func (g kubeletGate) kube(context.Context) (rancher.Kube, error) { return g.api, nil }

func (g kubeletGate) look(ctx context.Context) (*rancher.KubeNode, error) {
	n, err := g.api.Node(ctx, g.name)
	if err != nil {
		return nil, err
	}
	for _, name := range serverLabels {
		if _, has := n.Metadata.Labels["node-role.kubernetes.io/"+name]; has {
			return nil, ErrServerNeedsToken
		}
	}
	return n, nil
}

// admit asks only that the Node is this host's. A clone has its original's credentials, and must not drain that.
func (g kubeletGate) admit(ctx context.Context, terms MaintenanceTerms) (n *rancher.KubeNode, drains bool, err error) {
	if n, err = g.look(ctx); err != nil {
		return nil, false, err
	}
	return n, true, terms.awaitOwnBoot(n)
}

func (g kubeletGate) well(ctx context.Context) (*rancher.KubeNode, error) {
	n, err := g.look(ctx)
	if err == nil && !n.Ready() {
		return nil, awaitBack("the node to be Ready")
	}
	return n, err
}

// explain rewords the errors that speak of Rancher and an API token, neither of which is used here.
func (g kubeletGate) explain(err error) error {
	switch fault.ReasonOf(err) {
	case "api-object-missing":
		return errNoNode(Member{Name: g.name, Note: "its API server has no such Node"})
	case "api-token-refused", "api-forbidden":
		return fault.Rejected.New("kubelet-credentials-refused", "the API server does not let the kubelet's credentials read or drain %s", g.name).
			Fix("Give a Rancher API token with --api-token-file.")
	case "api-not-rancher":
		return errors.New("something else answered in place of the API server")
	}
	return err
}

func (kubeletGate) pin(context.Context) (slot bool, err error) { return false, nil }
func (kubeletGate) release(context.Context) error              { return nil }
func (kubeletGate) close(context.Context)                      {}
