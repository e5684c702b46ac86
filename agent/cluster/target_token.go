package cluster

import (
	"cmp"
	"context"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// TokenState is what the server has said about the join token.
type TokenState int

const (
	// TokenUnasked means that the server has not answered about the token.
	TokenUnasked TokenState = iota
	// TokenDoubted means that the server answered, but no read-only request could show the token to be good.
	TokenDoubted
	// TokenGood means that the server confirmed the token.
	TokenGood
)

// tokenRechecks is how many more times the server is asked about a token, while its answer is lacking.
const tokenRechecks = 3

// LookUpCommand fetches the cluster's current join command, if the settings name a cluster in place of a command. It asks once.
func (t *Target) LookUpCommand(ctx context.Context) error {
	if t.HasCommand() && t.Settings.Token != "" {
		return nil
	}
	if t.Settings.Cluster == "" || t.Settings.APIToken == "" {
		return t.Settings.MissingCredential
	}
	api, err := t.Access().API(ctx)
	if err != nil {
		return err
	}
	found, err := Find(ctx, api, t.Settings.Cluster)
	if err != nil {
		return err
	}
	t.Cluster = found
	if err := api.Setup(found).CheckJoinable(ctx); err != nil {
		return err
	}
	command, err := api.JoinCommand(ctx, found)
	if err != nil {
		return err
	}
	s := t.Settings.Clone()
	if err := s.UseCommand(command); err != nil {
		return err
	}
	t.run.LearnSecrets(s.Secrets()...)
	t.ClusterID, t.assumed = found.ID, false
	return t.use(s)
}

// TryToken asks the server about the join token once, and creates nothing.
func (t *Target) TryToken(ctx context.Context) error {
	if err := t.LookUpCommand(ctx); err != nil {
		return err
	}
	server, err := t.Link.Server(ctx)
	if err != nil {
		return err
	}
	if t.Method == nil {
		return ErrNotNamed
	}
	proof, err := t.Method.ProveToken(ctx, server, t.Settings.Token)
	if proof.Refused {
		return tokenRejected(t.Settings)
	}
	if err != nil {
		return err
	}
	t.Token, t.ClusterID = TokenGood, cmp.Or(proof.ClusterID, t.ClusterID)
	if proof.Doubted {
		t.Token = TokenDoubted
	}
	return nil
}

// CheckAgentTrust fails if Rancher's own agent would not trust the server that nodegate has verified.
func (t *Target) CheckAgentTrust(ctx context.Context) error {
	server, err := t.Link.Server(ctx)
	if err != nil {
		return err
	}
	return t.Link.Trust().CheckAgentTrust(ctx, t.Settings.Root, server)
}

const reasonTokenUnknown fault.Reason = "token-unknown"

func tokenRejected(s *config.Settings) error {
	return fault.Rejected.New(reasonTokenUnknown, "%s knows no cluster for the token (fingerprint %s)", s.Server, s.Token.Digest()[:8]).
		Fix("The token is wrong, or it or its cluster was deleted. Copy the current join command from Rancher.")
}

// AwaitToken waits for the server to answer about the token. A refusal is believed only once it has lasted.
func (t *Target) AwaitToken(ctx context.Context) error {
	return t.AwaitTokenUnless(ctx, func() bool { return false })
}

// AwaitTokenUnless is like AwaitToken, but asks needless before each try, and returns as soon as that says yes.
func (t *Target) AwaitTokenUnless(ctx context.Context, needless func() bool) error {
	refusal := retry.Patience{Limit: t.Timing().TokenRefusal}
	refused, otherAnswer := false, false
	err := t.Link.Retry(ctx, func() (err error) {
		if t.Token != TokenUnasked || needless() {
			return nil
		}
		err = t.TryToken(ctx)
		if err != nil && ctx.Err() != nil {
			// The deadline cut this try short, so the last whole answer stands.
			return err
		}
		if fault.ReasonOf(err) == reasonTokenUnknown {
			refused = true
			return refusal.After(err)
		}
		otherAnswer = true
		refusal.Reset()
		return err
	})
	// A deadline may cut the refusals short. They then count only if the server gave no other answer, since a server that has
	// just come back refuses good tokens.
	if err != nil && refused && !otherAnswer {
		return tokenRejected(t.Settings)
	}
	return err
}

// ConfirmToken is like AwaitToken, but asks a few more times about a token that is in doubt, since an outage looks just
// like a wrong token. The token may still be in doubt afterwards.
func (t *Target) ConfirmToken(ctx context.Context) error {
	return askAgainWhile(ctx, t, func() bool { return t.Token == TokenDoubted })
}

// askAgainWhile waits for the server's answer about the token, and asks a few more times while that answer is lacking.
func askAgainWhile(ctx context.Context, t *Target, lacking func() bool) error {
	err := t.AwaitToken(ctx)
	defer retry.Say(ctx, "", "")
	for try := 0; err == nil && lacking() && try < tokenRechecks; try++ {
		retry.Say(ctx, "token-in-doubt", "the server to confirm the token")
		if err := retry.Sleep(ctx, t.Timing().TokenRecheck); err != nil {
			return err
		}
		t.Token = TokenUnasked
		err = cmp.Or(t.use(t.Settings), t.AwaitToken(ctx))
	}
	return err
}
