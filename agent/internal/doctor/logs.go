// Package doctor explains a stuck node from its logs and a stuck cluster from its nodes. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/diagnose"
	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/inventory"
	"github.com/nodegate/nodegate/internal/kubelet"
	"github.com/nodegate/nodegate/internal/nodeplan"
	"github.com/nodegate/nodegate/internal/program"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/internal/units"
)

// Each log is cut to its last lines of the last hour, and to maxText bytes.
const (
	logLines = 300
	logAge   = time.Hour
	maxText  = 256 << 10
)

// Logs returns the logs of the cluster's own containers and units by name, and what it could not read.
// Pods are left out, since their logs are their owners'.
func Logs(ctx context.Context, host *inventory.Host, docker *engine.Client) (logs map[string]string, unread []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	logs = map[string]string{}
	note := func(name, text string, err error) {
		logs[name] = units.WholeLines([]byte(text), maxText)
		if err != nil {
			unread = append(unread, fmt.Sprintf("the log of %s: %v", name, err))
		}
	}
	for _, c := range host.Containers {
		if c.Kind != inventory.Pod {
			text, err := engine.Log(ctx, docker, c.ID, logLines, logAge)
			note(c.Name, text, err)
		}
	}
	if !host.Root.Live() || os.Geteuid() != 0 {
		return logs, append(unread, "the journal, which takes root and the running system")
	}
	for _, unit := range append(slices.Clone(host.Units), inventory.Unit{Name: "nodegate.service"}) {
		text, err := units.DatedJournal(ctx, unit.Name, logLines, logAge)
		note(unit.Name, text, err)
	}
	return logs, unread
}

// LogFiles returns the ends of the logs that RKE2 and K3s keep in files: the kubelet's, containerd's and the control plane's.
// They may reach back a long way, so they are for a person to read and are not searched for symptoms.
func LogFiles(host *inventory.Host) map[string]string {
	files := kubelet.FindDistribution(host.Root, append([]string{nodeplan.ReadConfig(host.Root).DataDir}, host.DataDirs...)...)
	paths := map[string]string{"kubelet": files.LogFile(), "containerd": files.DataDir + "/agent/containerd/containerd.log"}
	for _, pod := range []string{"etcd", "kube-apiserver"} {
		paths["pod-"+pod] = program.StaticPodLog(host.Root, pod)
	}
	logs := map[string]string{}
	for name, path := range paths {
		if text := program.Tail(host.Root, path, 0); text != "" {
			logs[name] = units.WholeLines([]byte(text), maxText)
		}
	}
	return logs
}

// Symptoms finds the known failures in a host's logs.
func Symptoms(host *inventory.Host, logs map[string]string) (findings []diagnose.Finding) {
	hasKubelet := host.Has(inventory.Kubelet) || host.Distribution() != ""
	for _, s := range program.Symptoms {
		if s.Scope == program.AsLastError || s.Scope == program.BeforeKubelet && hasKubelet {
			continue
		}
		for _, source := range slices.Sorted(maps.Keys(logs)) {
			if line := s.LastIn(logs[source]); line != "" {
				findings = append(findings, diagnose.Finding{ID: string(s.Reason), Cause: s.Cause, Evidence: source + ": " + strings.TrimSpace(line), NextStep: s.Remedy})
				break
			}
		}
	}
	return findings
}

// loggedSecret matches RKE2's and K3s's own tokens, JSON web tokens, and whatever follows a word that names a secret.
var loggedSecret = regexp.MustCompile(`K10[0-9a-f]{64}::\S+|eyJ[\w-]+\.[\w.-]+|(?i:((?:token|pass(?:word)?|secret|key)["']?\s*[=:]\s*|--[\w-]*(?:token|password|key)\s+|bearer\s+))\S+`)

// Redactor returns a function that masks the given secrets, those that the host holds, and whatever looks like one.
func Redactor(host *inventory.Host, secrets []secret.Value) func(string) string {
	secrets = append(secrets, nodeplan.ReadConfig(host.Root).Secrets()...)
	for _, agent := range host.Agents {
		secrets = append(secrets, agent.Token)
	}
	if host.Connection != nil {
		secrets = append(secrets, host.Connection.Token)
	}
	return func(text string) string {
		return loggedSecret.ReplaceAllString(secret.Redact(text, secrets...), "${1}"+secret.Mask)
	}
}
