// Package rke1 registers a host with an RKE1 custom cluster, on Rancher 2.4 to 2.11.
//
// The stock agent sends Docker's info with its first request, so the server creates the record and then
// updates it, and that update loses to Rancher's own node controller. We create without the info, which
// cannot conflict and opens the tunnel in the same request, and send the info afterwards.
package rke1

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

const (
	registerPath = "/v3/connect/register"
	connectPath  = "/v3/connect"
	configPath   = "/v3/connect/config"
)

type nodeParams struct {
	RequestedHostname string        `json:"requestedHostname"`
	Etcd              bool          `json:"etcd"`
	ControlPlane      bool          `json:"controlPlane"`
	Worker            bool          `json:"worker"`
	CustomConfig      *customConfig `json:"customConfig,omitempty"`
	DockerInfo        *dockerInfo   `json:"dockerInfo,omitempty"`
}

// dockerInfo is the part of Docker's info that Rancher keeps. From Docker 25 the whole is too large for an ingress's 8 KB header limit.
type dockerInfo struct {
	ID, Name, Driver, LoggingDriver, CgroupDriver, InitBinary, DockerRootDir string
	KernelVersion, OperatingSystem, OSType, Architecture                     string
	ServerVersion, IndexServerAddress, NoProxy                               string
	Debug, ExperimentalBuild                                                 bool
	SecurityOptions, Labels                                                  []string

	HTTPProxy  string `json:"HttpProxy"`
	HTTPSProxy string `json:"HttpsProxy"`
}

type customConfig struct {
	Address         string            `json:"address"`
	InternalAddress string            `json:"internalAddress"`
	Roles           []string          `json:"roles"`
	Label           map[string]string `json:"label"`
	Taints          []string          `json:"taints"`
}

func paramsOf(n node.Spec) nodeParams {
	return nodeParams{
		RequestedHostname: n.Name,
		Etcd:              n.Has(role.Etcd),
		ControlPlane:      n.Has(role.ControlPlane),
		Worker:            n.Has(role.Worker),
		CustomConfig:      &customConfig{n.Address, n.InternalAddress, n.Roles, n.Labels, n.Taints},
	}
}

func headers(token secret.Value, node nodeParams) (http.Header, error) {
	params, err := json.Marshal(struct {
		Node nodeParams `json:"node"`
	}{node})
	if err != nil {
		return nil, fault.Unexpected.New("unexpected", "encoding the request: %w", err)
	}
	h := http.Header{}
	h.Set("X-API-Tunnel-Token", string(token))
	h.Set("X-API-Tunnel-Params", base64.StdEncoding.EncodeToString(params))
	return h, nil
}

// refusal is why the server said no.
type refusal int

const (
	unavailable refusal = iota
	conflict
	alreadyExists
	nodeNotFound
	clusterDeleted
	tokenRefused
	badRequest
	upgradeStripped
)

var (
	missingNode    = regexp.MustCompile(`\bnodes?\.management\.cattle\.io "(?:([^"/]+)/)?[^"]*" not found`)
	missingCluster = regexp.MustCompile(`\bclusters?\.management\.cattle\.io "[^"]*" not found|namespace \S+ because it is being terminated`)
)

