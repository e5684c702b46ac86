package test

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

const (
	agentsOwnFile = agentDir + inventory.ConnectionFile
	agentIsBusy   = agentDir + "interlock/applyinator-active"
)

func (h host) agentsConnection() inventory.Connection {
	h.t.Helper()
	c, ok := inventory.ParseConnection([]byte(h.read(agentsOwnFile)))
	if !ok {
		h.t.Fatal("the connection file does not parse")
	}
	c.CA = strings.TrimSpace(c.CA)
	return *c
}

func TestNewCA(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster)
	h.enableAgent()
	before, oldCommand := h.agentsConnection(), commandOf(cluster)
	kept := func(when string) {
		t.Helper()
		if h.agentsConnection() != before {
			t.Fatalf("%s changed the agent's connection", when)
		}
	}
	kit.Must(t, server.ReplaceCA())

	// nodegate's own trust does not hide that the agent has lost Rancher, and that is one finding.
	kit.Write(t, h.path("ca.pem"), server.CA)
	kit.Contains(t, h.wantReason(3, "agent-ca-stale", "health", "--ca-file", h.path("ca.pem")).Stdout, "nodegate join", `"because": "saved"`)
	findings := decode[diagnosis](t, h.run(3, "doctor", "-o", "json")).Findings
	if len(findings) != 1 || findings[0].ID != "agent-ca-stale" || len(findings[0].Consequences) == 0 {
		t.Fatalf("doctor finds %+v", findings)
	}

	h.join(0, cluster, "--command", oldCommand, "--ok-if-left")
	kept("a plain boot")
	h.startJoin(cluster, "--command", oldCommand, "--timeout", "3s").Wait()
	kept("the old pin")
	h.join(4, cluster, "--roles", "worker")
	kept("a refused join")
	answerInPlace(server, "/secrets/", http.StatusNotFound, "default backend - 404")
	h.joinFails(6, "agent-ca-stale", cluster)
	kept("a server that did not show the plan")
	server.Intercept(nil)
	kit.Contains(t, h.run(0, "join", "--dry-run", "--command", commandOf(cluster), "--roles", allRoles).Stdout, "A join would", "the CA of "+server.URL)
	kept("a dry run")

	// The join waits for an agent that is applying a plan, and is killed there.
	kit.Write(t, h.path(agentIsBusy), "")
	cutOff := h.startJoin(cluster)
	awaitLog(t, "the agent to finish its plan", cutOff)
	cutOff.Stop(syscall.SIGKILL)
	kept("a join beside a busy agent")
	kit.Must(t, os.Remove(h.path(agentIsBusy)))

	if !wantState(t, h.join(0, cluster, "--ok-if-left"), "member").Changed {
		t.Error("the join reports no change")
	}
	before.CA = server.CA
	kept("more than the CA:")
	if info, err := os.Stat(h.path(agentsOwnFile)); err != nil || info.Mode().Perm() != 0o600 || kit.Exists(h.path(interlock)) {
		t.Errorf("the agent could not go on: %v, %v", info, err)
	}
	kit.Contains(t, h.Start("health").Wait().Stdout, "pass     saved", "pass     rancher", "pass     record")
	if decode[report](t, h.join(0, cluster)).Changed || len(cluster.Machines()) != 1 {
		t.Error("a second join has changed something")
	}

	// A join that was killed between the new file and the restart has left its mark, and the next one finishes.
	kit.Write(t, h.path(agentDir+"nodegate-new-ca"), "")
	if !decode[report](t, h.join(0, cluster)).Changed || kit.Exists(h.path(agentDir+"nodegate-new-ca")) {
		t.Error("the restart was not made up for")
	}
}

func TestNewCAOnRKE1(t *testing.T) {
	t.Parallel()
	h, server, cluster := settledHost(t)
	const agentsCA = "etc/kubernetes/ssl/certs/serverca"
	old := server.CA
	kit.Write(t, h.path(agentsCA), old)
	kit.Must(t, server.ReplaceCA())
	kit.Contains(t, h.join(0, cluster).Stderr, "CATTLE_CA_CHECKSUM")
	kit.Contains(t, h.wantReason(3, "agent-ca-stale", "health").Stdout, "cattle-node-agent")
	if h.read(agentsCA) != old {
		t.Error("the join changed the agent's CA")
	}
}

// diagnosis is the JSON of doctor.
type diagnosis struct {
	Findings []struct {
		ID, Evidence, NextStep string
		Consequences           []string
	}
}
