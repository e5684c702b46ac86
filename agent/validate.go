package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

var serverPace = retry.Policy{First: 200 * time.Millisecond, Max: 5 * time.Second, Within: 5 * time.Minute}

// A server that has just restarted can refuse a good token for a moment.
const tokenPatience = 3 * time.Second

var errRecognized = fault.New(fault.None, "the host joined with this command")

// validate verifies the server and the token, unless the host shows by itself that it has joined with this command.
func (r *run) validate(ctx context.Context) error {
	// Asked again on each try, because Docker may be starting too.
	recognized := func() bool {
		c := r.newCase()
		if c.Recognizes() {
			return true
		}
		quick, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		c.Host, _ = inventory.Take(quick, r.Settings.Root, r.docker, inventory.Hints{})
		return c.Recognizes()
	}
	if err := r.reachCluster(ctx, recognized); !errors.Is(err, errRecognized) {
		return err
	}
	return nil
}

// reachCluster waits for the server to accept the token. It gives up with errRecognized once needless returns true.
func (r *run) reachCluster(ctx context.Context, needless func() bool) error {
	if r.clusterID != "" {
		return nil
	}
	var refusedSince time.Time
	err := serverPace.Do(ctx, func() error {
		if needless != nil && needless() {
			return errRecognized
		}
		answer, err := lookup.Func(r.lookup).Cluster(ctx, r.Settings.Token)
		if err == nil && !answer.Refused && answer.ClusterID == "" {
			err = errors.New("the server's answer names no cluster")
		}
		if err != nil {
			refusedSince = time.Time{}
			r.waitingOn("the server", err)
			return err
		}
		if !answer.Refused {
			r.clusterID = answer.ClusterID
			return nil
		}
		if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		if time.Since(refusedSince) < min(tokenPatience, r.Settings.SettleTime) {
			return errors.New("it refuses the token")
		}
		return r.tokenRejected()
	})
	if err != nil && !refusedSince.IsZero() && !fault.Known(err) {
		return r.tokenRejected()
	}
	return r.serverError(err)
}

func (r *run) tokenRejected() error {
	return fault.New(fault.Rejected, "%s knows no cluster for the token (fingerprint %s)", r.Settings.Server, r.Settings.Token.Digest()[:8]).
		Fix("The token is wrong, or it or its cluster was deleted. Copy the current join command from Rancher.")
}

func (r *run) serverError(err error) error {
	if err == nil || fault.Known(err) {
		return err
	}
	return fault.New(fault.Timeout, "gave up waiting for the server: %w", err).
		Fix("Check DNS, the firewall and the proxy settings between this host and " + r.Settings.Server + ".")
}

// lookup sends one read-only request, verifying the server first if that has not been done.
func (r *run) lookup(ctx context.Context, token secret.Value, name string) (lookup.Answer, error) {
	if r.server == nil {
		server, err := trustOf(r.Settings).Connect(ctx)
		if err != nil {
			return lookup.Answer{}, err
		}
		r.server = server
	}
	return r.method.Lookup(ctx, r.server, token, name)
}

func (r *run) randomName() string { return r.next.ID[:8] }

func (r *run) resolveNode(ctx context.Context) error {
	if r.node.Name != "" {
		return nil
	}
	s := r.Settings
	n, err := s.Node(ctx, r.randomName())
	r.node = registration.Node{Name: n.Name, Address: n.Address, InternalAddress: n.InternalAddress, Roles: s.Roles, Labels: n.Labels, Taints: s.Taints}
	return err
}

func (r *run) checkNameFree(ctx context.Context) error {
	return r.serverError(serverPace.Do(ctx, func() error {
		answer, err := r.lookup(ctx, r.Settings.Token, r.node.Name)
		if err != nil {
			r.waitingOn("the server", err)
		} else if answer.Exists {
			return registration.NameTaken(r.node.Name)
		}
		return err
	}))
}
