// Package systemagent registers a host with an RKE2 or K3s custom cluster, on Rancher 2.6 and later.
//
// It registers by itself, so that a wrong token ends the run and a host with no plan starts nothing.
// Rancher's own installer then sets up the agent, and its request finds the Machine that is already there.
package systemagent

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/progress"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

const (
	// The server holds a request for up to 120 s, and only then says why it failed.
	registerTimeout = 130 * time.Second
	// A token that is refused for this long is wrong, not waiting for a cache.
	tokenPatience = 15 * time.Second
)

var registerPace = retry.Policy{First: 250 * time.Millisecond, Max: 4 * time.Second, Within: 10 * time.Minute}

// Options is the host's side of a join.
type Options struct {
	Root  hostfs.Root
	Trust registration.Trust
	Token secret.Value
	// Cluster is the name that the plan must carry, if it is known.
	Cluster string
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration
	// Planned is told the installer image that the plan names.
	Planned func(image string)
	// Admit returns once the agent may start, and EtcdUp is told when any etcd member of this host is healthy.
	Admit  func(ctx context.Context, cluster string) error
	EtcdUp func(context.Context) error

	Log     logrus.FieldLogger
	Waiting progress.Func
}

// Join is one host's join.
type Join struct {
	Options
	server     *registration.Server
	node       registration.Node
	connection *inventory.Connection
	failure    planFailure
}

// New changes nothing.
func New(o Options) *Join { return &Join{Options: o} }

// NewID makes a cattle-id.
func NewID() string { return secret.Value(rand.Text()).Digest()[:63] }

// PlanName is the name of the plan Secret that a cattle-id gets.
func PlanName(id string) string { return "custom-" + secret.Value(id).Digest()[:12] + planSuffix }

const planSuffix = "-machine-plan"

// MachineOf is the name of a plan Secret's Machine.
func MachineOf(plan string) string { return strings.TrimSuffix(plan, planSuffix) }

// TokenIsGood asks the server to sign its CA with the token, which creates nothing. Only a yes is certain:
// most versions answer an unknown token with a panic, so it must not be asked again and again.
func TokenIsGood(ctx context.Context, server *registration.Server, token secret.Value) bool {
	nonce, digest := rand.Text(), sha256.Sum256([]byte(token))
	header := http.Header{"X-Cattle-Nonce": {nonce}, "Authorization": {"Bearer " + base64.StdEncoding.EncodeToString(digest[:])}}
	reply, err := server.Get(ctx, "/cacerts", header)
	// The panic looks like an outage, so a second try tells them apart.
	if (err != nil || reply.Status != http.StatusOK) && retry.Sleep(ctx, time.Second) == nil {
		reply, err = server.Get(ctx, "/cacerts", header)
	}
	mac := hmac.New(sha512.New, []byte(token))
	mac.Write([]byte(nonce + "\x00" + reply.Body + "\x00"))
	return err == nil && reply.Header.Get("X-Cattle-Hash") == base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (j *Join) configDir() string {
	return cmp.Or(j.Trust.Env["CATTLE_AGENT_CONFIG_DIR"], inventory.AgentConfigDir)
}

func (j *Join) varDir() string {
	return cmp.Or(j.Trust.Env["CATTLE_AGENT_VAR_DIR"], inventory.AgentVarDir)
}

func (j *Join) labels() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(j.node.Labels)) {
		pairs = append(pairs, key+"="+j.node.Labels[key])
	}
	return pairs
}

func (j *Join) headers(id string) http.Header {
	n := j.node
	has := func(role string) []string { return []string{strconv.FormatBool(slices.Contains(n.Roles, role))} }
	return http.Header{
		"Authorization": {"Bearer " + string(j.Token)}, "X-Cattle-Id": {id},
		"X-Cattle-Role-Etcd": has("etcd"), "X-Cattle-Role-Control-Plane": has("controlplane"), "X-Cattle-Role-Worker": has("worker"),
		"X-Cattle-Node-Name": {n.Name}, "X-Cattle-Address": {n.Address}, "X-Cattle-Internal-Address": {n.InternalAddress},
		"X-Cattle-Labels": {strings.Join(j.labels(), ",")}, "X-Cattle-Taints": {strings.Join(n.Taints, ",")},
	}
}

