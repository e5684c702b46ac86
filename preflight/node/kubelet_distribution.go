package node

import (
	"encoding/json"
	"net/url"
	"path"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// Distribution is where RKE2 or K3s keeps the files of its kubelet.
type Distribution struct {
	Root    hostfs.Root
	DataDir string
}

// FindDistribution returns the first of the data directories that holds a kubelet's kubeconfig, or else the first that is
// not empty. The default ones are tried last.
func FindDistribution(root hostfs.Root, dataDirs ...string) Distribution {
	var first Distribution
	for _, dir := range append(dataDirs, "/var/lib/rancher/rke2", "/var/lib/rancher/k3s") {
		d := Distribution{root, dir}
		if dir != "" && d.HasStarted() {
			return d
		}
		if first.DataDir == "" {
			first = d
		}
	}
	return first
}

// HasStarted reports whether the distribution has come as far as giving its kubelet a kubeconfig.
func (d Distribution) HasStarted() bool { return d.Root.Exists(d.kubeconfig()) }

func (d Distribution) kubeconfig() string { return d.DataDir + "/agent/kubelet.kubeconfig" }

// LogFile is where RKE2 writes its kubelet's output; its journal gets only the exit status. K3s has no such file, since
// it runs the kubelet in its own process.
func (d Distribution) LogFile() string { return d.DataDir + "/agent/logs/kubelet.log" }

// Query says how to ask about the Node. RKE2 and K3s put its real name in the kubelet's certificate, so likelyName is
// only a fallback.
func (d Distribution) Query(likelyName string) Query {
	return Query{Root: d.Root, Kubeconfig: d.kubeconfig(), Name: likelyName, NameIsGuess: true}
}

// Upstreams lists the API servers, as host:port, behind the node's own load balancer. The balancer saves them in a file
// (k3s-io/k3s at 0c02a65, pkg/agent/loadbalancer/loadbalancer.go). RKE2 has a balancer for the API server alone, and K3s
// serves its API on the supervisor's port.
func (d Distribution) Upstreams() []string {
	for _, name := range []string{"rke2-api-server-agent", "k3s-api-server-agent", "k3s-agent"} {
		var saved struct {
			ServerURL       string
			ServerAddresses []string
		}
		if json.Unmarshal([]byte(d.Root.Text(path.Join(d.DataDir, "agent/etc", name+"-load-balancer.json"))), &saved) != nil {
			continue
		}
		if first, err := url.Parse(saved.ServerURL); err == nil && first.Host != "" && len(saved.ServerAddresses) == 0 {
			return []string{first.Host}
		}
		return saved.ServerAddresses
	}
	return nil
}
