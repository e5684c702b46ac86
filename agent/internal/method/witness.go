package method

import (
	"context"
	"errors"

	"github.com/nodegate/nodegate/agent/internal/link"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/systemagent"
)

// This file holds the read-only questions about what each method leaves on a host. They are asked whatever the
// command's own method is, since an RKE1 host may be joining RKE2.

// ErrTokenRefused means that the server knows no cluster for a token.
var ErrTokenRefused = errors.New("it refuses the token")

// RecordLookup returns a function that asks Rancher about a token and a node name, as an RKE1 agent would.
// Rancher answers for the token of any kind of cluster.
func RecordLookup(rancher *link.Link) lookup.Func { return over(rancher, rke1.Lookup) }

// NodeLookup is like RecordLookup, but asks where agents open their tunnels.
func NodeLookup(rancher *link.Link) lookup.Func { return over(rancher, rke1.LookupByTunnel) }

func over(rancher *link.Link, ask func(context.Context, *registration.Server, secret.Value, string) (lookup.Answer, error)) lookup.Func {
	return func(ctx context.Context, token secret.Value, name string) (lookup.Answer, error) {
		server, err := rancher.Server(ctx)
		if err != nil {
			return lookup.Answer{}, err
		}
		return ask(ctx, server, token, name)
	}
}

// PlanLookup returns a function that asks for the plan Secret that a connection file names.
func PlanLookup(rancher *link.Link, c *inventory.Connection) func(context.Context) (lookup.Answer, error) {
	return func(ctx context.Context) (lookup.Answer, error) {
		server, err := rancher.Server(ctx)
		if err != nil {
			return lookup.Answer{}, err
		}
		return systemagent.Lookup(ctx, server, c)
	}
}

// IsPlanOf reports whether a connection file names the plan Secret that a saved join's cattle-id gets.
func IsPlanOf(c *inventory.Connection, join *state.Join) bool {
	return c.SecretName == systemagent.PlanName(join.MachineID)
}

// clusterOfToken asks Rancher which cluster a token is for. The id is empty if the answer names none.
func clusterOfToken(ctx context.Context, server *registration.Server, token secret.Value) (string, error) {
	ask := lookup.Func(func(ctx context.Context, token secret.Value, name string) (lookup.Answer, error) {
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
