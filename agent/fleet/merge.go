package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration/rancher"
)

// failureLifetime is how long a last word of "failed" or "stopped" is believed. Such hosts are often destroyed and never report again.
const failureLifetime = 24 * time.Hour

// listing is one cluster's nodes, as Rancher has them.
type listing struct {
	id, name string
	created  time.Time
	// read is when the nodes were listed, by Rancher's clock. It is zero if Rancher does not tell the time.
	read time.Time
	// disconnected means that Rancher cannot reach the cluster, so that its nodes keep their last states.
	disconnected bool
	nodes        rancher.Nodes
}

// evidence is everything that one reading of the sources found.
type evidence struct {
	reports []Stored
	// askedRancher means that Rancher is a source, whether or not it answered. Only its list then shows that a host is a node.
	askedRancher bool
	clusters     []listing
	// deleted holds the clusters that reports name and that Rancher is proved not to have, by clusterOf.
	deleted map[string]bool
	// began is when the run began.
	began, now time.Time
	// staleAfter, if not zero, replaces the usual limits on a report's age.
	staleAfter time.Duration
}

// clusterOf returns the most exact name that a report has for its cluster. It may be empty.
func clusterOf(r Stored) string { return cmp.Or(r.ClusterID, r.ClusterName) }

// row is a host, with the report that it came from if any.
type row struct {
	Host
	report *Stored
	// hidden means that the report is an old rehearsal, or that another report speaks for its host.
	hidden bool
}

// listed is a node in Rancher, and whether a report has been matched to it.
type listed struct {
	rancher.Node
	cluster *listing
	matched bool
}

// merge returns one row for each host. It does no I/O and reads no clock.
func merge(e evidence) []row {
	// The newest reports come first, so that of two hosts with one name it is the later that gets the node.
	e.reports = slices.SortedStableFunc(slices.Values(e.reports), func(a, b Stored) int { return b.Written.Compare(a.Written) })
	placeByToken(e.reports)
	placeByStore(e.reports)
	isRehearsal := func(r Stored) bool { return r.State.isRehearsal() }
	rehearsals := slices.DeleteFunc(slices.Clone(e.reports), func(r Stored) bool { return !isRehearsal(r) })
	e.reports = slices.DeleteFunc(e.reports, isRehearsal)
	index := newIndex(e)
	rows := make([]row, 0, len(e.reports))
	for i := range e.reports {
		rows = append(rows, row{Host: index.judge(e.reports[i]), report: &e.reports[i]})
	}
	rows = index.withRehearsals(rows, rehearsals)
	for _, node := range index.nodes {
		if !node.matched {
			rows = append(rows, row{Host: withNode(Host{}, node)})
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State),
			strings.Compare(a.Cluster, b.Cluster), strings.Compare(a.NodeName, b.NodeName), strings.Compare(a.Address, b.Address))
	})
	return rows
}

// placeByToken gives each report that names no cluster the cluster of another host with the same join token.
func placeByToken(reports []Stored) {
	placed := map[string]*Stored{}
	for i, r := range reports {
		if r.TokenFingerprint != "" && clusterOf(r) != "" && placed[r.TokenFingerprint] == nil {
			placed[r.TokenFingerprint] = &reports[i]
		}
	}
	for i, r := range reports {
		if sibling := placed[r.TokenFingerprint]; sibling != nil && clusterOf(r) == "" {
			reports[i].ClusterID, reports[i].ClusterName = sibling.ClusterID, sibling.ClusterName
		}
	}
}

// placeByStore gives each report that names no other cluster the one that its store is inside, if any.
func placeByStore(reports []Stored) {
	for i, r := range reports {
		if r.store.Client == nil {
			continue
		}
		home := r.store.Client.Home
		if home.ID != "" && slices.Contains([]string{"", home.ID, home.Name}, clusterOf(r)) {
			reports[i].ClusterID, reports[i].ClusterName = home.ID, home.Name
		}
	}
}

