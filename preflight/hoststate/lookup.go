package hoststate

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file is how host classification asks a server questions without knowing the join method.

// Record is what a read-only request says about a token and a node name.
type Record struct {
	// Refused means that no cluster answers to the token. The cluster may be gone, or only the token.
	Refused bool
	// Exists means that the token's cluster has a record under the name.
	Exists bool
	// ClusterID is known only when the name is free.
	ClusterID string
	// NodeName is set only by a plan Secret.
	NodeName string
	// Applied means that the host has applied a plan from that Secret.
	Applied bool
}

// ErrNoEndpoint comes from a server that answers no such request, as when a proxy in front of it passes only some paths.
var ErrNoEndpoint = errors.New("it looks up no nodes")

// Lookup sends one such request.
type Lookup func(ctx context.Context, token secret.Value, name string) (Record, error)

// Cluster finds the token's cluster, by asking for a name that no node has.
func (f Lookup) Cluster(ctx context.Context, token secret.Value) (Record, error) {
	return f(ctx, token, "nodegate-probe-"+strings.ToLower(rand.Text()))
}
