package node

import (
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
)

// realMessages holds messages from logs that users have published, in the issues of Rancher, RKE2, K3s and Kubernetes and
// elsewhere. They are cut short, and have other names and addresses.
var realMessages = map[fault.Reason][]string{
	"node-password":             {`level=error msg="Failed to retrieve agent config: Node password rejected, duplicate hostname or contents of`},
	"learner-seat":              {`level=fatal msg="ETCD join failed: etcdserver: too many learner members in cluster"`},
	"address-changed":           {`this server is a not a member of the etcd cluster. Found [a=https://192.0.2.7:2380], expect: a=192.0.2.9"`},
	"dropped-from-provisioning": {`Error response from daemon: {"message":"No such container: kubelet"}`},
	"registration-conflict":     {`Operation cannot be fulfilled on nodes.management.cattle.io "m-1": the object has been modified; please apply`},
	"token-refused":             {`Response body: cluster not found`},
	"stale-certificates":        {`level=fatal msg="starting kubernetes: preparing server: bootstrap data already found and encrypted with different token"`},
	"removed-member":            {`"msg":"server error","error":"the member has been permanently removed from the cluster"}`},
	"etcd-member-in-the-way":    {`msg="Waiting for other members to finish joining etcd cluster: etcdserver: unhealthy cluster"`},
	"etcd-name-taken": {
		`joining etcd cluster: Failed to join etcd cluster due to duplicate node names, please use unique node name for the server`,
	},
	"etcd-data-damaged": {
		`panic: recovering backend from snapshot error: failed to find database snapshot file (snap: snapshot file doesn't exist)`,
		`panic: freepages: failed to get all reachable pages (page 2475294449906223648: out of bounds: 3758)`,
	},
	"etcd-full": {`etcdserver: mvcc: database space exceeded`},
	"saved-state-refused": {
		`level=fatal msg="/var/lib/rancher/rke2/server/tls/client-ca.crt newer than datastore and could cause cluster outage.`,
		`failed to run Kubelet: could not initialize checkpoint manager: could not restore state from checkpoint: checkpoint is corrupted`,
		`containerd: panic: invalid page type: 4: 10`,
		`containerd: panic: assertion failed: Page expected to be: 3393, but self identifies as 6868074383292906018`,
	},
	"cluster-token-differs": {
		`level=error msg="token CA hash does not match the Cluster CA certificate hash: f086 != 8e7d"`,
		`server is not ready: failed to retrieve configuration from server: not authorized"`,
	},
	"containerd-config-refused": {`msg="failed to load plugin io.containerd.grpc.v1.cri" error="invalid plugin config: no corresponding runtime`},
	"agent-file-unusable":       {`unable to parse connection info file /var/lib/rancher/agent/rancher2_connection_info.json: EOF`},
	"hardening-unmet": {
		`level=fatal msg="missing required: user: unknown user etcd\nmissing required: group: unknown group etcd\n"`,
		`level=fatal msg="missing required user: unknown user etcd\n"`,
		`invalid kernel parameter value kernel.panic=0 - expected 10`,
	},
	"swap-refused":          {`server.go:262] failed to run Kubelet: Running with swap on is not supported, please disable swap!`},
	"cgroups-unusable":      {`level=fatal msg="failed to find memory cgroup (v2)"`},
	"argument-refused":      {`Error: failed to parse kubelet flag: unknown flag: --network-plugin`},
	"server-config-differs": {`failed to validate server configuration: critical configuration value mismatch between servers`},
	"snapshotter-unusable":  {`server is not ready: \"overlayfs\" snapshotter cannot be enabled for \"/var/lib/rancher/k3s/agent/containerd\"`},
	"node-port-taken":       {`preparing server: init cluster datastore and https: listen tcp :6443: bind: address already in use`},
	"inotify-exhausted": {
		`kubelet.go:1230] Failed to start cAdvisor inotify_init: too many open files`,
		`inotify_add_watch /sys/fs/cgroup/cpu,cpuacct: no space left on device`,
	},
	"node-disk-full":            {`write /var/lib/docker/containerd/daemon/io.containerd.metadata.v1.bolt/meta.db: no space left on device`},
	"node-clock-or-certificate": {`"Failed to update lease" err="... x509: certificate has expired or is not yet valid`},
	"node-image-unavailable":    {`FATA[0011] failed to get runtime image`, `MANIFEST_UNKNOWN: manifest unknown; unknown tag=v1.30.4`},
	"supervisor-silent":         {`level=error msg="failed to get CA certs: Get \"https://127.0.0.1:6444/cacerts\": EOF"`},
}

func TestEverySymptomMatchesARealMessage(t *testing.T) {
	for _, symptom := range Symptoms {
		if len(realMessages[symptom.Reason]) == 0 {
			t.Errorf("%s has no real message", symptom.Reason)
		}
	}
	for reason, messages := range realMessages {
		for _, message := range messages {
			if got, _ := Recognize(message); got.Reason != reason || got.LastIn(message) == "" {
				t.Errorf("want %s, got %q or a line that is taken for noise: %s", reason, got.Reason, message)
			}
		}
	}
}
