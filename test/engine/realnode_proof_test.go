package engine

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/kit"
)

// This is a boot during a restore of Rancher: the plan is denied, the node's API server is out of reach, and pods serve.
func TestRealNodeIsUntouchedWhileNothingCanBeProved(t *testing.T) {
	t.Parallel()
	rancher := newRancher(t)
	cluster, node := newRealCluster(t, rancher, "prod"), newRealNode(t, "serving")
	node.configure(cluster)
	node.sh("nodegate join")
	kit.Must(t, cluster.AwaitReady(t.Context(), "serving"))
	kit.Must(t, cluster.RunWebPod(t.Context(), realnode.WebPod{Name: "web", Node: "serving", NodePort: webPort}))
	node.fetch("/name")

	rancher.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		denied := strings.Contains(r.URL.Path, "/secrets/")
		if denied {
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, `{"kind": "Status", "code": 401}`)
		}
		return denied
	})
	// A process that has its parent's name is left out, because a child keeps that name until it ends or starts a program.
	const look = `ps -eo pid=,ppid=,comm= | awk '{ parent[$1] = $2; name[$1] = $3 }
			END { for (p in parent) if (name[p] ~ /^(httpd|kubelet|containerd)$/ && name[p] != name[parent[p]]) print name[p], p }' | sort
		systemctl is-enabled rke2-agent rancher-system-agent
		ip -br link | cut -d' ' -f1; ls /var/lib/kubelet/pods /var/lib/rancher/rke2/agent; cat /etc/rancher/agent/cattle-id`
	before := node.sh(look)
	kit.Contains(t, before, "containerd ", "httpd ", "kubelet ")
	run := func(code int, command string, says ...string) {
		t.Helper()
		r := node.Try("NODEGATE_SETTLE_TIME=500ms NODEGATE_CLEANUP=force nodegate " + command)
		if r.Code != code {
			t.Fatalf("%s: want exit %d, got %s", command, code, r)
		}
		kit.Contains(t, r.String(), says...)
		if after := node.sh(look); after != before || node.fetch("/name") != "web" {
			t.Fatalf("%s changed the node from:\n%s\nto:\n%s", command, before, after)
		}
	}
	run(6, "join", "member-denied", "its own cluster still reports it Ready")

	node.sh("iptables -I OUTPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset")
	run(6, "join", "member-denied", "6443 does not answer")
	run(4, "clean --yes", "second source")
	if state := node.sh("cat /var/lib/nodegate/state.json"); strings.Contains(state, `"left": true`) {
		t.Fatalf("the host is saved as left: %s", state)
	}

	// From here on, the node is one that a person joined.
	node.sh("rm -r /var/lib/nodegate")
	run(4, "join", "foreign", "nothing else shows that the node is gone")
	run(4, "clean --yes", "foreign")
	run(4, "seal --force", "member")
}
