package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hoststate"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/registration"
)

var allRoles = []string{"controlplane", "etcd", "worker"}

func (r *run) subject() *preflight.Subject {
	s := r.Settings
	local, _ := s.LocalNode(r.randomName())
	subject := &preflight.Subject{
		Root: s.Root, Docker: r.docker, Host: r.host, RKE1: !r.onSystemAgent(), Roles: r.node.Roles,
		Server: s.Server, NodeName: r.node.Name, Address: cmp.Or(r.node.Address, local.Address), InternalAddress: r.node.InternalAddress,
		AddressChosen: s.AddressChosen(), KubernetesVersion: s.KubernetesVersion, Env: s.AgentEnv(),
		KubeletHealthURL: s.KubeletHealthURL, DockerVersions: s.DockerVersions,
		Occupied: r.host.Active(), Ignore: s.IgnoreChecks,
	}
	if r.server != nil {
		subject.Skew, subject.SkewKnown = r.server.Skew, r.server.SkewKnown
	}
	here := state.ThisMachine(s.Root)
	subject.SharedMachineID = r.cloned() && here.ID != "" && here.ID == r.state.Machine.ID
	if template := state.ClonedFrom(s.Root); template != nil && !r.resumed {
		subject.TemplateHostname = template.Hostname
		subject.SharedMachineID = subject.SharedMachineID || here.ID != "" && here.ID == template.Machine.ID
	}
	return subject
}

// check is the phase of a join. It fixes nothing until nothing has failed.
func (r *run) check(ctx context.Context) error {
	subject := r.subject()
	results := subject.Check(ctx)
	err := preflight.Failure(results)
	if err == nil && !r.onSystemAgent() && r.docker == nil {
		err = fault.New(fault.Check, "there is no Docker engine, and no waiver can stand in for one").Fix("Install Docker.")
	}
	if err == nil && !r.DryRun {
		results = subject.Fix(ctx, results)
	}
	for _, result := range results {
		if result.Fixed != "" {
			r.Log.Infof("check %s: %s", result.ID, result.Fixed)
			r.result.Fixed = append(r.result.Fixed, result.Fixed)
		}
		if result.Status == preflight.Warn {
			r.warnOnce("check " + result.ID + ": " + result.Observed + ". " + result.Remedy)
		}
	}
	return err
}

// Report is the result of Check.
type Report struct {
	HostState preflight.State      `json:"hostState"`
	Reason    string               `json:"reason"`
	Evidence  []hoststate.Evidence `json:"evidence,omitempty"`
	Checks    []preflight.Result   `json:"checks"`
}

// Check judges the server and the host, asking each question once. Without fix it changes nothing.
// Without a command it judges the host for every role, and for RKE1 if Docker is installed.
func Check(ctx context.Context, o Options, fix bool) (*Report, error) {
	s := o.Settings
	if err := needRoot(o); fix && err != nil {
		return nil, err
	}
	if _, err := s.LocalNode(""); err != nil {
		return nil, err
	}
	o.DryRun = true
	r, err := begin(ctx, o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if len(s.Roles) == 0 {
		s.Roles = allRoles
	}

	results := r.checkServer(ctx)
	if s.Method == "" && (r.docker == nil || r.folders().Distribution != "") {
		s.Method = config.SystemAgent
	}
	if r.resolveNode(ctx) != nil {
		local, _ := s.LocalNode(r.randomName())
		r.node = registration.Node{Name: local.Name, Roles: s.Roles}
	}
	results = append(results, r.checkHostState(ctx)...)
	subject := r.subject()
	hostResults := subject.Check(ctx)
	if fix {
		hostResults = subject.Fix(ctx, hostResults)
	}
	results = append(results, hostResults...)
	for i := range results {
		results[i].Observed, results[i].Remedy = r.redact(results[i].Observed), r.redact(results[i].Remedy)
	}
	return &Report{HostState: r.result.HostState, Reason: r.result.Reason, Evidence: r.result.Evidence, Checks: results}, nil
}

func verdictOn(id string, err error, observed string) preflight.Result {
	if err != nil {
		remedy := cmp.Or(fault.RemedyOf(err), "Check DNS, the firewall and the proxy settings between this host and the server.")
		return preflight.Result{ID: id, Status: preflight.Fail, Observed: err.Error(), Remedy: remedy}
	}
	return preflight.Result{ID: id, Status: preflight.Pass, Observed: observed}
}

func notAsked(id, why string) preflight.Result {
	return preflight.Result{ID: id, Status: preflight.Skipped, Observed: why}
}

// checkServer gives what the validate phase would stop on. These have no waiver.
func (r *run) checkServer(ctx context.Context) []preflight.Result {
	s := r.Settings
	if s.Method == "" && s.Cluster == "" {
		return []preflight.Result{notAsked("server", "no join command is given"), notAsked("token", "no join command is given")}
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	server := verdictOn("server", r.connect(ctx), s.Server+" answers, and is trusted")
	if server.Status == preflight.Fail {
		return []preflight.Result{server, notAsked("token", "a check that it depends on failed")}
	}
	err := r.tryToken(ctx)
	if errors.Is(err, errTokenRefused) {
		err = r.tokenRejected()
	}
	if err == nil {
		err = r.findCluster(ctx)
	}
	token := verdictOn("token", err, "the server accepts the token")
	if r.tokenDoubted {
		token.Status, token.Observed = preflight.Unproven, "the server did not confirm the token, and only registering can tell for sure"
	}
	return []preflight.Result{server, token}
}

func (r *run) checkHostState(ctx context.Context) []preflight.Result {
	root := r.Settings.Root
	quick, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var err error
	if r.host, err = inventory.Take(quick, root, r.docker, r.hints()); err != nil {
		r.host, _ = inventory.Take(ctx, root, nil, r.hints())
		r.found(hoststate.Inquiry{}.Decide(ctx))
	} else {
		r.identifyCommandsCluster(ctx)
		q := r.inquiry(hoststate.Join)
		// The token has a check of its own.
		q.Command.TokenWorks = hoststate.Yes("")
		r.found(q.Decide(ctx))
	}
	result := verdictOn("host-state", r.decision.Refusal, string(r.result.HostState)+": "+r.result.Reason)
	if r.result.HostState == preflight.Foreign && r.Settings.Server == "" {
		// It may well be a healthy member. There is no cluster to be foreign to.
		result.Status = preflight.Warn
	}
	name := notAsked("node-name", "the server was not asked")
	if r.accepted && !r.onSystemAgent() && r.node.Name != "" && !slices.Contains([]preflight.State{preflight.Member, preflight.Joining}, r.result.HostState) {
		name = verdictOn("node-name", r.nameTaken(ctx), "the cluster has no node named "+r.node.Name)
	}
	return []preflight.Result{result, name}
}