// classify tells why the server refused a request. It reads the body, because Rancher 2.4 sends every refusal with status 200.
// The texts are those of rancher/rancher v2.4.5, pkg/tunnelserver, and v2.11.3, pkg/tunnelserver/mcmauthorizer.
func classify(body string) refusal {
	has := func(parts ...string) bool { return containsAny(body, parts...) }
	switch {
	case strings.HasPrefix(strings.TrimSpace(body), "<"):
		return unavailable
	case has("the object has been modified"):
		return conflict
	case has("already exists"):
		return alreadyExists
	case missingNode.MatchString(body):
		return nodeNotFound
	case missingCluster.MatchString(body):
		return clusterDeleted
	case has("cluster not found", "failed authentication"):
		return tokenRefused
	case has("invalid input", "missing node or cluster"):
		return badRequest
	case has("'upgrade' token not found", "'websocket' token not found"):
		return upgradeStripped
	}
	return unavailable
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// hasPlan reports whether the server sent the node's plan or failed to build it. Either shows that the node's record exists.
func hasPlan(r rancher.Reply) bool {
	return r.Status == http.StatusOK && strings.HasPrefix(strings.TrimSpace(r.Body), "{") ||
		strings.HasPrefix(r.Body, "Failed to construct node config")
}

var errNotRKE1 = fault.Rejected.New("cluster-not-rke1", "the server answers as it does for a cluster that is not an RKE1 cluster").
	Fix("Copy the registration command of the cluster that this host should join.")

// getConfig asks for a node's plan, and reports whether its record exists. It returns the reply only if it is a refusal,
// because a plan can hold keys and a token.
func getConfig(ctx context.Context, server *rancher.Server, token secret.Value, node nodeParams) (reply rancher.Reply, exists bool, err error) {
	h, err := headers(token, node)
	if err != nil {
		return reply, false, err
	}
	if reply, err = server.Get(ctx, configPath, h); err != nil {
		return reply, false, err
	}
	if reply.Status == http.StatusServiceUnavailable && reply.Body == "" {
		// Rancher gives an empty 503 for a node that exists and is not ready. So can a balancer with no backend, but that
		// would not answer the ping.
		ping, err := server.Get(ctx, "/ping", nil)
		return reply, err == nil && ping.IsPong(), err
	}
	if hasPlan(reply) {
		return rancher.Reply{}, true, nil
	}
	if reply.Status == http.StatusNotFound && reply.Body == "" {
		// An ingress that has lost its route gives the same answer, so only a caller that sees it last may take it as final.
		return reply, false, fault.Passing(errNotRKE1)
	}
	return reply, false, nil
}

// lookup asks about a token and a name. It writes nothing on the server.
func lookup(ctx context.Context, server *rancher.Server, token secret.Value, name string) (hoststate.Record, error) {
	reply, exists, err := getConfig(ctx, server, token, nodeParams{RequestedHostname: name})
	if err != nil || exists {
		return hoststate.Record{Exists: exists}, err
	}
	switch classify(reply.Body) {
	case nodeNotFound:
		return hoststate.Record{ClusterID: missingNode.FindStringSubmatch(reply.Body)[1]}, nil
	case tokenRefused, clusterDeleted:
		return hoststate.Record{Refused: true}, nil
	default:
		if reply.Status == http.StatusOK || reply.Status == http.StatusNotFound || reply.Status == http.StatusUnauthorized {
			// Rancher 2.12 dropped this endpoint along with RKE1.
			return lookupByTunnel(ctx, server, token, name)
		}
		return hoststate.Record{}, retry.AsAsked(fmt.Errorf("%s answered %s", server.URL, reply), reply.Header)
	}
}

// lookupByTunnel is like lookup, but asks at the path where agents open their tunnels, which every Rancher has. The server
// looks the token and the name up before it sees that the request is no websocket, and its refusal tells how far it got
// (rancher/rancher, Authorize in pkg/tunnelserver/mcmauthorizer/tunnel.go). It writes nothing, and logs one error.
func lookupByTunnel(ctx context.Context, server *rancher.Server, token secret.Value, name string) (hoststate.Record, error) {
	h, err := headers(token, nodeParams{RequestedHostname: name})
	if err != nil {
		return hoststate.Record{}, err
	}
	reply, err := server.Get(ctx, connectPath, h)
	if err != nil {
		return hoststate.Record{}, err
	}
	switch refusal := classify(reply.Body); {
	case refusal == nodeNotFound:
		return hoststate.Record{ClusterID: missingNode.FindStringSubmatch(reply.Body)[1]}, nil
	case refusal == upgradeStripped:
		return hoststate.Record{Exists: true}, nil
	case refusal == clusterDeleted, refusal == tokenRefused && reply.Status == http.StatusBadRequest:
		// A 401 means that the server did not read the token at all.
		return hoststate.Record{Refused: true}, nil
	case reply.Status < http.StatusInternalServerError && reply.Status != http.StatusTooManyRequests:
		return hoststate.Record{}, fmt.Errorf("%s answered %s, as if %w", server.URL, reply, hoststate.ErrNoEndpoint)
	}
	return hoststate.Record{}, retry.AsAsked(fmt.Errorf("%s answered %s", server.URL, reply), reply.Header)
}

// confirmTaken asks again about a name that lookup has found, and refuses the name if the server keeps saying that it exists.
// Otherwise it returns an error that may pass. One answer is not enough, because it can be an empty 503, which a balancer
// also gives while some of its backends are down.
func confirmTaken(ctx context.Context, server *rancher.Server, token secret.Value, name string, settle time.Duration) error {
	const rounds = 10
	for range rounds {
		if err := retry.Sleep(ctx, min(settle, 2*time.Second)/rounds); err != nil {
			return err
		}
		if answer, err := lookup(ctx, server, token, name); !answer.Exists {
			return cmp.Or(err, fmt.Errorf("the server's answers differ on whether there is a node named %s", name))
		}
	}
	return nameTaken(name)
}

// nameTaken returns the refusal of a name that an RKE1 node has already.
func nameTaken(name string) error {
	return fault.Refused.New("name-taken", "cannot join as %s: %w, and registering would overwrite its roles", name, registration.ErrNameTaken).
		Fix(registration.NameTakenRemedy + " Or first run: nodegate remove " + name)
}
