// Package rke2 registers a host with an RKE2 or K3s custom cluster, on Rancher 2.6 and later.
//
// It registers by itself, so that a wrong token ends the run and a host with no plan starts nothing.
// Rancher's own installer then sets up the agent, and its request finds the Machine that is already there.
package rke2

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Options holds what a Join needs from its caller.
type Options struct {
	Root  hostfs.Root
	Trust rancher.Trust
	Token secret.Value
	// Cluster is the name that the plan must carry, if it is known.
	Cluster string
	// Unnamed means that nobody asked for the node's name, so none is sent. A name that is sent overrides the one that the
	// cluster's config or a cloud provider would give (rancher/rancher v2.11.3, pkg/capr/planner/config.go).
	Unnamed bool
	// KubeletHealthURL is asked if the plan names no other.
	KubeletHealthURL string
	// Settle is how long an absence must last before it is believed.
	Settle time.Duration
	// Planned is told the installer image that the plan names. It may be nil.
	Planned func(image string)
	// Prepare is called with the plan before anything is installed, and stops the join by returning an error. It may be nil.
	Prepare func(context.Context, *node.Plan) error
	// Admit returns once the agent may start. EtcdUp is called once this host's etcd member, if it has one, is healthy.
	Admit  func(ctx context.Context, cluster string) error
	EtcdUp func(context.Context) error

	// Explain returns Rancher's own reason why the cluster is not done, or nothing. It may be nil.
	Explain func(context.Context) string

	Log logrus.FieldLogger
}

// Join is one host's join.
type Join struct {
	Options
	// observer and watch follow the kubelet from the wait for the plan to the last look.
	observer   node.Distribution
	watch      *registration.Watch
	server     *rancher.Server
	node       registration.Node
	id         string
	connection *inventory.Connection
}

// New returns a Join. It touches neither the host nor the server.
func New(o Options) *Join {
	return &Join{Options: o, watch: registration.NewWatch(retry.TimingFor(o.Settle))}
}

// NewID makes a cattle-id.
func NewID() string { return secret.Value(rand.Text()).Digest()[:63] }

// PlanName is the name of the plan Secret that a cattle-id gets.
func PlanName(id string) string { return "custom-" + secret.Value(id).Digest()[:12] + planSuffix }

const planSuffix = "-machine-plan"

// MachineOf is the name of a plan Secret's Machine.
func MachineOf(plan string) string { return strings.TrimSuffix(plan, planSuffix) }

// TokenIsGood reports whether the server signs its CA with the token, which creates nothing. Only true is certain.
// Do not call it in a loop: on most versions an unknown token makes the server's handler panic.
func TokenIsGood(ctx context.Context, server *rancher.Server, token secret.Value) bool {
	nonce, digest := rand.Text(), sha256.Sum256([]byte(token))
	header := http.Header{"X-Cattle-Nonce": {nonce}, "Authorization": {"Bearer " + base64.StdEncoding.EncodeToString(digest[:])}}
	reply, err := server.Get(ctx, "/cacerts", header)
	// The panic closes the connection, as a passing network fault would, so try once more.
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

// requestedName is the node name that Rancher is told, or nothing.
func (j *Join) requestedName() string {
	if j.Unnamed {
		return ""
	}
	return j.node.Name
}

// headers returns those that Rancher's installer sends (rancher/system-agent v0.3.12, install.sh). It uses curl, which leaves
// out a header that has no value.
func (j *Join) headers(id string) http.Header {
	n := j.node
	has := func(role string) []string { return []string{strconv.FormatBool(slices.Contains(n.Roles, role))} }
	header := http.Header{
		"Authorization": {"Bearer " + string(j.Token)}, "X-Cattle-Id": {id},
		"X-Cattle-Role-Etcd": has("etcd"), "X-Cattle-Role-Control-Plane": has("controlplane"), "X-Cattle-Role-Worker": has("worker"),
		"X-Cattle-Node-Name": {j.requestedName()}, "X-Cattle-Address": {n.Address}, "X-Cattle-Internal-Address": {n.InternalAddress},
		"X-Cattle-Labels": {strings.Join(j.labels(), ",")}, "X-Cattle-Taints": {strings.Join(n.Taints, ",")},
	}
	maps.DeleteFunc(header, func(_ string, values []string) bool { return values[0] == "" })
	return header
}

// Register has Rancher make this host's Machine. It can be repeated, since the same cattle-id always gives the same Machine.
func (j *Join) Register(ctx context.Context, a registration.Attempt) error {
	j.server, j.node, j.id = a.Server, a.Node, a.MachineID
	// Write the id to the agent's own file. Rancher runs the installer again later, and without the file that run would
	// make a second Machine.
	if err := j.Root.WriteFile(j.configDir()+"/cattle-id", []byte(a.MachineID+"\n"), 0o600); err != nil {
		return err
	}
	answer, err := j.request(ctx, a)
	if err != nil {
		return err
	}
	want := PlanName(a.MachineID)
	if j.connection.SecretName != want {
		return fault.Rejected.New("plan-of-another-kind", "the server answered with the plan %s, and this host's is %s", j.connection.SecretName, want).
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

// checkPlanIsOurs fails if the plan Secret belongs to another host or cluster. Rancher looks a cattle-id up in the whole
// workspace, so an id that is in use in another cluster gets that cluster's plan.
func (j *Join) checkPlanIsOurs(ctx context.Context, id string) error {
	return j.watchPlan(ctx, func(p *node.Secret) error {
		for _, label := range [][2]string{{"machine-id", id}, {"node-name", j.node.Name}, {"cluster-name", j.Cluster}} {
			if got := p.Label(label[0]); got != "" && label[1] != "" && got != label[1] {
				return fault.Refused.New("machine-of-another-host", "the server gave this host a Machine whose %s is %s, not %s", label[0], got, label[1]).
					Fix("Another host has this cattle-id. Remove CATTLE_ID from the command, and run: nodegate clean --force")
			}
		}
		return nil
	})
}

// Withdraw removes the cattle-id after a registration that made no Machine. There is no agent to stop, since none is
// started before there is a plan.
func (j *Join) Withdraw(context.Context) error { return j.Root.Remove(j.configDir() + "/cattle-id") }

// Drain has nothing to wait for, since this method has no tunnel.
func (*Join) Drain(context.Context) {}

// Close has nothing to close.
func (*Join) Close() {}
