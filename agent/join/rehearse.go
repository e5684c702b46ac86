package join

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// Rehearse asks the servers and Docker each question once, and gives them this long to answer.
const (
	checkServerTimeout = 15 * time.Second
	checkDockerTimeout = 5 * time.Second
)

// Report is the result of Rehearse.
type Report struct {
	host.Finding
	// NodeName is the name that the node would have, or has.
	NodeName string             `json:"nodeName"`
	Hostname string             `json:"hostname"`
	Checks   []preflight.Result `json:"checks"`
	// Reported means that every place for reports has taken this result.
	Reported bool `json:"reported,omitempty"`
}

// Unmet returns an error unless every check that a join depends on has looked, and none has failed.
func (r *Report) Unmet() error {
	return cmp.Or(fault.Unseen(len(r.Checks) > 0, "the checks pass"), preflight.Failure(r.Checks), preflight.Unfinished(r.Checks), preflight.Unseen(r.Checks))
}

// IsNode reports whether the host is a member of the cluster already, or is joining it.
func (r *Report) IsNode() bool {
	return r.HostState == hoststate.Member || r.HostState == hoststate.Joining
}

// RefusesHost reports whether a join would refuse the host for its state.
func (r *Report) RefusesHost() bool {
	return slices.ContainsFunc(r.Checks, func(c preflight.Result) bool { return c.ID == "host-state" && c.Status == preflight.Fail })
}

// InTheWay returns what would stop a join once the host had left its cluster, and those fixes had been applied.
func (r *Report) InTheWay(fixes []string) error {
	subject := preflight.Subject{Fixes: fixes}
	left := slices.DeleteFunc(slices.Clone(r.Checks), func(c preflight.Result) bool { return c.ID == "host-state" || subject.Fixable(c) })
	return cmp.Or(preflight.Failure(left), preflight.Unfinished(left))
}

// Rehearse judges the server and the host as a join would. Without fix it changes nothing, and with fix it applies
// the optional fixes too. Without a command it judges the host for RKE1 if Docker is installed.
func Rehearse(ctx context.Context, h *host.Host, t *cluster.Target, fix bool) (*Report, error) {
	lacksRoles := len(t.Settings.Roles) == 0
	if lacksRoles {
		t.Settings = t.Settings.Clone()
		t.Settings.Roles = role.All()
	}
	results := checkServer(ctx, t)
	if lacksRoles && t.NamesCluster() {
		results = append(results, preflight.Result{
			ID: "roles", Status: preflight.Fail, Observed: "neither the command nor the settings give a role, so join would refuse; the host was checked for all three",
			Remedy: "Set roles, or give --roles.",
		})
	}
	t.Assume(LikelyMethod(h, t))
	spec, nodeErr := t.Node(ctx, h.Ledger.RandomName())
	if nodeErr != nil {
		// The other checks go by as much of the node as the host alone tells.
		spec = node.Spec{Name: h.Local(t.Settings).Name, Roles: t.Settings.Roles}
	}
	found, d, err := judgeOnce(ctx, h, t, spec)
	if err != nil {
		return nil, err
	}
	finding, refusal := h.Announce(d)
	if refusal == nil && d.Action != hoststate.Keep {
		refusal = h.RebootDue()
	}
	results = append(results, hostStateResult(t, finding, refusal), nodeNameResult(ctx, t, spec, nodeErr, finding),
		imagesResult(ctx, stagerFor(h, t, found)), leaseStoreResult(ctx, t, finding))

	subject := Subject(h, t, found, spec, false)
	subject.Network = clusterNetwork(ctx, t)
	if fix {
		subject.Fixes = []string{"all"}
	}
	hostResults := subject.Settle(ctx)
	if fix {
		hostResults = subject.Fix(ctx, hostResults)
	}
	results = append(results, hostResults...)
	for i := range results {
		results[i].Observed, results[i].Remedy = h.Run.Redact(results[i].Observed), h.Run.Redact(results[i].Remedy)
	}
	hostname, _ := os.Hostname()
	report := &Report{Finding: finding, NodeName: cmp.Or(spec.Name, hostname), Hostname: hostname, Checks: results}
	if report.IsNode() {
		report.NodeName = cmp.Or(d.Verdict.NodeName(), report.NodeName)
	}
	return report, nil
}