// judge holds a report against Rancher's lists and the other reports. A host is not told when its node or its cluster is
// deleted, and may be dead, so its own word that it has joined is never enough for long.
func (x *index) judge(r Stored) Host {
	h := fromReport(r)
	h.Cluster = cmp.Or(r.ClusterName, x.clusterNames[r.ClusterID], r.ClusterID)
	overrule := func(state State, reason fault.Reason, message string) {
		h.become(state, reason, message)
		if state == Left || r.State == Joined {
			h.Phase = ""
		}
	}
	if r.State != Left && x.clusterIsGone(r) {
		overrule(Left, "report-cluster-gone", "its cluster has been deleted")
		return h
	}
	node := x.claimNode(r)
	switch why, text := x.whyStale(r, node); {
	case node == nil && x.isGone(r):
		overrule(Left, "report-node-gone", "Rancher no longer lists this node")
	case why != "":
		h.Stale = true
		overrule(Stale, why, text)
	case node == nil && h.State == Joined && x.askedRancher:
		overrule(Stale, reasonUnconfirmed, "the host once joined, and Rancher has not shown its node")
	case node == nil && h.State == Joined && x.staleAfter == 0 && x.began.Sub(r.Written) > silence:
		overrule(Stale, reasonUnconfirmed, "the host once joined, and only an API token or nodegate-health.service can show that it still is a node")
	}
	if node != nil {
		h = withNode(h, node)
	}
	return h
}

const reasonUnconfirmed fault.Reason = "report-unconfirmed"

func fromReport(r Stored) Host {
	h := Host{Standing: r.Standing, Phase: r.Phase, Reported: r.Written.UTC()}
	h.NodeName, h.Message, h.Remedy = cmp.Or(r.NodeName, r.Host), secret.Redact(r.Message), secret.Redact(r.Remedy)
	if h.State != Failed && h.State != WouldFail {
		h.FailedChecks = nil
	}
	if h.State == Joined && r.Health != nil && !r.Health.Healthy {
		h.State = Unhealthy
	}
	return h
}

// withNode adds what Rancher says. Rancher's word decides for a host that has no report worth believing, and for one whose
// report says only that it once joined. While a host is joining, or has failed, it knows more than Rancher does.
func withNode(h Host, n *listed) Host {
	h.NodeName, h.Cluster, h.ClusterID = n.Name(), n.cluster.name, n.cluster.id
	h.RancherState, h.RancherMessage = n.State, secret.Excerpt(n.TransitioningMessage, 400)
	h.Roles = slices.DeleteFunc(role.InOrder(), func(name string) bool { return !n.Has(name) })
	h.Address = cmp.Or(h.Address, n.CustomConfig.Address)
	if h.DownSince = n.DownSince(); !h.DownSince.IsZero() && n.cluster.read.After(h.DownSince) {
		h.DownFor = n.cluster.read.Sub(h.DownSince)
	}
	if n.Mark != nil && !n.Removing() {
		// Whatever the host reports while it is patched and rebooted, this is the cause.
		h.become(Maintenance, "", "since "+n.Mark.Since.UTC().Format(time.RFC3339))
		return h
	}
	if !n.Removing() && !slices.Contains([]State{"", Stale, Joined}, h.State) {
		return h
	}
	switch {
	case n.Removing():
		h.become(Leaving, "", h.RancherMessage)
	case n.Healthy() && n.cluster.disconnected:
		h.become(Stale, "cluster-out-of-reach", "Rancher cannot reach the cluster, so it knows only the node's last state")
	case n.Healthy():
		h.become(Joined, "", h.RancherMessage)
	case n.Pending():
		h.become(Waiting, "rancher-node-pending", h.RancherMessage)
	default:
		h.become(Unhealthy, "rancher-node-unavailable", h.RancherMessage)
	}
	return h
}

// index finds nodes and reports by name, so that merging takes time in proportion to the number of hosts.
type index struct {
	evidence
	nodes     []*listed
	byMachine map[string]*listed
	// byName and namesakes are keyed by the node name in lower case, as Kubernetes has it.
	byName    map[string][]*listed
	namesakes map[string][]*Stored
	// clusterNames maps ids to names. Many hosts know only their cluster's id.
	clusterNames map[string]string
	// latest has, for each name of a cluster, the newest report of a host that has reached a cluster of that name.
	latest map[clusterName]*Stored
}

// clusterName is a cluster's name on one server.
type clusterName struct{ server, name string }

