package cluster

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/rke2"
)

// This file holds the read-only questions about what each method leaves on a host. They are asked whatever the
// command's own method is, since an RKE1 host may be joining RKE2.

// ErrTokenRefused means that the server knows no cluster for a token.
var ErrTokenRefused = errors.New("it refuses the token")

// RecordLookup returns a function that asks Rancher about a token and a node name, as an RKE1 agent would.
// Rancher answers for the token of any kind of cluster.
func RecordLookup(rancher *rancher.Link) hoststate.Lookup { return over(rancher, rke1.Lookup) }

// NodeLookup is like RecordLookup, but asks where agents open their tunnels.
func NodeLookup(rancher *rancher.Link) hoststate.Lookup { return over(rancher, rke1.LookupByTunnel) }

func over(rancher *rancher.Link, ask func(context.Context, *rancher.Server, secret.Value, string) (hoststate.Record, error)) hoststate.Lookup {
	return func(ctx context.Context, token secret.Value, name string) (hoststate.Record, error) {
		server, err := rancher.Server(ctx)
		if err != nil {
			return hoststate.Record{}, err
		}
		return ask(ctx, server, token, name)
	}
}

// PlanLookup returns a function that asks for the plan Secret that a connection file names.
func PlanLookup(rancher *rancher.Link, c *inventory.Connection) func(context.Context) (hoststate.Record, error) {
	return func(ctx context.Context) (hoststate.Record, error) {
		server, err := rancher.Server(ctx)
		if err != nil {
			return hoststate.Record{}, err
		}
		return rke2.Lookup(ctx, server, c)
	}
}

// IsPlanOf reports whether a connection file names the plan Secret that a saved join's cattle-id gets.
func IsPlanOf(c *inventory.Connection, join *state.Join) bool {
	return c.SecretName == rke2.PlanName(join.MachineID)
}

// clusterOfToken asks Rancher which cluster a token is for. The id is empty if the answer names none.
func clusterOfToken(ctx context.Context, server *rancher.Server, token secret.Value) (string, error) {
	ask := hoststate.Lookup(func(ctx context.Context, token secret.Value, name string) (hoststate.Record, error) {
		return rke1.Lookup(ctx, server, token, name)
	})
	answer, err := ask.Cluster(ctx, token)
	if err != nil {
		return "", err
	}
	if answer.Refused {
		return "", ErrTokenRefused
	}
	return answer.ClusterID, nil
}