// imagesResult reports what the images phase would refuse, such as a damaged archive or an image that no registry gives.
func imagesResult(ctx context.Context, stager Stager) preflight.Result {
	t := stager.Target
	if t.Traits().NeedsDocker || len(stager.Requested())+len(t.Settings.ImageArchives) == 0 {
		return notAsked("images", "no images or archives are given for RKE2 or K3s")
	}
	missing, err := stager.Find(ctx, checkServerTimeout)
	return resultOf("images", err, fmt.Sprintf("the archives are whole, and their registries have the %d images that are left to pull", len(missing)))
}

// leaseStoreResult tries the lease store. Only an etcd host that has yet to join, and needs its etcd slot, cannot do without it.
func leaseStoreResult(ctx context.Context, t *cluster.Target, j host.Finding) preflight.Result {
	const id = "lease-store"
	switch l := t.Settings.Lease; {
	case !l.Enabled():
		return notAsked(id, "no lease store is set")
	case l.Kubeconfig == "" && t.Settings.Server == "":
		return notAsked(id, "the store is in Rancher's own cluster, and no server is given")
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout)
	defer cancel()
	isEtcd := slices.Contains(t.Settings.Roles, role.Etcd) && cluster.KeepsEtcdSlots(t.Settings)
	store, err := t.Access().Store(ctx)
	if err == nil {
		err = store.Try(ctx, isEtcd)
	}
	result := resultOf(id, err, "the store has slots, and lets this host take them")
	if err == nil {
		return result
	}
	result.Remedy = cmp.Or(fault.RemedyOf(err), "Check the store with: nodegate lease status")
	if (!isEtcd || j.HostState == hoststate.Member) && !t.Settings.Strict {
		result.Status, result.Observed = preflight.Warn, result.Observed+"; this host can do without the store"
	}
	return result
}

// clusterNetwork returns the pod network of a cluster that Rancher's API has described. Without an API token it is empty,
// and the checks go by the plan alone.
func clusterNetwork(ctx context.Context, t *cluster.Target) (network node.Network) {
	if t.Cluster == nil {
		return network
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout)
	defer cancel()
	if api, err := t.Access().API(ctx); err == nil {
		// The settings came with the cluster, so this fails only where an earlier step has reported that they did not.
		network, _ = api.Setup(t.Cluster).Network(ctx)
	}
	return network
}

// LikelyMethod returns the method to judge a host for when no join command says.
func LikelyMethod(h *host.Host, t *cluster.Target) registration.Method {
	if h.Docker == nil || Distribution(t.Settings) != "" {
		return cluster.SystemAgent
	}
	return cluster.RKE1
}

// Subject describes the host and its node to the checks.
func Subject(h *host.Host, t *cluster.Target, found *inventory.Host, node node.Spec, resumed bool) *preflight.Subject {
	settings := t.Settings
	local := h.Local(settings)
	subject := &preflight.Subject{
		Root: settings.Root, Docker: h.Docker, Host: found, RKE1: t.Traits().NeedsDocker, Roles: node.Roles,
		Server: settings.Server, NodeName: node.Name, Address: cmp.Or(node.Address, local.Address), InternalAddress: node.InternalAddress,
		AddressChosen: settings.AddressChosen(), KubernetesVersion: settings.KubernetesVersion, Env: settings.AgentEnv(),
		KubeletHealthURL: settings.KubeletHealthURL, DockerVersions: settings.DockerVersions,
		Occupied: found.Active(), Ignore: settings.IgnoreChecks, SharedMachineID: h.Ledger.SharesMachineID(),
		AgentImage: settings.AgentImage, PinnedCA: settings.CAChecksum != "", Extra: settings.ExtraChecks, Fixes: settings.Fixes, Strict: settings.Strict,
	}
	if server := t.Link.Verified(); server != nil {
		subject.Skew, subject.SkewKnown = server.Skew, server.SkewKnown
		subject.PinnedCA = subject.PinnedCA && !server.ChecksumIgnored
	}
	if template := state.ClonedFrom(settings.Root); template != nil && !resumed {
		id := state.ThisMachine(settings.Root).ID
		subject.TemplateHostname = template.Hostname
		subject.SharedMachineID = subject.SharedMachineID || id != "" && id == template.Machine.ID
	}
	return subject
}

