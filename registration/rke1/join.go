package rke1

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/docker/docker/client"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/dockerrun"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// Conflicts clear in milliseconds on an idle server, and took up to 11 s in a burst.
var registerPace = retry.Policy{First: 25 * time.Millisecond, Max: 3 * time.Second, Within: 5 * time.Minute}

// Options is the host's side of a join.
type Options struct {
	Root   hostfs.Root
	Docker *client.Client
	Trust  registration.Trust
	Token  secret.Value

	AgentImage    string
	DockerOptions []dockerrun.Option

	KubeletHealthURL string
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration

	Log     logrus.FieldLogger
	Waiting progress.Func
}

// Join is one host's join.
type Join struct {
	Options
	server *registration.Server
	node   registration.Node
	tunnel *tunnel
}

// New changes nothing.
func New(o Options) *Join { return &Join{Options: o} }

// Register creates the record, holds a tunnel open for it and stores Docker's info. It can be repeated.
func (j *Join) Register(ctx context.Context, a registration.Attempt) error {
	j.server, j.node = a.Server, a.Node
	// The agent goes first, so that the record has a tunnel even if we die the moment it exists.
	if err := j.startAgent(ctx); err != nil {
		return err
	}
	err := j.handshake(ctx, a)
	if errors.Is(err, registration.ErrNameTaken) {
		// Left running, our agent would open a tunnel in the other node's name.
		if failed := j.removeAgent(ctx); failed != nil {
			return fmt.Errorf("another host registered the name %s, and our agent could not be removed: %w", j.node.Name, failed)
		}
	}
	if err != nil {
		return err
	}
	return j.storeDockerInfo(ctx)
}

func (j *Join) handshake(ctx context.Context, a registration.Attempt) error {
	mayExist := a.Resumed
	refused := patience{limit: j.Settle}
	err := registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		j.Waiting("the server to accept the registration")
		// Asking first keeps /register, which overwrites roles, away from any record that exists.
		answer, err := j.Lookup(ctx, j.server, j.Token, j.node.Name)
		switch {
		case err != nil:
			return j.passing(err)
		case answer.Refused:
			return refused.after(errTokenRefused)
		case answer.Exists && !mayExist:
			return registration.NameTaken(j.node.Name)
		}
		refused.reset()
		path := connectPath
		if !answer.Exists {
			path = registerPath
			if err := a.Sending(); err != nil {
				return fault.New(fault.Unexpected, "%w", err)
			}
		}
		ws, reply, err := j.dial(ctx, path)
		if ws != nil {
			j.tunnel = j.serve(ctx, ws)
			return nil
		}
		j.Log.Debug("the handshake was refused")
		why := classify(reply.Body)
		if why == alreadyExists && !mayExist {
			return registration.NameTaken(j.node.Name)
		}
		// With no clear answer, this request may have created the record.
		mayExist = true
		if err != nil {
			return j.passing(err)
		}
		return j.refusalError(why, reply, &refused)
	})
	return timedOut("registering", err)
}

func (j *Join) storeDockerInfo(ctx context.Context) error {
	params := paramsOf(j.node)
	refused := patience{limit: j.Settle}
	// A record that is only behind a cache shows up well within this.
	missing := patience{limit: 4 * j.Settle}
	j.Waiting("the server to store Docker's info")
	err := registerPace.Do(ctx, func() error {
		if params.DockerInfo == nil {
			info, err := j.Docker.Info(ctx)
			if err != nil {
				return j.passing(fmt.Errorf("asking Docker for its info: %w", err))
			}
			params.DockerInfo = &info
		}
		reply, stored, err := getConfig(ctx, j.server, j.Token, params)
		if err != nil || stored {
			return j.passing(err)
		}
		why := classify(reply.Body)
		if why == nodeNotFound {
			return missing.after(fault.New(fault.Rejected, "the record of %s is gone from the server", j.node.Name).
				Fix("If it was not deleted on purpose, run join again."))
		}
		missing.reset()
		return j.refusalError(why, reply, &refused)
	})
	return timedOut("storing Docker's info", err)
}

var errTokenRefused = fault.New(fault.Rejected, "the server no longer accepts the token").
	Fix("The token or its cluster was deleted. Copy the current join command from Rancher and run join again.")

// refusalError is a fault if the refusal is final, and a plain error if it is worth another try.
func (j *Join) refusalError(why refusal, reply registration.Reply, refused *patience) error {
	switch why {
	case tokenRefused:
		return refused.after(errTokenRefused)
	case clusterDeleted:
		return fault.New(fault.Rejected, "the cluster is being deleted (%s)", reply).Fix("Use the join command of a live cluster.")
	case badRequest:
		return fault.New(fault.Rejected, "the server refused the request (%s)", reply).Fix("Please report this, with the Rancher version.")
	case upgradeStripped:
		return fault.New(fault.Rejected, "something between this host and Rancher strips websocket upgrades; a record for %s now exists without a tunnel", j.node.Name).
			Fix("Let the load balancer or proxy pass the Upgrade and Connection headers, then run join again.")
	case conflict, alreadyExists, nodeNotFound:
		j.Log.Debugf("trying again after %s", reply)
		return fmt.Errorf("the server answered %s", reply)
	default:
		return j.passing(fmt.Errorf("the server answered %s", reply))
	}
}

// passing shows an error that is about to be retried.
func (j *Join) passing(err error) error {
	if err != nil && !fault.Known(err) {
		j.Log.Warnf("trying again: %v", err)
	}
	return err
}

func timedOut(doing string, err error) error {
	if err == nil || fault.Known(err) {
		return err
	}
	return fault.New(fault.Timeout, "gave up %s: %w", doing, err).Fix("Check the Rancher server, then run join again; it resumes here.")
}

// patience believes a refusal only once it has lasted. Caches lag, above all just after a server restart.
type patience struct {
	limit time.Duration
	since time.Time
}

func (p *patience) after(final error) error {
	if p.since.IsZero() {
		p.since = time.Now()
	}
	if time.Since(p.since) >= p.limit {
		return final
	}
	return errors.New(final.Error())
}

func (p *patience) reset() { p.since = time.Time{} }
