package sim

import (
	"crypto/md5" // Rancher names records this way
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/nodegate/nodegate/test/internal/etcd"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// Record is a node's record.
type Record struct {
	stock.Node
	Version int
}

// revision is a state of a record, and when the cache learns of it. A deletion has no record.
type revision struct {
	record *Record
	cached time.Time
}

// Stats is what happened in a cluster.
type Stats struct {
	// Refused counts refused requests to /v3/connect/register.
	Refused int
	// Dropped lists the hosts that a provisioning run went on without, and Dialled those that it reached.
	Dropped, Dialled []string
	// Writes counts the changes that requests made to records.
	Writes int
	// Turns counts the turns that RKE1's writes took in the server's queue, with the node controller's and those that were lost.
	// Lost counts the updates that lost to another write, and LostByAgents those of them that a connect-only agent sent.
	Turns, Lost, LostByAgents int
	// FirstWrite is when the first of those writes joined the queue.
	FirstWrite time.Time
	// Changes lists what was done to nodes through the API.
	Changes []string
	// With real etcd, PeakJoining is the most members that were being added at once, and LearnersRefused how often etcd had no seat.
	PeakJoining, LearnersRefused int
	// PeakChanging is the most etcd nodes that were being deleted, or were adding a real member, at once.
	PeakChanging int
}

// Cluster is a custom cluster. The server's lock guards it.
type Cluster struct {
	ID, Name string
	// Version is empty for RKE1.
	Version string
	// Token is the one in the join command. SystemToken is the one that share-mnt and cattle-node-agent get.
	Token, SystemToken string

	server      *Server
	records     map[string][]revision
	deletedAt   time.Time
	paused      bool
	provisioned bool
	deployed    map[string]bool
	stats       Stats

	spec                Spec
	imported, suspended bool
	initNode            *Machine
	// waiting is the planner's message for the cluster, and serving is when its first control plane came up.
	waiting string
	serving time.Time

	holdAgent    bool
	holdProbes   bool
	learner      *Machine
	learnerSince time.Time

	etcd    *etcd.Cluster
	founder string
	joining int

	// created is given to the API as the age of every node.
	created time.Time
	// states holds what SetState and the node actions have set, and failingDrains the nodes that SetState gave DrainFails.
	states        map[string]string
	failingDrains map[string]bool
	// changed holds, by node name, when SetState was last called or the Node was deleted.
	changed map[string]time.Time
	// removing names the RKE1 records that were deleted, and whose hosts are still in the cluster.
	removing   []string
	recovering bool
	recordUIDs map[string]string

	// kubeNodes holds the Nodes of an RKE2 or K3s cluster by name.
	kubeNodes map[string]*kubeNode
	edits     map[string]*nodeEdits
	// objects holds the downstream cluster's other objects by path, and kinds the kind of each list that it serves.
	objects       map[string]storedObject
	kinds         map[string]string
	objectVersion int
	// apiServer, if it is set, serves the downstream API in place of the simulator.
	apiServer http.Handler

	brokenEtcd map[string]bool
	heldDrains map[string]string
	// While the cluster is disconnected, /v3/nodes gives lastSeen.
	disconnected bool
	lastSeen     []apiNode
}

// newUID counts, and does not draw, so that a uid does not change what a seed decides.
func (s *Server) newUID() string {
	s.uids++
	return fmt.Sprintf("%08x-0000-4000-8000-%012[1]x", s.uids)
}

func (s *Server) randomText(length int) string {
	const letters = "bcdfghjklmnpqrstvwxz2456789"
	text := make([]byte, length)
	for i := range text {
		text[i] = letters[s.random.IntN(len(letters))]
	}
	return string(text)
}

// NewCluster creates an RKE1 cluster and starts its provisioner.
func (s *Server) NewCluster() *Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.addCluster("c-" + s.randomText(5))
	go c.provision(s.ctx)
	return c
}

func (s *Server) addCluster(id string) *Cluster {
	c := &Cluster{
		ID: id, Name: "named-" + id, Token: s.randomText(54), SystemToken: s.randomText(54),
		server: s, records: map[string][]revision{}, deployed: map[string]bool{}, states: map[string]string{}, created: time.Now().Add(-time.Hour),
		failingDrains: map[string]bool{}, recordUIDs: map[string]string{}, kubeNodes: map[string]*kubeNode{}, objects: map[string]storedObject{},
		kinds: maps.Clone(builtInLists), brokenEtcd: map[string]bool{}, heldDrains: map[string]string{}, changed: map[string]time.Time{},
	}
	go c.reap(s.ctx)
	s.tokens[c.Token], s.tokens[c.SystemToken], s.clusters = c, c, append(s.clusters, c)
	return c
}