// resultOf returns a failed result for an error, and otherwise a passed one that says what was observed.
func resultOf(id string, err error, observed string) preflight.Result {
	if err != nil {
		remedy := cmp.Or(fault.RemedyOf(err), "See that Rancher is up, then run the check again.")
		return preflight.Result{ID: id, Status: preflight.Fail, Observed: err.Error(), Remedy: remedy}
	}
	return preflight.Result{ID: id, Status: preflight.Pass, Observed: observed}
}

func notAsked(id, why string) preflight.Result {
	return preflight.Result{ID: id, Status: preflight.Skipped, Observed: why}
}

// checkServer reports what the validate phase would stop on. These results cannot be waived.
func checkServer(ctx context.Context, t *cluster.Target) []preflight.Result {
	if !t.NamesCluster() && t.Settings.MissingCredential == nil {
		return []preflight.Result{notAsked("server", "no join command is given"), notAsked("token", "no join command is given")}
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout)
	defer cancel()
	_, err := t.Link.Server(ctx)
	server := resultOf("server", err, t.Settings.Server+" answers, and is trusted")
	if err != nil {
		return []preflight.Result{server, notAsked("token", "a check that it depends on failed")}
	}
	err = t.TryToken(ctx)
	if err == nil {
		err = t.TryDetails(ctx)
	}
	if t.Link.Verified() != nil {
		// This comes after the token, because a command that is looked up tells which agent will run.
		server = resultOf("server", t.CheckAgentTrust(ctx), server.Observed)
	}
	token := resultOf("token", err, "the server accepts the token")
	if err == nil && t.Token == cluster.TokenDoubted {
		token.Status, token.Observed = preflight.Unproven, "the server did not confirm the token, and only registering can tell for sure"
		token.Remedy = "Copy the join command from Rancher again."
	}
	return []preflight.Result{server, token}
}

// judgeOnce classifies the host as a join would, but does not wait for Docker. If Docker is silent, the state is unknown,
// and the inventory that it returns lacks the containers.
func judgeOnce(ctx context.Context, h *host.Host, t *cluster.Target, node node.Spec) (*inventory.Host, hoststate.Decision, error) {
	found, err := h.Try(ctx, checkDockerTimeout)
	if err != nil {
		found, err = h.WithoutContainers(ctx)
		return found, hoststate.Inquiry{}.Decide(ctx), err
	}
	t.Identify(ctx, found.Connection, h.Ledger.Join())
	q := h.Inquiry(hoststate.Join, found, t)
	// The token has a result of its own, so the host is judged as if it were good.
	q.Command.NodeName, q.Command.TokenWorks = node.Name, hoststate.Yes("")
	return found, q.Decide(ctx), nil
}

func hostStateResult(t *cluster.Target, j host.Finding, err error) preflight.Result {
	result := resultOf("host-state", err, string(j.HostState)+": "+j.Reason)
	if j.HostState == hoststate.Foreign && t.Settings.Server == "" {
		// With no server named, there is no cluster to be foreign to. The host may well be a healthy member.
		result.Status = preflight.Warn
	}
	return result
}

func nodeNameResult(ctx context.Context, t *cluster.Target, node node.Spec, nodeErr error, j host.Finding) preflight.Result {
	holdsName := j.HostState == hoststate.Member || j.HostState == hoststate.Joining
	if nodeErr != nil && t.NamesCluster() && !holdsName {
		return resultOf("node-name", nodeErr, "")
	}
	if t.Token == cluster.TokenUnasked || node.Name == "" || holdsName {
		return notAsked("node-name", "the server was not asked")
	}
	known, observed, err := rehearseName(ctx, t, node)
	if err == nil && !known {
		return notAsked("node-name", "the server does not tell without an API token that may list the cluster's Machines")
	}
	return resultOf("node-name", err, observed)
}
