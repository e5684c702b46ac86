package rke1

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
)

type linkState int

const (
	linkDown linkState = iota
	linkUp
	// linkUnknown is a running agent whose log driver cannot be read.
	linkUnknown
)

// link is what can be seen of the stock agent's tunnel.
type link struct {
	state  linkState
	detail string
}

// These phrases tell the state of the stock agent's tunnel from its log, since the agent has no status to ask for. It prints
// the loggedUp lines only from inside an open tunnel (rancher/rancher v2.4.5, pkg/agent, and v2.11.3, cmd/agent).
var (
	loggedUp   = []string{"Connected to proxy", "Waiting for node to register", "Starting plan monitor", "Error while getting agent config"}
	loggedDown = []string{"Connecting to wss://", "Failed to connect to proxy", "Remotedialer proxy error"}
	loggedWhy  = []string{"level=fatal", "Failed to connect to proxy"}
)

func (a agent) link(ctx context.Context) link {
	own, err := a.container(ctx)
	if err != nil {
		return link{linkDown, err.Error()}
	}
	if own == nil {
		// Our container may be gone for a good reason: cattle-node-agent removes it 15 s after taking over.
		if agentRunning(ctx, a.Docker).Holds() {
			return link{state: linkUp}
		}
		return link{linkDown, "its container is gone"}
	}
	log, err := a.Docker.Log(ctx, own.ID, 500, 0)
	l := readLink(log)
	switch {
	case own.State != docker.Running:
		return link{linkDown, strings.TrimSuffix("its container is "+own.State+": "+l.detail, ": ")}
	case err != nil && !docker.IsOutage(err):
		return link{linkUnknown, "its log cannot be read: " + err.Error()}
	}
	return l
}

func readLink(log string) link {
	var l link
	for line := range strings.Lines(log) {
		if containsAny(line, loggedUp...) {
			l = link{state: linkUp}
		} else if containsAny(line, loggedDown...) {
			l.state = linkDown
		}
		if strings.HasPrefix(line, "ERROR:") || containsAny(line, loggedWhy...) {
			_, message, ok := strings.Cut(line, " msg=")
			if !ok {
				message = line
			}
			l.detail = secret.Excerpt(message, 400)
		}
	}
	return l
}

// handOverPace leaves the stock agent time for many tries. It tries to connect every 10 s.
var handOverPace = retry.Policy{First: 100 * time.Millisecond, Max: time.Second, Within: 5 * time.Minute}

// awaitTunnel waits until the stock agent has a tunnel of its own.
func (a agent) awaitTunnel(ctx context.Context) error {
	wait := retry.Wait{
		Reason: "agent-connecting", What: "Rancher's agent to connect",
		Remedy: "Read its log with: docker logs $(docker ps -aqf label=" + inventory.OwnLabel + "). The node is registered; run join again to resume.",
	}
	unreadable := retry.Patience{Limit: retry.TimingFor(a.Settle).SideQuestion}
	return handOverPace.Until(ctx, wait, func() error {
		l := a.link(ctx)
		switch {
		case l.state == linkUp:
			return nil
		case l.state == linkUnknown && unreadable.Lasted():
			a.Log.Warnf("could not check that Rancher's agent connected; it runs, but %s", l.detail)
			return nil
		case l.detail == "":
			return wait
		}
		return errors.New(l.detail)
	})
}