// Register makes the Machine, or finds it again: the same id always gives the same one.
func (j *Join) Register(ctx context.Context, a registration.Attempt) error {
	j.server, j.node = a.Server, a.Node
	// In its file, and not only in our state: Rancher runs the installer again later, and that run would make a second Machine.
	if err := j.Root.WriteFile(j.configDir()+"/cattle-id", []byte(a.MachineID+"\n"), 0o600); err != nil {
		return err
	}
	answer, err := j.request(ctx, a)
	if err != nil {
		return err
	}
	want := PlanName(a.MachineID)
	if j.connection.SecretName != want {
		return fault.New(fault.Rejected, "the server answered with the plan %s, and this host's is %s", j.connection.SecretName, want).
			Fix("The token is not that of a custom RKE2 or K3s cluster. Copy the registration command of one.")
	}
	if err := j.checkPlanIsOurs(ctx, a.MachineID); err != nil {
		return err
	}
	path := j.varDir() + "/" + inventory.ConnectionFile
	if j.Root.Exists(path) && a.Resumed {
		return nil
	}
	return j.Root.WriteFile(path, []byte(answer), 0o600)
}

// ErrTokenRefused is in the error of a registration that the server turned away before creating anything.
var ErrTokenRefused = errors.New("the server does not accept the token")

func (j *Join) request(ctx context.Context, a registration.Attempt) (answer string, err error) {
	refused := retry.Patience{Limit: min(j.Settle, tokenPatience)}
	var last registration.Reply
	// Unless every answer was the same refusal, one may have come after the Machine was made.
	answers := map[string]bool{}
	err = registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		if err := a.Sending(); err != nil {
			return fault.New(fault.Unexpected, "%w", err)
		}
		j.Waiting("the server to make this host's Machine")
		reply, err := j.server.GetWithin(ctx, registerTimeout, "/v3/connect/agent", j.headers(a.MachineID))
		if answers[reply.String()] = true; err != nil {
			j.Log.Warnf("trying again: %v", err)
			return err
		}
		last = reply
		// Up to 2.6.8 a wrong token is a 401. Later that is only a cache that lags, and a wrong token is this 500.
		if strings.Contains(reply.Body, "machine not found by request") || reply.Status == http.StatusUnauthorized && a.TokenDoubted {
			cause := ErrTokenRefused
			if len(answers) > 1 {
				cause = errors.New("the server no longer accepts the token")
			}
			return refused.After(fault.New(fault.Rejected, "%w (%s)", cause, reply).
				Fix("It is wrong or has expired; from Rancher 2.15 tokens last 30 days. Copy the current command, or let nodegate look it up with an API token."))
		}
		refused.Reset()
		if reply.Status != http.StatusOK {
			j.Log.Debugf("trying again after %s", reply)
			j.Waiting("the server to make this host's Machine (it answered " + reply.String() + ")")
			return fmt.Errorf("the server answered %s", reply)
		}
		var ok bool
		if j.connection, ok = inventory.ParseConnection([]byte(reply.Body)); !ok {
			return errors.New("the server's answer holds no connection")
		}
		answer = reply.Body
		return nil
	})
	if err != nil && !fault.Known(err) {
		remedy := "Check the Rancher server, then run join again; it resumes with the same identity."
		if strings.Contains(last.Body, "to be ready") {
			remedy = "Rancher's controllers are not making the Machine. Check that it has a leader, and that the token is an RKE2 or K3s cluster's."
		}
		return "", fault.New(fault.Timeout, "gave up registering: %w", err).Fix(remedy)
	}
	return answer, err
}

// checkPlanIsOurs catches an id that some other Machine has. Rancher looks those up by workspace, not by cluster.
func (j *Join) checkPlanIsOurs(ctx context.Context, id string) error {
	return j.watchPlan(ctx, func(p *planSecret) error {
		for _, label := range [][2]string{{"machine-id", id}, {"node-name", j.node.Name}, {"cluster-name", j.Cluster}} {
			if got := p.label(label[0]); got != "" && label[1] != "" && got != label[1] {
				return fault.New(fault.Refused, "the server gave this host a Machine whose %s is %s, not %s", label[0], got, label[1]).
					Fix("Another host has this cattle-id. Remove CATTLE_ID from the command, and run: nodegate clean --force")
			}
		}
		return nil
	})
}

// Withdraw removes an id that no Machine has. No agent runs before there is a plan.
func (j *Join) Withdraw(context.Context) error { return j.Root.Remove(j.configDir() + "/cattle-id") }

// Drain has nothing to wait for, since this method has no tunnel.
func (*Join) Drain(context.Context) {}

// Close has nothing to close.
func (*Join) Close() {}
