// Package hoststate decides what state a host is in, and what a command may do to it.
//
// It works in three steps. Inquiry.Gather does all the I/O and waiting, and returns Facts. Decide turns the facts into a
// Verdict, and Admit turns the verdict and the command's Intent into a Decision. The last two are pure functions, and
// join, clean, seal and leave all go through them.
//
// The rule behind them is that only proof permits destruction. Every fact is yes, no or unknown, and a fact that becomes
// unknown never makes the decision more destructive. A property test holds the code to that.
package hoststate

// truth is the answer to a question about a host. Its zero value is unknown, so a question that nobody asked proves nothing.
type truth int8

const (
	unsure truth = iota
	isTrue
	isFalse
)

// Fact is an answer with its source.
type Fact struct {
	truth truth
	// Source says what was seen, as a sentence that can be shown to an operator. It is empty if there is nothing to tell.
	Source string
}

// Yes is a fact that was seen to hold.
func Yes(source string) Fact { return Fact{isTrue, source} }

// No is a fact that was seen not to hold.
func No(source string) Fact { return Fact{isFalse, source} }

// Unsure is a fact that could not be found out.
func Unsure(source string) Fact { return Fact{unsure, source} }

// yesIf is Yes with the source if holds is true, and otherwise No with no source.
func yesIf(holds bool, source string) Fact {
	if holds {
		return Yes(source)
	}
	return No("")
}

// Yes reports whether the fact is known to hold.
func (f Fact) Yes() bool { return f.truth == isTrue }

// No reports whether the fact is known not to hold.
func (f Fact) No() bool { return f.truth == isFalse }

// Unknown reports whether the fact could not be found out.
func (f Fact) Unknown() bool { return f.truth == unsure }

// Relation says which cluster nodegate's saved join was for, as seen from the present command.
type Relation int

const (
	// Unrelated means that there is no saved join, or that it says nothing about what is on the host now.
	Unrelated Relation = iota
	// SameCluster means that the join was made with this command, or with another one for the same cluster.
	SameCluster
	// SameServer means that the join was made through this server with another token, and that either the server or the
	// saved join does not tell the cluster's id.
	SameServer
	// OtherCluster means that the server has named two different clusters for the saved join and for the command.
	OtherCluster
)

// Saved is what nodegate's state file says about a join.
type Saved struct {
	Relation Relation
	SavedJoin
}

// Facts is all that a decision rests on.
type Facts struct {
	Saved Saved
	// ServerAsked is false if the run has no server to ask. The facts from Rancher are then unknown.
	ServerAsked bool
	// SystemAgent is true if the command is for RKE2 or K3s.
	SystemAgent bool
	// NodeName is the name under which Rancher, or failing that the host itself, knows the node.
	NodeName string

	HostFacts
	RancherFacts
	// OwnNode says whether the host's own cluster has a Node for the host, and accepts its kubelet.
	OwnNode Fact
}

// HostFacts come from the host itself. If any of them is unknown, so is the host's state.
type HostFacts struct {
	// Inspected says whether the host's containers could be listed.
	Inspected Fact
	// RancherPod says whether a Rancher server runs here as a pod.
	RancherPod Fact
	// OtherKubernetes says whether a Kubernetes that nodegate never cleans, such as kubeadm's, is installed.
	OtherKubernetes Fact
	// Standalone says whether RKE2 or K3s has run here without Rancher having set it up.
	Standalone Fact
	// Copy says whether the saved state was made on another machine, for a node of another name.
	Copy Fact

	// Containers says whether an RKE1 cluster's containers are here, running or not.
	Containers Fact
	// InService says whether RKE2, K3s or Rancher's system agent runs here, or would start at boot.
	InService Fact
	// RancherJoined says whether the system agent's connection file and a unit are here, running or not.
	RancherJoined Fact
	// Kubernetes says whether the host has more than a registration agent: a kubelet, or units of RKE2 or K3s in service.
	Kubernetes Fact
	// SetUpByOthers says whether something is here that nodegate does not start before it has registered.
	SetUpByOthers Fact
	// Files says whether an earlier cluster left anything at all.
	Files Fact
	// InTheWay says whether services or certificates are here that would keep a new cluster from working.
	InTheWay Fact
	// EtcdData says whether a cluster's datastore is here.
	EtcdData Fact

	// OtherServer says whether an agent here belongs to another Rancher server than the command's.
	OtherServer Fact
	// PlanAskable says whether the host's connection file is for the command's server, so that its plan can be asked for.
	PlanAskable Fact
	// TokensSpeak says whether the tokens in the RKE1 agents here are those of the cluster that made the other containers.
	TokensSpeak Fact
	// Recognized says whether the host itself shows that a person joined it with this command.
	Recognized Fact
	// Stopped says whether the cluster's services are stopped, and will not start at boot.
	Stopped Fact
	// Released says whether an operator has already given up what is here: by a leave that finished, or by a forced
	// cleanup that this run resumes.
	Released Fact
}

