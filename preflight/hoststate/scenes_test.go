package hoststate

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

const rancherURL = "https://rancher.example.test"

// scene is a host and a server. By default the host is fresh, and the command is for the RKE1 cluster c-new.
type scene struct {
	Inquiry
	t   *testing.T
	dir string
	// clusters maps a token to its cluster's id, and nodes maps that id to the names of the cluster's records.
	clusters map[secret.Value]string
	nodes    map[string][]string
	down     bool
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, dir: t.TempDir(), nodes: map[string][]string{}}
	s.clusters = map[secret.Value]string{"new-token": "c-new", "old-token": "c-old"}
	root, err := hostfs.At(s.dir)
	kit.Must(t, err)
	s.Inquiry = Inquiry{
		Host: &inventory.Host{Root: root}, Settle: 15 * time.Second,
		Command: Command{Server: rancherURL, Token: "new-token", TokenWorks: Yes(""), NodeName: "node", ClusterID: "c-new"},
		Ask:     Witnesses{OwnNode: AskOwnCluster},
	}
	s.Ask.Lookup = func(_ context.Context, token secret.Value, name string) (Record, error) {
		switch id := s.clusters[token]; {
		case s.down:
			return Record{}, errors.New("connection refused")
		case id == "":
			return Record{Refused: true}, nil
		case slices.Contains(s.nodes[id], name):
			return Record{Exists: true}, nil
		default:
			return Record{ClusterID: id}, nil
		}
	}
	return s
}

// rke1 gives the host a running kubelet, and an agent with the token of a cluster that lists the host.
func (s *scene) rke1(token secret.Value) *scene {
	s.Host.Containers = []inventory.Container{
		{ID: "1", Name: "share-mnt", Kind: inventory.AgentContainer}, {ID: "2", Name: "kubelet", Kind: inventory.Kubelet, Running: true},
	}
	s.Host.Agents = []inventory.Agent{{Source: "share-mnt", Server: rancherURL, Token: token, System: true}}
	s.Host.NodeNames = []string{"node"}
	s.nodes[s.clusters[token]] = []string{"node"}
	return s
}

// rke2 makes the host an etcd node of the RKE2 cluster prod, and the command one for RKE2.
func (s *scene) rke2(planExists bool) *scene {
	kit.Write(s.t, s.dir+"/etc/rancher/rke2/config.yaml.d/50-rancher.yaml", "{}")
	s.Command.SystemAgent, s.Command.ClusterID = true, ""
	s.Host.Connection = &inventory.Connection{Server: rancherURL, SecretName: "custom-1-machine-plan"}
	s.Host.Units = []inventory.Unit{{Name: inventory.AgentUnit, Links: []string{"a"}}, {Name: "rke2-server.service", Links: []string{"b"}}}
	s.Host.Paths = []inventory.Path{{Name: "/var/lib/rancher/rke2/server/db/etcd", Disposal: inventory.Quarantine, Identity: true}}
	s.Ask.Plan = func(context.Context) (Record, error) {
		if s.down {
			return Record{}, errors.New("connection refused")
		}
		if planExists {
			return Record{Exists: true, ClusterID: "prod", NodeName: "node"}, nil
		}
		return Record{}, nil
	}
	return s
}

func (s *scene) disabled() *scene {
	for i := range s.Host.Units {
		s.Host.Units[i].Links = nil
	}
	return s
}

func (s *scene) serving() {
	s.Ask.OwnNode = func(context.Context, *inventory.Host) Fact { return Yes("its own cluster still reports it Ready") }
}

// joined gives the host the saved state of a finished join with this very command.
func (s *scene) joined() *scene {
	s.Join = &SavedJoin{ClusterID: s.Command.ClusterID, Node: node.Spec{Name: "node"}, Attempted: true, Registered: true, Joined: true}
	s.Command.IsSaved, s.Command.OnSavedServer = true, true
	return s
}

