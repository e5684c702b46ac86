package rke2

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

const (
	// registerTimeout bounds one request. Rancher holds it until the Machine is ready, and gives up after 120 s if no controller
	// makes the Machine (rancher/rancher v2.11.3, pkg/capr/configserver). If the cluster is paused, it never answers.
	registerTimeout = 130 * time.Second
	// tokenPatience is how long a token must be refused to count as wrong. A shorter refusal may come from a cache that lags.
	tokenPatience = 15 * time.Second
	// longestUsualHold is the longest that Rancher 2.11.3 was seen to hold a registration, which was in a burst.
	longestUsualHold = 30 * time.Second

	awaitedMachine = "the server to make this host's Machine"
)

var registerPace = retry.Policy{First: 250 * time.Millisecond, Max: 4 * time.Second, Within: 10 * time.Minute, Ease: 10 * time.Second}

// errTokenRefused is in the error of a registration that the server turned away before creating anything.
var errTokenRefused = errors.New("the server does not accept the token")

var errHeld = errors.New("the server took the request and did not answer it")

// send makes one registration request. It returns errHeld if the request went out and time ran out before any answer.
func (j *join) send(ctx context.Context, id string) (rancher.Reply, error) {
	retry.Say(ctx, "machine-pending", awaitedMachine)
	overdue := time.AfterFunc(longestUsualHold, func() {
		retry.Say(ctx, "registration-held", awaitedMachine+" (it holds the request, as it does for a cluster that is paused or imported)")
	})
	defer overdue.Stop()
	var sent atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	reply, err := j.server.GetWithin(traced, registerTimeout, "/v3/connect/agent", j.headers(id))
	if sent.Load() && errors.Is(err, context.DeadlineExceeded) {
		return reply, errHeld
	}
	return reply, err
}

// request registers until the server answers with a connection file, and returns that file.
func (j *join) request(ctx context.Context, a registration.Attempt) (answer string, err error) {
	refused := retry.Patience{Limit: min(j.Settle, tokenPatience)}
	var last rancher.Reply
	// answers holds each different answer so far. No Machine was made only if all of them were the same refusal.
	answers := map[string]bool{}
	err = registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		if err := a.Sending(); err != nil {
			return fault.Unexpected.New(fault.ReasonOf(err), "%w", err)
		}
		reply, err := j.send(ctx, a.MachineID)
		answers[reply.String()] = true
		if err != nil {
			if ctx.Err() == nil {
				j.Log.Warnf("trying again: %v", err)
			}
			return err
		}
		last = reply
		if refusesToken(reply, a.TokenDoubted) {
			return refused.After(tokenRefused(reply, len(answers) == 1))
		}
		refused.Reset()
		if reply.Status != http.StatusOK {
			j.Log.Debugf("trying again after %s", reply)
			retry.Say(ctx, "machine-pending", awaitedMachine+" (it answered "+reply.String()+")")
			return retry.AsAsked(fmt.Errorf("the server answered %s", reply), reply.Header)
		}
		connection, ok := inventory.ParseConnection([]byte(reply.Body))
		if !ok {
			return errors.New("the server's answer holds no connection")
		}
		j.connection, answer = connection, reply.Body
		return nil
	})
	if err != nil && !fault.Final(err) {
		return "", gaveUpRegistering(err, last)
	}
	return answer, err
}

// refusesToken reports whether a reply is Rancher's own answer to a wrong token. That is a 500 with these words. Up to 2.6.8 it
// is a 401 with no body, which later versions send only while they start, so that counts only for a token that is in doubt.
func refusesToken(reply rancher.Reply, doubted bool) bool {
	return strings.Contains(reply.Body, "machine not found by request") ||
		doubted && reply.Status == http.StatusUnauthorized && reply.Body == "" && reply.Header.Get("WWW-Authenticate") == ""
}

// tokenRefused is the error for a token that the server turns away. always means that it has given no other answer.
func tokenRefused(reply rancher.Reply, always bool) error {
	cause := errTokenRefused
	if !always {
		cause = errors.New("the server no longer accepts the token")
	}
	return fault.Rejected.New("registration-token-refused", "%w (%s)", cause, reply).
		Fix("The token is wrong or has expired, or its cluster was deleted. From Rancher 2.15 tokens last 30 days. " +
			"Copy the current command, or let nodegate look it up with an API token.")
}

// gaveUpRegistering is the error of a registration that ran out of time. last is the server's last answer, if any.
func gaveUpRegistering(err error, last rancher.Reply) error {
	gaveUp := func(reason fault.Reason, remedy string) error {
		return fault.Timeout.New(reason, "gave up registering: %w", err).Fix(remedy + " Then run join again; it resumes with the same identity.")
	}
	switch {
	case errors.Is(err, errHeld):
		return gaveUp("registration-held", "Rancher holds a registration while the cluster is paused, and for two minutes if the "+
			"cluster is an imported one. Check that it is a custom RKE2 or K3s cluster, and not paused.")
	case strings.Contains(last.Body, "to be ready"):
		return gaveUp("machine-not-made", "Rancher's controllers are not making the Machine. Check that Rancher has a leader, and that "+
			"the token is a custom RKE2 or K3s cluster's, not an imported one's.")
	case fault.RemedyOf(err) != "":
		return gaveUp(fault.ReasonOf(err), fault.RemedyOf(err))
	}
	return gaveUp("machine-pending", "Check that Rancher and the ingress in front of it are up.")
}

// kubernetesVersion asks for the version of the cluster that this host has registered with. It needs no API token
// (rancher/rancher v2.11.3, pkg/capr/configserver/server.go).
func (j *join) kubernetesVersion(ctx context.Context) (string, error) {
	header := j.headers(j.id)
	header.Set("X-Cattle-Field", "kubernetesversion")
	reply, err := j.server.Get(ctx, "/v3/connect/cluster-info", header)
	if err != nil {
		return "", err
	}
	var info struct{ KubernetesVersion string }
	if reply.Status != http.StatusOK || json.Unmarshal([]byte(reply.Body), &info) != nil {
		return "", fmt.Errorf("asking for the cluster's version: %s", reply)
	}
	return info.KubernetesVersion, nil
}
