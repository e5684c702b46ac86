package rke2

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/systemd"
)

// Agent is Rancher's system agent as it is set up on a host.
//
// It keeps Rancher's CA in one place, the kubeconfig in its connection file, and reads that only as it starts. Its installer
// keeps neither the CA nor the checksum (rancher/system-agent at a396bb4: install.sh, main.go and pkg/k8splan/watcher.go).
type Agent struct {
	Root       hostfs.Root
	Connection *inventory.Connection
	// Env holds the variables that the agent runs with.
	Env map[string]string
}

// AgentOn reads the agent's variables. given stands in for them on a host where the installer has saved none.
func AgentOn(root hostfs.Root, c *inventory.Connection, given map[string]string) Agent {
	a := Agent{Root: root, Connection: c, Env: map[string]string{}}
	if !root.Exists("/etc/systemd/system/rancher-system-agent.env") {
		maps.Copy(a.Env, given)
	}
	maps.Copy(a.Env, node.UnitVariables(root, inventory.AgentUnit))
	return a
}

// Strict reports whether the agent trusts only its saved CA.
func (a Agent) Strict() bool { return strings.EqualFold(a.Env["CATTLE_AGENT_STRICT_VERIFY"], "true") }

// Way returns the link that the agent would have to its server if ca were its saved CA. nodegate's caFile is no part of it.
func (a Agent) Way(ca string) *rancher.Link {
	if !a.Strict() {
		// The agent falls back on the system's CAs, which these two variables name in Go.
		files := []string{a.Env["SSL_CERT_FILE"]}
		for dir := range strings.SplitSeq(a.Env["SSL_CERT_DIR"], ":") {
			if path.IsAbs(dir) {
				files = append(files, a.Root.Match(dir+"/*")...)
			}
		}
		for _, file := range files {
			ca = strings.TrimSpace(ca + "\n" + a.Root.Text(file))
		}
	}
	return rancher.AgentLink(rancher.Trust{URL: a.Connection.Server, Env: a.Env}, ca, a.Strict())
}

// ReadPlan asks for the agent's plan as the agent would if ca were its saved CA.
func (a Agent) ReadPlan(ctx context.Context, ca string) (*node.Secret, error) {
	link := a.Way(ca)
	defer link.Close()
	return ReadPlan(ctx, link.Verified(), a.Connection)
}

// Holds reports whether the agent has saved every certificate of a CA, however the lines are broken.
func (a Agent) Holds(ca string) bool {
	packed := func(text string) string { return strings.Join(strings.Fields(text), "") }
	saved := packed(a.Connection.CA)
	return !slices.ContainsFunc(strings.SplitAfter(packed(ca), "-----ENDCERTIFICATE-----"), func(one string) bool { return !strings.Contains(saved, one) })
}

func (a Agent) beside(name string) string { return path.Dir(a.Connection.File) + "/" + name }

// unfinishedFile exists from before the connection file is changed until the agent has been restarted.
const unfinishedFile = "nodegate-new-ca"

// Unfinished reports whether a call of Trust was cut off, so that the running agent may not have read its file.
func (a Agent) Unfinished() bool { return a.Root.Exists(a.beside(unfinishedFile)) }

// Trust replaces the agent's saved CA, and restarts the agent unless someone has stopped it. It can be repeated.
//
// A restart leaves pods alone, since RKE2 and K3s run in a unit of their own. An agent that is in the middle of a plan
// would be cut off, so Trust takes the interlock that Rancher's installer takes.
func (a Agent) Trust(ctx context.Context, ca string) (err error) {
	interlock := a.beside("interlock/restart-pending")
	if err := errors.Join(a.Root.WriteFile(a.beside(unfinishedFile), nil, 0o600), a.Root.WriteFile(interlock, nil, 0o600)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.Root.Remove(interlock)) }()
	if err := a.awaitIdle(ctx); err != nil {
		return err
	}
	if err := a.saveCA(ca); err != nil {
		return fmt.Errorf("changing %s: %w", a.Connection.File, err)
	}
	if systemd.Available(a.Root) {
		if err := systemd.RestartIfRunning(ctx, inventory.AgentUnit); err != nil {
			return err
		}
	}
	return a.Root.Remove(a.beside(unfinishedFile))
}

// busyLimit is the age from which Rancher's installer takes the agent's mark for one that a crash has left.
const busyLimit = 5 * time.Minute

func (a Agent) awaitIdle(ctx context.Context) error {
	wait := retry.Wait{Reason: "plan-applying", What: "the agent to finish its plan", Remedy: "See journalctl -u rancher-system-agent."}
	busy := retry.Patience{Limit: busyLimit}
	return retry.Policy{First: 100 * time.Millisecond, Max: time.Second}.Until(ctx, wait, func() error {
		if !a.Root.Exists(a.beside("interlock/applyinator-active")) || busy.Lasted() {
			return nil
		}
		if a.Root.Live() && slices.Contains([]string{"inactive", "failed", "activating"}, unitState(ctx, inventory.AgentUnit)) {
			// An agent that is not running applies nothing.
			return nil
		}
		return wait
	})
}

// saveCA rewrites the connection file atomically, and keeps all else in it. The agent refuses a file of any other mode.
func (a Agent) saveCA(ca string) error {
	raw, err := a.Root.ReadFile(a.Connection.File)
	if err != nil {
		return err
	}
	var file map[string]json.RawMessage
	var text string
	if err := errors.Join(json.Unmarshal(raw, &file), json.Unmarshal(file["kubeConfig"], &text)); err != nil {
		return err
	}
	config, err := clientcmd.Load([]byte(text))
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", []byte(ca)
	}
	if raw, err = clientcmd.Write(*config); err != nil {
		return err
	}
	if file["kubeConfig"], err = json.Marshal(string(raw)); err != nil {
		return err
	}
	if raw, err = json.Marshal(file); err != nil {
		return err
	}
	return a.Root.WriteFile(a.Connection.File, raw, 0o600)
}
