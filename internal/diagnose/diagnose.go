// Package diagnose explains a stuck node from its logs, and a stuck cluster from its nodes. It changes nothing.
package diagnose

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/inventory"
)

// Finding is one cause, with what shows it.
type Finding struct {
	ID       string `json:"id"`
	Cause    string `json:"cause"`
	Evidence string `json:"evidence"`
	NextStep string `json:"nextStep"`
}

const rejoin = "Delete the node in Rancher, then run: nodegate clean --force && nodegate join --rejoin"

var signs = []struct {
	Finding
	sign *regexp.Regexp
	// beforeKubelet marks what a node that did come up may have logged on its way.
	beforeKubelet bool
}{
	{Finding{ID: "dropped-from-provisioning", Cause: "Rancher provisioned the cluster without this host, which had no tunnel at the time",
		NextStep: "Rancher tries again within 10 minutes if the agent is connected. If it does not: " + rejoin},
		regexp.MustCompile(`No such container: kubelet`), true},
	{Finding{ID: "registration-conflict", Cause: "the stock agent lost the registration race", NextStep: "It tries again by itself. Join further hosts with nodegate."},
		regexp.MustCompile(`the object has been modified`), true},
	{Finding{ID: "token-refused", Cause: "the server does not know the agent's token or cluster", NextStep: "Run nodegate join with the cluster's current command."},
		regexp.MustCompile(`Response body: cluster not found|machine not found by request`), false},
	{Finding{ID: "stale-certificates", Cause: "certificates or data of an earlier cluster are still on this host", NextStep: rejoin},
		regexp.MustCompile(`unknown authority.*kube-ca|bootstrap data already found and encrypted with different token`), false},
	{Finding{ID: "node-password", Cause: "the cluster remembers another password for this node name",
		NextStep: "If the earlier node of that name is gone, delete its Node and its Secret NAME.node-password.rke2 (or .k3s) in kube-system. Otherwise join under another name."},
		regexp.MustCompile(`Node password rejected`), false},
	{Finding{ID: "learner-seat", Cause: "etcd takes one joining member at a time, and another has the seat",
		NextStep: "Wait if another node is joining. If none is, remove the dead learner with etcdctl member remove. Do not wipe this host."},
		regexp.MustCompile(`too many learner members`), false},
	{Finding{ID: "removed-member", Cause: "this host's etcd member was removed, and its data is still here", NextStep: rejoin},
		regexp.MustCompile(`member has been permanently removed`), false},
	{AddressChanged, regexp.MustCompile(`not a member of the etcd cluster`), false},
}

// AddressChanged lacks only its evidence.
var AddressChanged = Finding{
	ID: "address-changed", Cause: "the host no longer has the address that it joined with",
	NextStep: "Give it that address back, and make it static. If that cannot be done: " + rejoin,
}

// A healthy server logs these about other hosts.
var aboutAClient = regexp.MustCompile(`Unable to authenticate|rejected connection|TLS handshake error|unable to verify (hash|password) for node`)

// Node finds the known failures in a host's logs. A running RKE2 or K3s has got past all of them.
func Node(ctx context.Context, host *inventory.Host, logs map[string]string) (findings []Finding) {
	if distributionIsUp(ctx, host) {
		return nil
	}
	for _, s := range signs {
		for _, source := range slices.Sorted(maps.Keys(logs)) {
			lines := slices.DeleteFunc(strings.Split(logs[source], "\n"), func(line string) bool { return !s.sign.MatchString(line) || aboutAClient.MatchString(line) })
			if len(lines) > 0 && (!s.beforeKubelet || !host.Has(inventory.Kubelet) && host.Distribution() == "") {
				s.Evidence = source + ": " + strings.TrimSpace(lines[len(lines)-1])
				findings = append(findings, s.Finding)
				break
			}
		}
	}
	return findings
}
