//go:build linux

package main

import (
	"context"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

func moveVerb(v *verb) {
	v.Use, v.Short = "move", "Move this node from its RKE1 cluster to the RKE2 or K3s cluster in the config"
	v.Long = "It proves that the new join can work, leaves the old cluster, cleans the host, and joins. Run it again to resume."
	v.Example = "  nodegate move --command-file rke2-join.txt --roles worker --from-api-token-file api.token"
	v.takesJoinFlags()
	v.takesRemovalFlags("say whether the node can move, and change nothing")
	tokenFile := v.Flags().String("from-api-token-file", "",
		"read an API token for the old cluster's server from `FILE` (default: the config's, if the server is the same)")
	runs(v, func(ctx context.Context, o agent.Options) (*agent.Move, error) {
		oldToken, err := v.app.readToken(*tokenFile)
		if err != nil {
			return nil, err
		}
		return agent.MoveFromRKE1(ctx, o, oldToken, v.departurePrompt())
	}, (*table).move)
}

// readToken reads a token that is not one of the settings, and has the log mask it. An empty path gives an empty token.
func (a *app) readToken(path string) (secret.Value, error) {
	if path == "" {
		return "", nil
	}
	token, err := config.ReadToken(path)
	if err != nil {
		return "", fault.Usage.New("bad-usage", "--from-api-token-file: %w", err)
	}
	a.format.secrets = append(a.format.secrets, token)
	return token, nil
}

func (t *table) move(m *agent.Move) {
	if m.Left != nil {
		t.departure(m.Left)
	}
	if m.Joined != nil {
		t.joinResult(m.Joined)
	} else {
		t.row("The checks for the new cluster pass. The host would then join it.")
	}
	if m.Docker != "" {
		t.row(m.Docker)
	}
}