var classifications = []struct {
	name    string
	arrange func(*scene)
	want    State
}{
	{"nothing is here", func(*scene) {}, Fresh},
	{"only files", func(s *scene) { s.Host.Paths = []inventory.Path{{Name: "/var/lib/kubelet/pods"}} }, Leftovers},
	{"only Rancher's cleaner", func(s *scene) { s.Host.Containers = []inventory.Container{{Name: inventory.Cleaner}} }, Leftovers},
	{"Rancher runs here", func(s *scene) { s.rke1("new-token").joined().Host.RancherPod = "rancher-1" }, RancherServer},
	{"another Kubernetes", func(s *scene) { s.Host.Others = []string{"the enabled unit kubelet.service"} }, Foreign},

	{"RKE1: joined by hand", func(s *scene) { s.rke1("new-token") }, Member},
	{"RKE1: joined by hand, and the server is down", func(s *scene) { s.rke1("new-token").down = true }, Member},
	{"RKE1: joined by hand with an earlier token", func(s *scene) { s.clusters["earlier"] = "c-new"; s.rke1("earlier") }, Member},
	{"RKE1: joined by hand, then deleted", func(s *scene) { s.rke1("new-token").nodes = nil }, Leftovers},
	{"RKE1: a node of another cluster", func(s *scene) { s.rke1("old-token") }, Foreign},
	{"RKE1: another cluster's, and the server is down", func(s *scene) { s.rke1("old-token").down = true }, Unknown},
	{"RKE1: another cluster's, with no command", func(s *scene) { s.rke1("old-token").Command.Server = "" }, Foreign},
	{"RKE1: another server's", func(s *scene) { s.rke1("old-token").Host.Agents[0].Server = "https://other.example.test" }, Foreign},
	{"RKE1: its cluster was deleted", func(s *scene) { delete(s.rke1("old-token").clusters, "old-token") }, Leftovers},
	{"RKE1: the server refuses every token", func(s *scene) { s.rke1("old-token").clusters = nil }, Unknown},
	{"RKE1: no token is left", func(s *scene) { s.rke1("old-token").Host.Agents = nil }, Foreign},
	{"RKE1: joined by nodegate", func(s *scene) { s.rke1("new-token").joined() }, Member},
	{"RKE1: joined by nodegate, and the server is down", func(s *scene) { s.rke1("new-token").joined().down = true }, Member},
	{"RKE1: joined by nodegate, then deleted", func(s *scene) { s.rke1("new-token").joined().nodes = nil }, Left},
	{"RKE1: left, and its record is back", func(s *scene) { s.rke1("new-token").joined().Join.Left = true }, Member},
	{"RKE1: left, and cleaned", func(s *scene) { s.joined().Join.Left = true }, Left},
	{"RKE1: half joined", func(s *scene) { s.rke1("new-token").joined().Join.Joined = false }, Joining},
	{"RKE1: cut off before it registered", func(s *scene) {
		s.Join, s.Command.IsSaved = &SavedJoin{Node: node.Spec{Name: "node"}, Attempted: true}, true
	}, Joining},
	{"RKE1: cut off, and then joined elsewhere", func(s *scene) {
		s.rke1("old-token").Join, s.Command.IsSaved = &SavedJoin{Node: node.Spec{Name: "node"}, Attempted: true}, true
	}, Unknown},
	{"RKE1: its cluster was deleted, and the new one has its name", func(s *scene) {
		s.rke1("old-token").Join = &SavedJoin{ClusterID: "c-old", Node: node.Spec{Name: "node"}, Attempted: true, Registered: true, Joined: true}
		s.Command.OnSavedServer = true
		delete(s.clusters, "old-token")
		s.nodes["c-new"] = []string{"node"}
	}, Unknown},
	{"RKE1: a copy under another name", func(s *scene) { s.rke1("new-token").joined().Cloned, s.Command.NodeName = true, "copy" }, Clone},
	{"RKE1: the original on new hardware", func(s *scene) { s.rke1("new-token").joined().Cloned = true }, Member},

	{"RKE2: joined by hand", func(s *scene) { s.rke2(true) }, Member},
	{"RKE2: joined by hand, and the server is down", func(s *scene) { s.rke2(true).down = true }, Member},
	{"RKE2: in maintenance", func(s *scene) { s.rke2(true).disabled() }, Member},
	{"RKE2: in maintenance, with no command", func(s *scene) { s.rke2(true).disabled().Command.Server, s.Ask.Plan = "", nil }, Foreign},
	{"RKE2: a node of the cluster of another name", func(s *scene) { s.rke2(true).Command.ClusterName = "other" }, Foreign},
	{"RKE2: given an RKE1 command", func(s *scene) { s.rke2(true).Command.SystemAgent = false }, Foreign},
	{"RKE2: another server's", func(s *scene) { s.rke2(true).Ask.Plan = nil }, Foreign},
	{"RKE2: plan denied, and its own cluster has it", func(s *scene) { s.rke2(false).serving() }, Foreign},
	{"RKE2: plan denied, and its own cluster is silent", func(s *scene) { s.rke2(false) }, Foreign},
	{"RKE2: plan denied, and stopped and disabled", func(s *scene) { s.rke2(false).disabled() }, Leftovers},
	{"RKE2: an imported cluster's plan is denied", func(s *scene) { s.rke2(false).Host.Connection.SecretName = "imported-plan" }, Foreign},
	{"RKE2: joined by nodegate", func(s *scene) { s.rke2(true).joined() }, Member},
	{"RKE2: joined by nodegate, plan denied, and its own cluster has it", func(s *scene) { s.rke2(false).joined().serving() }, Member},
	{"RKE2: joined by nodegate, plan denied, and its own cluster is silent", func(s *scene) { s.rke2(false).joined() }, Member},
	{"RKE2: joined by nodegate, plan denied, and disabled", func(s *scene) { s.rke2(false).joined().disabled() }, Left},
	{"RKE2: half joined, with a new token", func(s *scene) {
		s.rke2(true).joined().Join.Joined, s.Command.IsSaved = false, false
	}, Joining},
	{"RKE2: left, with a new token", func(s *scene) { s.rke2(false).joined().Join.Left, s.Command.IsSaved = true, false }, Left},
}

func TestStateOfEachKindOfHost(t *testing.T) {
	for _, c := range classifications {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t)
				c.arrange(s)
				if got := Decide(s.Gather(t.Context())); got.State != c.want {
					t.Fatalf("want %s, got %+v", c.want, got)
				}
			})
		})
	}
}
