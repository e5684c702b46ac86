package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// Check asks the servers and Docker each question once, and gives them this long to answer.
const (
	checkServerTimeout = 15 * time.Second
	checkDockerTimeout = 5 * time.Second
)

// Report is the result of Check.
type Report struct {
	HostState preflight.State      `json:"hostState"`
	Reason    string               `json:"reason"`
	Evidence  []hoststate.Evidence `json:"evidence,omitempty"`
	Checks    []preflight.Result   `json:"checks"`
}

// Unmet returns an error unless every check that a join depends on has looked, and none has failed.
func (r *Report) Unmet() error {
	return cmp.Or(unseen(len(r.Checks) > 0, "the checks pass"), preflight.Failure(r.Checks), preflight.Unfinished(r.Checks), preflight.Unseen(r.Checks))
}

// Check judges the server and the host. Without fix it changes nothing, and with fix it applies
// the optional fixes too. Without a command it judges the host for every role, and for RKE1 if Docker is installed.
func Check(ctx context.Context, o Options, fix bool) (*Report, error) {
	if err := needRoot(o); fix && err != nil {
		return nil, err
	}
	if _, err := o.Settings.LocalNode(""); err != nil {
		return nil, err
	}
	hasRoles := len(o.Settings.Roles) > 0
	if !hasRoles {
		o.Settings = o.Settings.Clone()
		o.Settings.Roles = role.All()
	}
	return withSession(ctx, o, shared, func(ctx context.Context, s *session) (*Report, error) {
		report, err := s.check(ctx, fix)
		if err == nil && !hasRoles && s.target.NamesCluster() {
			report.Checks = append(report.Checks, preflight.Result{
				ID: "roles", Status: preflight.Fail, Observed: "neither the command nor the settings give a role, so join would refuse; the host was checked for all three",
				Remedy: "Set roles, or give --roles.",
			})
		}
		return report, err
	})
}

func (s *session) check(ctx context.Context, fix bool) (*Report, error) {
	t, results := checkServer(ctx, s.target)
	t = t.Assuming(s.likelyMethod(t))
	node, nodeErr := s.nodeToCheck(ctx, t)
	t, host, j, err := s.judgeOnce(ctx, t, node)
	if err != nil {
		return nil, err
	}
	results = append(results, s.hostStateResult(t, j), nodeNameResult(ctx, t, node, nodeErr, j), s.imagesResult(ctx, t, host), leaseStoreResult(ctx, t, j))

	subject := s.checkSubject(t, host, node, false)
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
		results[i].Observed, results[i].Remedy = s.status.Redact(results[i].Observed), s.status.Redact(results[i].Remedy)
	}
	return &Report{HostState: j.state, Reason: j.reason, Evidence: j.evidence, Checks: results}, nil
}

// imagesResult reports what the images phase would refuse, such as a damaged archive or an image that no registry gives.
func (s *session) imagesResult(ctx context.Context, t cluster.Target, host *inventory.Host) preflight.Result {
	stager := s.stager(t, host)
	if t.Traits().NeedsDocker || len(stager.Requested())+len(t.Settings.ImageArchives) == 0 {
		return notAsked("images", "no images or archives are given for RKE2 or K3s")
	}
	missing, err := stager.Find(ctx, checkServerTimeout)
	return resultOf("images", err, fmt.Sprintf("the archives are whole, and their registries have the %d images that are left to pull", len(missing)))
}

// leaseStoreResult tries the lease store. Only an etcd host that has yet to join cannot do without it.
func leaseStoreResult(ctx context.Context, t cluster.Target, j judgement) preflight.Result {
	const id = "lease-store"
	switch l := t.Settings.Lease; {
	case !l.Enabled():
		return notAsked(id, "no lease store is set")
	case l.Kubeconfig == "" && t.Settings.Server == "":
		return notAsked(id, "the store is in Rancher's own cluster, and no server is given")
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout)
	defer cancel()
	isEtcd := slices.Contains(t.Settings.Roles, role.Etcd)
	store, err := t.Access().Store(ctx)
	if err == nil {
		err = store.Try(ctx, isEtcd)
	}
	result := resultOf(id, err, "the store has slots, and lets this host take them")
	if err == nil {
		return result
	}
	result.Remedy = cmp.Or(fault.RemedyOf(err), "Check the store with: nodegate lease status")
	if (!isEtcd || j.state == preflight.Member) && !t.Settings.Strict {
		result.Status, result.Observed = preflight.Warn, result.Observed+"; this host can do without the store"
	}
	return result
}

