package rke1

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Method joins RKE1 clusters, through Rancher's agent container.
type Method struct{}

// Traits describes the method.
func (Method) Traits() registration.Traits {
	return registration.Traits{Name: registration.RKE1, NeedsDocker: true, SendsDefaultAddress: true}
}

// ProveToken asks about a node that cannot exist, since the refusal names the token's cluster.
func (Method) ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (registration.Proof, error) {
	answer, err := RecordLookup(rancher.LinkTo(server)).Cluster(ctx, token)
	if err == nil && !answer.Refused && answer.ClusterID == "" {
		err = errors.New("the server's answer names no cluster")
	}
	return registration.Proof{Refused: answer.Refused, ClusterID: answer.ClusterID}, err
}

// NameFree asks with the join token, which on RKE1 can always tell.
func (Method) NameFree(ctx context.Context, o registration.Options, _ time.Duration) (known bool, err error) {
	answer, err := lookup(ctx, o.Link.Verified(), o.Token, o.Node.Name)
	if answer.Exists {
		err = confirmTaken(ctx, o.Link.Verified(), o.Token, o.Node.Name, o.Settle)
	}
	return true, err
}

// Identify returns nothing, since Rancher knows an RKE1 node by its name.
func (Method) Identify(map[string]string) (machineID, plan string) { return "", "" }

// IsSelf goes by the name and the address. For a host that a person joined no address is saved, so any that it has now counts.
func (Method) IsSelf(n rancher.Node, self registration.Identity) bool {
	if !strings.EqualFold(cmp.Or(n.RequestedHostname, n.NodeName), self.Node.Name) {
		return false
	}
	if self.Node.Address != "" {
		return self.Node.Address == n.CustomConfig.Address
	}
	return slices.ContainsFunc([]string{n.CustomConfig.Address, n.CustomConfig.InternalAddress}, func(address string) bool {
		return address != "" && (address == self.LocalAddress || network.HasAddress(address))
	})
}

// RecordLookup returns a function that asks Rancher about a token and a node name, as an RKE1 agent would.
// Rancher answers for the token of any kind of cluster.
func RecordLookup(link *rancher.Link) hoststate.Lookup { return over(link, lookup) }

// NodeLookup is like RecordLookup, but asks where agents open their tunnels.
func NodeLookup(link *rancher.Link) hoststate.Lookup { return over(link, lookupByTunnel) }

func over(link *rancher.Link, ask func(context.Context, *rancher.Server, secret.Value, string) (hoststate.Record, error)) hoststate.Lookup {
	return func(ctx context.Context, token secret.Value, name string) (hoststate.Record, error) {
		server, err := link.Server(ctx)
		if err != nil {
			return hoststate.Record{}, err
		}
		return ask(ctx, server, token, name)
	}
}
