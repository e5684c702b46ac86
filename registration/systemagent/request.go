package systemagent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
)

const (
	// Rancher holds a registration until the Machine is ready. If no controller makes the Machine, it says so after 120 s.
	// If the cluster is paused, it never answers.
	registerTimeout = 130 * time.Second
	// A token that is refused for this long is wrong. A shorter refusal may come from a cache that lags.
	tokenPatience = 15 * time.Second
)

var registerPace = retry.Policy{First: 250 * time.Millisecond, Max: 4 * time.Second, Within: 10 * time.Minute}

// ErrTokenRefused is in the error of a registration that the server turned away before creating anything.
var ErrTokenRefused = errors.New("the server does not accept the token")

var errHeld = errors.New("the server took the request and did not answer it")

// send makes one registration request. It returns errHeld if the request went out and time ran out before any answer.
func (j *Join) send(ctx context.Context, id string) (registration.Reply, error) {
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	reply, err := j.server.GetWithin(ctx, registerTimeout, "/v3/connect/agent", j.headers(id))
	if sent.Load() && errors.Is(err, context.DeadlineExceeded) {
		return reply, errHeld
	}
	return reply, err
}

// request registers until the server answers with a connection file, and returns that file.
func (j *Join) request(ctx context.Context, a registration.Attempt) (answer string, err error) {
	refused := retry.Patience{Limit: min(j.Settle, tokenPatience)}
	var last registration.Reply
	// answers holds each different answer so far. No Machine was made only if all of them were the same refusal.
	answers := map[string]bool{}
	err = registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		if err := a.Sending(); err != nil {
			return fault.New(fault.Unexpected, "%w", err)
		}
		j.Waiting("the server to make this host's Machine")
		reply, err := j.send(ctx, a.MachineID)
		answers[reply.String()] = true
		if err != nil {
			if ctx.Err() == nil {
				j.Log.Warnf("trying again: %v", err)
			}
			return err
		}
		last = reply
		// A wrong token is this 500. Up to Rancher 2.6.8 it is a 401, which later versions send only while they start.
		if strings.Contains(reply.Body, "machine not found by request") || reply.Status == http.StatusUnauthorized && a.TokenDoubted {
			return refused.After(tokenRefused(reply, len(answers) == 1))
		}
		refused.Reset()
		if reply.Status != http.StatusOK {
			j.Log.Debugf("trying again after %s", reply)
			j.Waiting("the server to make this host's Machine (it answered " + reply.String() + ")")
			return fmt.Errorf("the server answered %s", reply)
		}
		connection, ok := inventory.ParseConnection([]byte(reply.Body))
		if !ok {
			return errors.New("the server's answer holds no connection")
		}
		j.connection, answer = connection, reply.Body
		return nil
	})
	if err != nil && !fault.Final(err) {
		return "", fault.New(fault.Timeout, "gave up registering: %w", err).Fix(registerRemedy(err, last))
	}
	return answer, err
}

// tokenRefused is the error for a token that the server turns away. always means that it has given no other answer.
func tokenRefused(reply registration.Reply, always bool) error {
	cause := ErrTokenRefused
	if !always {
		cause = errors.New("the server no longer accepts the token")
	}
	return fault.New(fault.Rejected, "%w (%s)", cause, reply).Fix("It is wrong or has expired; from Rancher 2.15 tokens last 30 days. " +
		"Copy the current command, or let nodegate look it up with an API token.")
}

// registerRemedy says what to do about a registration that ran out of time. last is the server's last answer, if any.
func registerRemedy(err error, last registration.Reply) string {
	const resume = " Then run join again; it resumes with the same identity."
	switch {
	case errors.Is(err, errHeld):
		return "Rancher holds a registration while the cluster is paused, and for two minutes if the cluster is an imported one. " +
			"Check that it is a custom RKE2 or K3s cluster, and not paused." + resume
	case strings.Contains(last.Body, "to be ready"):
		return "Rancher's controllers are not making the Machine. Check that Rancher has a leader, and that the token is " +
			"a custom RKE2 or K3s cluster's, not an imported one's." + resume
	}
	return "Check the Rancher server." + resume
}
