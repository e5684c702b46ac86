package test

import (
	"cmp"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestBadInputHasItsReason(t *testing.T) {
	t.Parallel()
	_, server, cluster := newRKE2(t, sim.V211)
	server.NewDistribution("twin", rke2Version)
	server.NewDistribution("twin", rke2Version)
	// A word in capitals stands for what a line cannot hold.
	words := map[string]string{
		"RKE2": commandOf(cluster), "RKE1": commandOf(server.NewCluster()), "NOTOKEN": strings.ReplaceAll(commandOf(cluster), cluster.Token, "{token}"),
		"URL": server.URL, "CA": writeConfig(t, server.CA), "TOKEN": writeConfig(t, sim.APIToken), "TYPO": writeConfig(t, "rolez: x"), "NOYAML": writeConfig(t, "a: ["),
	}
	for reason, line := range map[string]string{
		"bad-usage":                "join --no-such-flag",
		"config-invalid":           "config --config TYPO",
		"config-syntax":            "config --config NOYAML",
		"command-invalid":          "join --roles worker --command reboot",
		"role-missing":             "join --command RKE2",
		"token-placeholder":        "join --roles worker --command NOTOKEN",
		"setting-unfit":            "join --roles worker --command RKE2 --address 203.0.113.0/30",
		"nothing-to-pull":          "pull",
		"move-needs-new-cluster":   "move --yes --roles worker --command RKE1 --from-api-token-file TOKEN",
		"cluster-ambiguous":        "remove a --yes --server URL --ca-file CA --api-token-file TOKEN --cluster twin",
		"cluster-not-named":        "remove a --yes --server URL --ca-file CA --api-token-file TOKEN",
		"no-lease-store":           "lease status",
		"lease-kubeconfig-invalid": "lease status --kubeconfig TYPO",
		"fleet-usage":              "fleet",
		"netcheck-bad-peers":       "netcheck",
		"netcheck-bad-network":     "netcheck --cni nonsense 127.0.0.1=etcd 127.0.0.2=worker",
		"file-not-written":         "doctor --bundle TYPO",
	} {
		t.Run(reason, func(t *testing.T) {
			args := strings.Fields(line)
			for i, word := range args {
				args[i] = cmp.Or(words[word], word)
			}
			h := newHost(t, "node")
			h.unchanged(func() { h.fails(2, reason, args...) }, stateDir)
		})
	}
	newHost(t, "node").with("DOCKER_HOST=no-address").refused(2, "docker-host-invalid", server.NewCluster())
}

func TestRefusalsOfAFreshHostHaveTheirReasons(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{})
	rke1 := server.NewCluster()
	answerInPlace(server, "/v3/settings/cacerts", http.StatusOK, `{"value": ""}`)
	h.refused(3, "ca-not-configured", rke1)
	server.Intercept(nil)
	h.Docker.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == "/containers/create" && answer(w, http.StatusBadRequest, "invalid mount config")
	})
	h.joinFails(3, "agent-container-failed", rke1)
	if len(rke1.Records()) != 0 {
		t.Errorf("a record was made with no agent: %v", rke1.Records())
	}
}

func TestJoinDoesNotVouchForAHostThatIsLeaving(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "web-1")
	h := e.joinWorker()
	// Rancher has deleted the node and goes on draining it, so the host is still a member when the leave dies.
	e.HoldDrain("node", "waiting for a pod")
	leave := h.startLeave(e.Cluster)
	awaitLog(t, "Rancher to remove the node", leave)
	leave.Stop(syscall.SIGKILL)
	h.memberFails(4, "host-is-leaving", e.Cluster, "--roles", "worker")
}

func TestLeaveLooksAgainAfterItsPromptAndWaitsForOtherChanges(t *testing.T) {
	t.Parallel()
	e := newEstate(t, sim.V211, "db-1", "db-2", "db-3", "web-1")
	h := newHost(t, "node")
	h.join(0, e.Cluster)
	h.enableAgent()
	const connection = agentDir + "rancher2_connection_info.json"
	own := h.read(connection)
	session := h.withAPI(e.Cluster).onTerminal("leave", "--command", commandOf(e.Cluster))
	session.awaitQuestion()
	kit.Write(t, h.path(connection), strings.ReplaceAll(own, e.machineOf("node"), "custom-another"))
	kit.Contains(t, session.reply("y", 4), "[host-changed]")
	kit.Write(t, h.path(connection), own)
	e.wantChanges()

	e.HoldProbes(true)
	e.AddMachine("db-4", "etcd")
	h.stays(6, "etcd-busy", e.Cluster, "--timeout", "4s")
}
