// Package rke2 registers a host with an RKE2 or K3s custom cluster, on Rancher 2.6 and later.
//
// It registers by itself, so that a wrong token ends the run and a host with no plan starts nothing.
// Rancher's own installer then sets up the agent, and its request finds the Machine that is already there.
package rke2

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// join is one host's join.
type join struct {
	registration.Options
	installer installer
	// observer and watch follow the kubelet from the wait for the plan to the last look.
	observer node.Distribution
	watch    *registration.Watch
	// observed is the plan Secret that Observe last read, and observedAt is when.
	observed   *node.Secret
	observedAt time.Time
	// Register sets these.
	server     *rancher.Server
	id         string
	connection *inventory.Connection
}

// NewJoiner prepares one host's join.
func (Method) NewJoiner(o registration.Options) registration.Joiner { return newJoin(o) }

func newJoin(o registration.Options) *join {
	return &join{Options: o, installer: newInstaller(o), watch: registration.NewWatch(retry.TimingFor(o.Settle))}
}

// Queue returns at once. A new cluster makes no plan until every role has registered, so an etcd host that waited
// for its turn here would deadlock it. The turn is taken in HandOver.
func (*join) Queue(context.Context) error { return nil }

// headers returns those that Rancher's installer sends (rancher/system-agent v0.3.12, install.sh). It uses curl, which leaves
// out a header that has no value.
func (j *join) headers(id string) http.Header {
	n := j.installer.node
	has := func(name string) []string { return []string{strconv.FormatBool(n.Has(name))} }
	header := http.Header{
		"Authorization": {"Bearer " + string(j.Token)}, "X-Cattle-Id": {id},
		"X-Cattle-Role-Etcd": has(role.Etcd), "X-Cattle-Role-Control-Plane": has(role.ControlPlane), "X-Cattle-Role-Worker": has(role.Worker),
		"X-Cattle-Node-Name": {n.Name}, "X-Cattle-Address": {n.Address}, "X-Cattle-Internal-Address": {n.InternalAddress},
		"X-Cattle-Labels": {strings.Join(n.LabelPairs(), ",")}, "X-Cattle-Taints": {strings.Join(n.Taints, ",")},
	}
	maps.DeleteFunc(header, func(_ string, values []string) bool { return values[0] == "" })
	return header
}

// Register has Rancher make this host's Machine. It can be repeated, since the same cattle-id always gives the same Machine.
func (j *join) Register(ctx context.Context, a registration.Attempt) error {
	j.server, j.id = j.Link.Verified(), a.MachineID
	// Write the id to the agent's own file. Rancher runs the installer again later, and without the file that run would
	// make a second Machine.
	if err := j.Root.WriteFile(j.installer.configDir()+"/cattle-id", []byte(a.MachineID+"\n"), 0o600); err != nil {
		return err
	}
	answer, err := j.request(ctx, a)
	if err != nil {
		return err
	}
	want := registration.PlanName(a.MachineID)
	if j.connection.SecretName != want {
		return fault.Rejected.New("plan-of-another-kind", "the server answered with the plan %s, and this host's is %s", j.connection.SecretName, want).
			Fix("The token is not that of a custom RKE2 or K3s cluster. Copy the registration command of one.")
	}
	if err := j.checkPlanIsOurs(ctx, a.MachineID); err != nil {
		return err
	}
	path := j.installer.varDir() + "/" + inventory.ConnectionFile
	if j.Root.Exists(path) && j.Resumed {
		return nil
	}
	return j.Root.WriteFile(path, []byte(answer), 0o600)
}

// checkPlanIsOurs fails if the plan Secret belongs to another host or cluster. Rancher looks a cattle-id up in the whole
// workspace, so an id that is in use in another cluster gets that cluster's plan.
func (j *join) checkPlanIsOurs(ctx context.Context, id string) error {
	var cluster string
	if j.Cluster != nil {
		cluster = j.Cluster.Name
	}
	return j.watchPlan(ctx, func(p *node.Secret) error {
		for _, label := range [][2]string{{"machine-id", id}, {"node-name", j.Node.Name}, {"cluster-name", cluster}} {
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
func (j *join) Withdraw(context.Context) error {
	return j.Root.Remove(j.installer.configDir() + "/cattle-id")
}

// MadeNoRecord reports whether the server has given nothing but refusals of the token to this host's cattle-id.
func (j *join) MadeNoRecord(_ context.Context, err error) bool {
	return errors.Is(err, errTokenRefused) && !j.Resumed
}

// Linger returns at once, since the server never depends on this process.
func (*join) Linger(context.Context) {}

// Close has nothing to close.
func (*join) Close(context.Context) {}
