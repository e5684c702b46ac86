package rke2

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"net/http"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
)

// Method joins RKE2 and K3s clusters, through Rancher's system agent.
type Method struct{}

// Traits leaves SendsDefaultAddress unset. On this method the distribution picks the node's address by itself, and one that
// is sent would be added to it as an external address.
func (Method) Traits() registration.Traits {
	return registration.Traits{Name: registration.SystemAgent, UsesPlan: true}
}

// ProveToken tries RKE1's question first, because its answer names the cluster. Where that is not served, a token can only be confirmed.
func (Method) ProveToken(ctx context.Context, server *rancher.Server, token secret.Value) (registration.Proof, error) {
	if proof, err := (rke1.Method{}).ProveToken(ctx, server, token); err == nil {
		return proof, nil
	}
	return registration.Proof{Doubted: !tokenIsGood(ctx, server, token)}, nil
}

// tokenIsGood reports whether the server signs its CA with the token, which creates nothing. Only true is certain.
// Do not call it in a loop: on most versions an unknown token makes the server's handler panic.
func tokenIsGood(ctx context.Context, server *rancher.Server, token secret.Value) bool {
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

// NameFree looks for a namesake, because Rancher itself accepts a second Machine of the same name, and the cluster then stays
// updating until one of the two is deleted. With an API token it sees Machines too, and without one only Nodes.
func (m Method) NameFree(ctx context.Context, o registration.Options, patience time.Duration) (known bool, err error) {
	if o.Cluster == nil {
		return nodeNameFree(ctx, o, patience)
	}
	holders, err := rancher.Client{Server: o.Link.Verified(), Token: o.APIToken}.Namesakes(ctx, o.Cluster, o.Node.Name)
	if fault.Final(err) {
		return nodeNameFree(ctx, o, patience)
	}
	if err != nil {
		return false, err
	}
	// A command that gives a cattle-id gets that id's Machine back, and makes no second one.
	self := registration.Identity{MachineID: o.Link.Trust().Env["CATTLE_ID"]}
	holders = holders.Where(func(n rancher.Node) bool { return !m.IsSelf(n, self) })
	// Only the Machines of hosts that registered themselves are judged. Rancher names and replaces those of a machine pool on its own.
	holders = holders.Where(func(n rancher.Node) bool { return !n.Pooled() })
	if staying := holders.Where(func(n rancher.Node) bool { return !n.Removing() }); len(staying) > 0 {
		return true, fault.Refused.New("name-taken", "cannot join as %s: %w (%s, which is %s), and a second would keep the cluster updating",
			o.Node.Name, registration.ErrNameTaken, staying[0].Key(), staying[0].State).
			Fix(removeNamesake(staying[0].Key()))
	}
	if len(holders) > 0 {
		return true, retry.Wait{
			Reason: "namesake-leaving", What: "Rancher to finish removing the earlier node named " + o.Node.Name,
			Remedy: "Choose another name with --node-name, or find out why the removal is stuck with: nodegate doctor",
		}
	}
	return true, nil
}

func removeNamesake(name string) string {
	return registration.NameTakenRemedy + " Or first run: nodegate remove " + name
}

// nodeNameFree asks with the join token whether the cluster has a Node of that name. A Node that was just deleted is listed
// for a moment longer, so the name counts as taken only once that has lasted.
func nodeNameFree(ctx context.Context, o registration.Options, patience time.Duration) (known bool, err error) {
	if o.Link.Verified() == nil || o.Link.Trust().Env["CATTLE_ID"] != "" {
		// The Node may be that of the very Machine which the command's cattle-id gets back.
		return false, nil
	}
	defer retry.Say(ctx, "", "")
	taken, err := retry.Stable(ctx, patience, patience/3, func() (bool, error) {
		answer, err := rke1.NodeLookup(o.Link)(ctx, o.Token, o.Node.Name)
		if known = err == nil && !answer.Refused; answer.Exists {
			retry.Say(ctx, "namesake-leaving", "the earlier node named "+o.Node.Name+" to go")
		}
		return answer.Exists, err
	})
	if !taken {
		// Rancher's own command does not ask, so a server that does not answer this is no reason to stop.
		return known && err == nil, nil
	}
	return true, fault.Refused.New("name-taken", "cannot join as %s: %w, and a second would keep the cluster updating",
		o.Node.Name, registration.ErrNameTaken).
		Fix(removeNamesake(o.Node.Name))
}

// Identify returns the command's cattle-id, or else a new one.
func (Method) Identify(env map[string]string) (machineID, plan string) {
	id := cmp.Or(env["CATTLE_ID"], secret.Value(rand.Text()).Digest()[:63])
	return id, registration.PlanName(id)
}

// IsSelf goes by the Machine. For a host that a person joined no cattle-id is saved, so its connection file tells.
func (Method) IsSelf(n rancher.Node, self registration.Identity) bool {
	if self.MachineID != "" {
		return n.Machine == registration.MachineOf(registration.PlanName(self.MachineID))
	}
	return self.Connection != nil && n.Machine == registration.MachineOf(self.Connection.SecretName)
}
