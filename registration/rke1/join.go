package rke1

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/dockerrun"
	"github.com/nodegate/nodegate/internal/engine"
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
	Docker *engine.Client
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
	// serverLag is how long the server took over our last write.
	serverLag time.Duration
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
	if err := j.handshake(ctx, a); err != nil {
		return err
	}
	return j.storeDockerInfo(ctx)
}

// Withdraw removes the agent of a join that has no record. Left running, it would
// open a tunnel in the name of whichever host registers that name.
func (j *Join) Withdraw(ctx context.Context) error {
	if j.Docker == nil {
		return nil
	}
	return j.removeAgent(ctx)
}

func (j *Join) handshake(ctx context.Context, a registration.Attempt) error {
	mayExist := a.Resumed
	refused := retry.Patience{Limit: j.Settle}
	err := registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		j.Waiting("the server to accept the registration")
		// Asking first keeps /register, which overwrites roles, away from any record that exists.
		answer, err := Lookup(ctx, j.server, j.Token, j.node.Name)
		switch {
		case err != nil:
			return j.passing(err)
		case answer.Refused:
			return refused.After(errTokenRefused)
		case answer.Exists && !mayExist:
			return ConfirmTaken(ctx, j.server, j.Token, j.node.Name, j.Settle)
		}
		refused.Reset()
		path := connectPath
		if !answer.Exists {
			path = registerPath
			if a.Lapsed() {
				return errors.New("the slot lapsed while the server was answering")
			}
			if err := a.Sending(); err != nil {
				return fault.New(fault.KindOf(err), "%w", err)
			}
		}
		sent := time.Now()
		ws, reply, err := j.dial(ctx, path)
		if ws != nil {
			j.serverLag = time.Since(sent)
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
	refused := retry.Patience{Limit: j.Settle}
	// A record that is only behind a cache shows up well within this.
	missing := retry.Patience{Limit: 4 * j.Settle}
	j.Waiting("the server to store Docker's info")
	err := registerPace.Do(ctx, func() error {
		if params.DockerInfo == nil {
			var err error
			if params.DockerInfo, err = j.dockerInfo(ctx); err != nil {
				return j.passing(fmt.Errorf("asking Docker for its info: %w", err))
			}
		}
		// The node controller's writes are in the same queue as ours. Asking before they are through would only add a conflict to it.
		if err := retry.Sleep(ctx, min(j.serverLag, registerPace.Max)); err != nil {
			return err
		}
		sent := time.Now()
		reply, stored, err := getConfig(ctx, j.server, j.Token, params)
		if j.serverLag = time.Since(sent); err != nil || stored {
			return j.passing(err)
		}
		why := classify(reply.Body)
		if why == nodeNotFound {
			return missing.After(fault.New(fault.Rejected, "the record of %s is gone from the server", j.node.Name).
				Fix("If it was not deleted on purpose, run join again."))
		}
		missing.Reset()
		return j.refusalError(why, reply, &refused)
	})
	return timedOut("storing Docker's info", err)
}

func (j *Join) dockerInfo(ctx context.Context) (*dockerInfo, error) {
	whole, err := engine.ReadInfo(ctx, j.Docker)
	if err != nil {
		return nil, err
	}
	raw, err := json.Marshal(whole)
	if err != nil {
		return nil, err
	}
	kept := new(dockerInfo)
	return kept, json.Unmarshal(raw, kept)
}

var errTokenRefused = fault.New(fault.Rejected, "the server no longer accepts the token").
	Fix("The token or its cluster was deleted. Copy the current join command from Rancher and run join again.")

// refusalError is a fault if the refusal is final, and a plain error if it is worth another try.
func (j *Join) refusalError(why refusal, reply registration.Reply, refused *retry.Patience) error {
	switch why {
	case tokenRefused:
		return refused.After(errTokenRefused)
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
	if err != nil && !fault.Final(err) {
		j.Log.Warnf("trying again: %v", err)
	}
	return err
}

func timedOut(doing string, err error) error {
	if err == nil || fault.Final(err) {
		return err
	}
	return fault.New(fault.Timeout, "gave up %s: %w", doing, err).Fix("Check the Rancher server, then run join again; it resumes here.")
}