// Command is the join command as Rancher's API gives it, with docker options or variables added.
func (c *Cluster) Command(extra string) string {
	if c.Version != "" || c.imported {
		return c.installCommand(extra)
	}
	return fmt.Sprintf("sudo docker run -d --privileged --restart=unless-stopped --net=host -v /etc/kubernetes:/etc/kubernetes -v /var/run:/var/run %s %s --server %s --token %s --ca-checksum %s",
		extra, stock.AgentImage, c.server.URL, c.Token, c.server.Checksum())
}

func (c *Cluster) locked(do func()) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	do()
}

// Rename changes the name that the API gives the cluster.
func (c *Cluster) Rename(name string) { c.locked(func() { c.Name = name }) }

// Delete deletes the cluster. Its tunnels stay open, and its hosts keep running.
func (c *Cluster) Delete() { c.locked(func() { c.deletedAt = time.Now() }) }

// answers reports whether the cluster's tokens work. They do for a while after the cluster is deleted.
func (c *Cluster) answers() bool {
	return c.deletedAt.IsZero() || time.Since(c.deletedAt) < c.server.options.Linger
}

// RotateToken deletes the join command's token and makes another.
func (c *Cluster) RotateToken() {
	c.locked(func() {
		delete(c.server.tokens, c.Token)
		c.Token = c.server.randomText(54)
		c.server.tokens[c.Token] = c
	})
}

// DeleteNode deletes a record.
func (c *Cluster) DeleteNode(name string) { c.locked(func() { c.deleteRecord(name) }) }

func (c *Cluster) deleteRecord(name string) {
	c.write(name, nil)
	delete(c.deployed, name)
	delete(c.recordUIDs, name)
}

// recordUID returns the uid of a record's Node. A later record of the same name gets another.
func (c *Cluster) recordUID(name string) string {
	if c.recordUIDs[name] == "" {
		c.recordUIDs[name] = c.server.newUID()
	}
	return c.recordUIDs[name]
}

// AddNode creates a record as another host would.
func (c *Cluster) AddNode(node stock.Node) {
	c.locked(func() {
		c.records[node.RequestedHostname] = []revision{{record: &Record{Node: node}}}
		delete(c.recordUIDs, node.RequestedHostname)
	})
}

// AddUncachedNode creates a record that lookups do not see for a minute.
func (c *Cluster) AddUncachedNode(node stock.Node) {
	c.locked(func() {
		c.records[node.RequestedHostname] = []revision{{record: &Record{Node: node}, cached: time.Now().Add(time.Minute)}}
	})
}

// Pause holds back provisioning and plans, or lets them go on.
func (c *Cluster) Pause(paused bool) { c.locked(func() { c.paused = paused }) }

// Records returns the records by name.
func (c *Cluster) Records() map[string]Record {
	records := map[string]Record{}
	c.locked(func() {
		for name := range maps.Keys(c.records) {
			if r := c.stored(name); r != nil {
				records[name] = *r
			}
		}
	})
	return records
}

// Stats returns the counts so far.
func (c *Cluster) Stats() (s Stats) {
	c.locked(func() {
		s = c.stats
		s.Dropped, s.Dialled, s.Changes = slices.Clone(s.Dropped), slices.Clone(s.Dialled), slices.Clone(s.Changes)
	})
	return s
}

// ResetStats forgets the counts so far, so that a test can leave its own set-up out of them.
func (c *Cluster) ResetStats() { c.locked(func() { c.stats = Stats{} }) }

// Registered reports whether the node has a tunnel, and its Docker info is stored.
func (c *Cluster) Registered(name string) (stored bool) {
	c.locked(func() { stored = c.stored(name) != nil && c.stored(name).DockerInfo != nil })
	return stored && c.HasTunnel(name)
}

// HasTunnel reports whether the server could dial the node now.
func (c *Cluster) HasTunnel(name string) bool { return c.server.tunnels.HasSession(c.tunnelKey(name)) }

func recordName(name string) string {
	return fmt.Sprintf("m-%x", md5.Sum([]byte(name)))[:14] // Not for security
}

func (c *Cluster) tunnelKey(name string) string { return c.ID + ":" + recordName(name) }

func (c *Cluster) stored(name string) *Record {
	if history := c.records[name]; len(history) > 0 {
		return history[len(history)-1].record
	}
	return nil
}

func (c *Cluster) cached(name string) *Record {
	for _, r := range slices.Backward(c.records[name]) {
		if !r.cached.After(time.Now()) {
			return r.record
		}
	}
	return nil
}

// write stores a copy under a new resource version.
func (c *Cluster) write(name string, r *Record) *Record {
	if r != nil {
		c.server.version++
		r = &Record{Node: r.Node, Version: c.server.version}
	}
	c.records[name] = append(c.records[name], revision{r, time.Now().Add(c.server.options.CacheLag)})
	return r
}