// clusterNetwork returns the pod network of a cluster that Rancher's API has described. Without an API token it is empty,
// and the checks go by the plan alone.
func clusterNetwork(ctx context.Context, t cluster.Target) (network node.Network) {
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

// likelyMethod returns the method to judge a host for when no join command says.
func (s *session) likelyMethod(t cluster.Target) cluster.Method {
	if s.survey.Docker() == nil || join.Distribution(t.Settings) != "" {
		return cluster.SystemAgent
	}
	return cluster.RKE1
}

// nodeToCheck returns the node that a join would register. With an error, it returns as much of it as the host alone tells.
func (s *session) nodeToCheck(ctx context.Context, t cluster.Target) (registration.Node, error) {
	node, err := t.Node(ctx, s.ledger.RandomName())
	if err != nil {
		local, _ := t.Settings.LocalNode(s.ledger.RandomName())
		return registration.Node{Name: local.Name, Roles: t.Settings.Roles}, err
	}
	return node, nil
}

// checkSubject describes the host and its node to the checks.
func (s *session) checkSubject(t cluster.Target, host *inventory.Host, node registration.Node, resumed bool) *preflight.Subject {
	settings := t.Settings
	local, _ := settings.LocalNode(s.ledger.RandomName())
	subject := &preflight.Subject{
		Root: settings.Root, Docker: s.survey.Docker(), Host: host, RKE1: t.Traits().NeedsDocker, Roles: node.Roles,
		Server: settings.Server, NodeName: node.Name, Address: cmp.Or(node.Address, local.Address), InternalAddress: node.InternalAddress,
		AddressChosen: settings.AddressChosen(), KubernetesVersion: settings.KubernetesVersion, Env: settings.AgentEnv(),
		KubeletHealthURL: settings.KubeletHealthURL, DockerVersions: settings.DockerVersions,
		Occupied: host.Active(), Ignore: settings.IgnoreChecks, SharedMachineID: s.ledger.SharesMachineID(),
		AgentImage: settings.AgentImage, PinnedCA: settings.CAChecksum != "", Extra: settings.ExtraChecks, Fixes: settings.Fixes, Strict: settings.Strict,
	}
	if server := t.Link.Verified(); server != nil {
		subject.Skew, subject.SkewKnown = server.Skew, server.SkewKnown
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

// checkServer reports what the validate phase would stop on, and returns what it learnt. These results cannot be waived.
func checkServer(ctx context.Context, t cluster.Target) (cluster.Target, []preflight.Result) {
	if !t.NamesCluster() && t.Settings.MissingCredential == nil {
		return t, []preflight.Result{notAsked("server", "no join command is given"), notAsked("token", "no join command is given")}
	}
	ctx, cancel := context.WithTimeout(ctx, checkServerTimeout)
	defer cancel()
	_, err := t.Link.Server(ctx)
	server := resultOf("server", err, t.Settings.Server+" answers, and is trusted")
	if err != nil {
		return t, []preflight.Result{server, notAsked("token", "a check that it depends on failed")}
	}
	t, err = t.TryToken(ctx)
	if err == nil {
		t, err = t.TryDetails(ctx)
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
	return t, []preflight.Result{server, token}
}

// judgeOnce classifies the host as a join would, but does not wait for Docker. If Docker is silent, the state is unknown,
// and the inventory that it returns lacks the containers.
func (s *session) judgeOnce(ctx context.Context, t cluster.Target, node registration.Node) (cluster.Target, *inventory.Host, judgement, error) {
	host, err := s.survey.Try(ctx, checkDockerTimeout)
	if err != nil {
		host, err = s.survey.WithoutContainers(ctx)
		return t, host, s.announce(hoststate.Inquiry{}.Decide(ctx)), err
	}
	c := s.caseFor(hoststate.Join, t, host).WithClusterIdentified(ctx)
	c.NodeName = node.Name
	q := c.Inquiry()
	// The token has a result of its own, so the host is judged as if it were good.
	q.Command.TokenWorks = hoststate.Yes("")
	return c.Target, host, s.announce(q.Decide(ctx)), nil
}

func (s *session) hostStateResult(t cluster.Target, j judgement) preflight.Result {
	err := s.refusal(t, j)
	if err == nil && j.Action != hoststate.Keep {
		err = host.RebootDue(s.ledger)
	}
	result := resultOf("host-state", err, string(j.state)+": "+j.reason)
	if j.state == preflight.Foreign && t.Settings.Server == "" {
		// With no server named, there is no cluster to be foreign to. The host may well be a healthy member.
		result.Status = preflight.Warn
	}
	return result
}

func nodeNameResult(ctx context.Context, t cluster.Target, node registration.Node, nodeErr error, j judgement) preflight.Result {
	holdsName := j.state == preflight.Member || j.state == preflight.Joining
	if nodeErr != nil && t.NamesCluster() && !holdsName {
		return resultOf("node-name", nodeErr, "")
	}
	if t.Token == cluster.TokenUnasked || node.Name == "" || holdsName {
		return notAsked("node-name", "the server was not asked")
	}
	known, err := t.NameFree(ctx, node.Name, 0)
	if err == nil && !known {
		return notAsked("node-name", "the server does not tell without an API token that may list the cluster's Machines")
	}
	return resultOf("node-name", err, "the cluster has no node named "+node.Name)
}