// newIndex needs the reports in order, with the newest first.
func newIndex(e evidence) *index {
	x := &index{
		evidence: e, byMachine: map[string]*listed{}, byName: map[string][]*listed{},
		namesakes: map[string][]*Stored{}, clusterNames: map[string]string{}, latest: map[clusterName]*Stored{},
	}
	for i, r := range e.reports {
		name := strings.ToLower(r.NodeName)
		x.namesakes[name] = append(x.namesakes[name], &e.reports[i])
		if r.ClusterID != "" && r.ClusterName != "" {
			x.clusterNames[r.ClusterID] = r.ClusterName
			// A host of a deleted cluster may go on watching its health, or failing to join.
			key := clusterName{r.Server, r.ClusterName}
			if x.latest[key] == nil && r.Registered && r.State != Failed && (r.Health == nil || r.Health.Healthy) {
				x.latest[key] = &e.reports[i]
			}
		}
	}
	for i, cluster := range e.clusters {
		x.clusterNames[cluster.id] = cluster.name
		for _, n := range cluster.nodes {
			node, name := &listed{Node: n, cluster: &e.clusters[i]}, strings.ToLower(n.Name())
			x.nodes, x.byName[name], x.byMachine[n.Machine] = append(x.nodes, node), append(x.byName[name], node), node
		}
	}
	return x
}

func (l *listing) holds(r Stored) bool {
	return r.ClusterID == l.id || r.ClusterID == "" && r.ClusterName == l.name
}

// clusterIsGone reports whether a report's cluster has been deleted. Another that has its name now shows that too.
func (x *index) clusterIsGone(r Stored) bool {
	// A host that has never got further than a cluster's name may only have that name wrong.
	if x.deleted[clusterOf(r)] && (r.ClusterID != "" || r.Registered) {
		return true
	}
	if !x.askedRancher {
		latest := x.latest[clusterName{r.Server, r.ClusterName}]
		return r.ClusterID != "" && latest != nil && latest.ClusterID != r.ClusterID && latest.Written.After(r.Written)
	}
	holds := func(l listing) bool { return l.holds(r) && (r.ClusterID != "" || !r.Written.Before(l.created)) }
	return !slices.ContainsFunc(x.clusters, holds) && slices.ContainsFunc(x.clusters, func(l listing) bool { return l.name == r.ClusterName })
}

// claimNode returns the node of a report's host, or nil. A host that has not registered has none, even if a node has its
// name: that is another host's, and may be the very reason why this one failed.
func (x *index) claimNode(r Stored) *listed {
	if !r.Registered || r.State == Left {
		return nil
	}
	candidates := x.byName[strings.ToLower(r.NodeName)]
	if r.Machine != "" {
		candidates = []*listed{x.byMachine[r.Machine]}
	}
	unknownCluster := r.ClusterID == "" && r.ClusterName == ""
	for _, node := range candidates {
		if node != nil && !node.matched && (node.cluster.holds(r) || unknownCluster && len(candidates) == 1) {
			node.matched = true
			return node
		}
	}
	return nil
}

// whyStale returns why a report is no longer believed, or nothing if it is.
func (x *index) whyStale(r Stored, node *listed) (fault.Reason, string) {
	lastWord := "its last word was " + strings.TrimSuffix(string(r.State)+": "+string(r.Reason), ": ")
	switch age := x.now.Sub(r.Written); {
	case r.Unreadable:
		return "report-unreadable", "the report is damaged, or is from a later release of nodegate"
	case r.State == Left:
	case node == nil && x.isReplaced(r):
		return "report-replaced", "a later host has this name, and " + lastWord
	case x.lifetime(r) > 0 && age > x.lifetime(r):
		return "report-silent", fmt.Sprintf("the host has been silent for over %s, and %s", x.lifetime(r), lastWord)
	}
	return "", ""
}

// lifetime returns how long a report is believed. Zero means for ever: a host that has joined has nothing more to
// say, and judge decides what its last word is still worth.
func (x *index) lifetime(r Stored) time.Duration {
	switch {
	case x.staleAfter > 0:
		return x.staleAfter
	case r.continues():
		return silence
	case r.State == Joined:
		return 0
	}
	return failureLifetime
}

// isGone reports whether Rancher lists the cluster that the host joined. The caller knows that the host is not in that list.
// An empty list proves nothing, since Rancher sends one while its cache is cold.
func (x *index) isGone(r Stored) bool {
	return r.State == Joined && slices.ContainsFunc(x.clusters, func(l listing) bool { return l.holds(r) && len(l.nodes) > 0 })
}

// isReplaced reports whether a host of the same name first reported after this one's last word, as a rebuilt VM does.
// A host that has joined is replaced only by another that has.
func (x *index) isReplaced(r Stored) bool {
	return !r.continues() && slices.ContainsFunc(x.namesakes[strings.ToLower(r.NodeName)], func(other *Stored) bool {
		sameCluster := r.ClusterID == "" || other.ClusterID == r.ClusterID
		return other.Created.After(r.Written) && other.Host != r.Host && sameCluster &&
			(r.State != Joined || other.State == Joined)
	})
}
