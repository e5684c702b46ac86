package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/lookup"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/systemagent"
)

var serverPace = retry.Policy{First: 200 * time.Millisecond, Max: 5 * time.Second, Within: 5 * time.Minute}

// A server that has just restarted can refuse a good token for a moment.
const tokenPatience = 10 * time.Second

// askServer repeats a read-only question until it has an answer.
func (r *run) askServer(ctx context.Context, ask func() error) error {
	err := serverPace.Do(ctx, func() error {
		err := ask()
		if err != nil {
			r.waitingOn("the server", err)
		}
		return err
	})
	if err == nil || fault.Final(err) {
		return err
	}
	return fault.New(fault.Timeout, "gave up waiting for the server: %w", err).
		Fix("Check DNS, the firewall and the proxy settings between this host and " + r.Settings.Server + ".")
}

// connect verifies the server, once.
func (r *run) connect(ctx context.Context) (err error) {
	if r.server == nil {
		r.server, err = trustOf(r.Settings).Connect(ctx)
	}
	return err
}

// lookUpCommand fetches the cluster's current command, if the settings name a cluster in place of one.
func (r *run) lookUpCommand(ctx context.Context) (err error) {
	s := r.Settings
	if s.Token != "" && s.Method != "" || s.Cluster == "" {
		return nil
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	if r.cluster, err = r.api().Find(ctx, s.Cluster); err != nil {
		return err
	}
	command, err := r.api().JoinCommand(ctx, r.cluster)
	if err != nil {
		return err
	}
	if err := s.UseCommand(command); err != nil {
		return err
	}
	r.learnSecrets(s.Secrets())
	// The method has its own rules of trust.
	r.forgetServer()
	r.clusterID = r.cluster.ID
	return nil
}

func (r *run) lookup(ctx context.Context, token secret.Value, name string) (lookup.Answer, error) {
	if err := r.connect(ctx); err != nil {
		return lookup.Answer{}, err
	}
	return rke1.Lookup(ctx, r.server, token, name)
}

var errTokenRefused = errors.New("it refuses the token")

// tryToken asks once, and creates nothing.
func (r *run) tryToken(ctx context.Context) error {
	if err := r.lookUpCommand(ctx); err != nil {
		return err
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	// Up to Rancher 2.11, RKE1's endpoint answers for the token of any kind of cluster.
	answer, err := lookup.Func(r.lookup).Cluster(ctx, r.Settings.Token)
	switch {
	case err == nil && answer.Refused:
		return errTokenRefused
	case err == nil && answer.ClusterID != "":
		r.clusterID, r.tokenDoubted = answer.ClusterID, false
	case r.onSystemAgent():
		r.tokenDoubted = !systemagent.TokenIsGood(ctx, r.server, r.Settings.Token)
	case err == nil:
		return errors.New("the server's answer names no cluster")
	default:
		return err
	}
	r.accepted = true
	return nil
}

// reachCluster waits for the server to accept the token. It returns early once needless is true.
func (r *run) reachCluster(ctx context.Context, needless func() bool) error {
	refused := retry.Patience{Limit: min(tokenPatience, r.Settings.SettleTime)}
	var last error
	err := r.askServer(ctx, func() error {
		if r.accepted || needless != nil && needless() {
			return nil
		}
		if err := r.tryToken(ctx); ctx.Err() == nil || err == nil {
			last = err
		} else if last == nil {
			return err
		}
		if errors.Is(last, errTokenRefused) {
			return refused.After(r.tokenRejected())
		}
		refused.Reset()
		return last
	})
	if err != nil && errors.Is(last, errTokenRefused) {
		return r.tokenRejected()
	}
	return err
}

// confirmToken asks a few more times about a token that is in doubt, since an outage looks just like a no.
func (r *run) confirmToken(ctx context.Context) error {
	if err := r.reachCluster(ctx, nil); err != nil {
		return err
	}
	defer r.waiting("")
	for tries := 0; r.tokenDoubted && tries < 3; tries++ {
		r.waiting("the server to confirm the token")
		r.accepted = false
		r.forgetServer()
		if err := errors.Join(retry.Sleep(ctx, min(r.Settings.SettleTime, tokenPatience)/4), r.reachCluster(ctx, nil)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) tokenRejected() error {
	return fault.New(fault.Rejected, "%s knows no cluster for the token (fingerprint %s)", r.Settings.Server, r.Settings.Token.Digest()[:8]).
		Fix("The token is wrong, or it or its cluster was deleted. Copy the current join command from Rancher.")
}

// nameTaken is nil for a free name. On the system-agent method a name is not an identity, and the cluster itself rejects a second holder.
func (r *run) nameTaken(ctx context.Context) error {
	if r.onSystemAgent() {
		return nil
	}
	answer, err := r.lookup(ctx, r.Settings.Token, r.node.Name)
	if answer.Exists {
		return rke1.ConfirmTaken(ctx, r.server, r.Settings.Token, r.node.Name, r.Settings.SettleTime)
	}
	return err
}

// findCluster learns what an API token can tell: the Kubernetes version, and where images come from.
func (r *run) findCluster(ctx context.Context) (err error) {
	s := r.Settings
	name := cmp.Or(r.clusterID, s.Cluster)
	if s.APIToken == "" || r.server == nil {
		return nil
	}
	if name == "" {
		r.warnOnce("this server does not say which cluster a token is for, so the API token is not used; set cluster to its name")
		return nil
	}
	if r.cluster == nil {
		if r.cluster, err = r.api().Find(ctx, name); err != nil {
			return err
		}
	}
	if s.KubernetesVersion == "" {
		if s.KubernetesVersion, err = r.api().KubernetesVersion(ctx, r.cluster); err != nil {
			return err
		}
	}
	if s.DefaultRegistry == "" {
		s.DefaultRegistry, err = r.api().DefaultRegistry(ctx, r.cluster)
	}
	return err
}