// RancherFacts come from the command's server.
type RancherFacts struct {
	// TokenWorks says whether the server has confirmed the command's token.
	TokenWorks Fact
	// SavedRecord says whether Rancher still has the node record, or the plan, of the saved join.
	SavedRecord Fact
	// Record says whether the command's RKE1 cluster has a node under one of this host's names.
	Record Fact
	// OldRecord says whether another RKE1 cluster, whose token is on this host, has such a node.
	OldRecord Fact
	// Plan says whether Rancher serves the plan that the host's connection file names.
	Plan Fact
	// InCommandsCluster says whether what is set up here belongs to the command's cluster.
	InCommandsCluster Fact
	// NameInCluster says whether the command's RKE2 or K3s cluster has a node of this host's name. A "no" is weaker than
	// InCommandsCluster's, because Rancher lists a node only some time after it has joined.
	NameInCluster Fact
	// ClusterExists says whether Rancher's API still has the cluster that the host was joined to.
	ClusterExists Fact
}

type namedFact struct {
	name string
	fact *Fact
}

func (f *HostFacts) named() []namedFact {
	return []namedFact{
		{"inspected", &f.Inspected}, {"rancher-pod", &f.RancherPod}, {"other-kubernetes", &f.OtherKubernetes}, {"standalone", &f.Standalone},
		{"copy", &f.Copy}, {"containers", &f.Containers}, {"in-service", &f.InService}, {"rancher-joined", &f.RancherJoined},
		{"kubernetes", &f.Kubernetes}, {"set-up-by-others", &f.SetUpByOthers}, {"files", &f.Files}, {"in-the-way", &f.InTheWay},
		{"etcd-data", &f.EtcdData}, {"other-server", &f.OtherServer}, {"plan-askable", &f.PlanAskable}, {"tokens-speak", &f.TokensSpeak},
		{"recognized", &f.Recognized}, {"stopped", &f.Stopped}, {"released", &f.Released},
	}
}

func (f *RancherFacts) named() []namedFact {
	return []namedFact{
		{"token-works", &f.TokenWorks}, {"saved-record", &f.SavedRecord}, {"record", &f.Record}, {"old-record", &f.OldRecord},
		{"plan", &f.Plan}, {"in-commands-cluster", &f.InCommandsCluster}, {"name-in-cluster", &f.NameInCluster},
		{"cluster-exists", &f.ClusterExists},
	}
}

func (f *Facts) named() []namedFact {
	return append(append(f.HostFacts.named(), f.RancherFacts.named()...), namedFact{"own-node", &f.OwnNode})
}

// Evidence is one fact as it is shown to an operator.
type Evidence struct {
	Fact string `json:"fact"`
	// Answer is "yes", "no" or "unknown".
	Answer string `json:"answer"`
	Source string `json:"source"`
}

func (e Evidence) String() string { return e.Source + " (" + e.Fact + ": " + e.Answer + ")" }

// Evidence lists the facts that have something to tell.
func (f Facts) Evidence() (shown []Evidence) {
	words := map[truth]string{isTrue: "yes", isFalse: "no", unsure: "unknown"}
	for _, n := range f.named() {
		if n.fact.Source != "" {
			shown = append(shown, Evidence{Fact: n.name, Answer: words[n.fact.truth], Source: n.fact.Source})
		}
	}
	return shown
}
