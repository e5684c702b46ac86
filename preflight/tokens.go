package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/serverurl"
)

// tokensSpeakForHost reports whether the tokens here are those of the cluster that made the other containers.
// A stray agent with a dead token, started by mistake on a live node, must not condemn it.
func (c Case) tokensSpeakForHost() bool {
	agents := c.Host.Agents
	if slices.ContainsFunc(agents, func(a inventory.Agent) bool { return a.System }) {
		return slices.ContainsFunc(agents, func(a inventory.Agent) bool { return a.System && a.Token != "" })
	}
	return slices.ContainsFunc(agents, func(a inventory.Agent) bool {
		return a.Token != "" && !slices.ContainsFunc(c.Host.Containers, func(k inventory.Container) bool {
			return k.Kind == inventory.Kubelet && k.Created < a.Created
		})
	})
}

func (c Case) surveyRKE1(ctx context.Context) (finding, error) {
	// Our own token is the control: just after a restart, the server refuses every token.
	ours, err := c.Lookup.Cluster(ctx, c.Token)
	if err == nil && (ours.Refused || ours.ClusterID == "") {
		err = errors.New("it refuses the command's own token")
	}
	if err != nil {
		return finding{}, err
	}

	var f finding
	onOurServer, elsewhere, asked := len(c.Host.Agents) == 0, false, []secret.Value{""}
	for _, agent := range c.Host.Agents {
		if !serverurl.Same(agent.Server, c.Server) {
			// Its token is not ours to send anywhere.
			f.alive = fmt.Sprintf("the container %s belongs to a cluster on another server, %s", agent.Source, agent.Server)
			continue
		}
		onOurServer = true
		if slices.Contains(asked, agent.Token) {
			continue
		}
		asked = append(asked, agent.Token)
		old, err := c.standing(ctx, agent)
		if err != nil {
			return finding{}, err
		}
		f.vouched = f.vouched || old.ClusterID == ours.ClusterID
		if old.Exists && old.ClusterID != ours.ClusterID {
			elsewhere = true
			f.alive, f.lingering = fmt.Sprintf("it is a node of the cluster %s, which still exists", old.ClusterID), true
		}
	}
	if onOurServer && !elsewhere && !c.SystemAgent {
		if f.member, err = c.recordedAs(ctx, c.Token); err != nil {
			return finding{}, err
		}
	}
	if f.alive == "" && !c.tokensSpeakForHost() {
		f.alive = "it has a cluster's containers, such as " + c.Host.Containers[0].Name + ", and no token to show whether that cluster is gone"
	}
	// A refusal above counts only if the control still works after it.
	if again, err := c.Lookup.Cluster(ctx, c.Token); err != nil || again.Refused {
		return finding{}, errors.Join(errors.New("it stopped answering"), err)
	}
	return f, nil
}

// standing says whether an old agent's cluster exists and still has this host's record.
func (c Case) standing(ctx context.Context, agent inventory.Agent) (lookup.Answer, error) {
	cluster, err := c.Lookup.Cluster(ctx, agent.Token)
	if err != nil || cluster.Refused {
		return cluster, err
	}
	name, err := c.recordedAs(ctx, agent.Token)
	cluster.Exists = name != ""
	return cluster, err
}

// recordedAs returns the name under which the token's cluster knows this host, or nothing.
func (c Case) recordedAs(ctx context.Context, token secret.Value) (string, error) {
	names := c.Host.NodeNames
	if len(names) == 0 && c.NodeName != "" && c.Host.Has(inventory.Kubelet) {
		names = []string{c.NodeName}
	}
	for _, name := range names {
		answer, err := c.Lookup(ctx, token, name)
		if err != nil {
			return "", err
		}
		if answer.Exists {
			return name, nil
		}
	}
	return "", nil
}
