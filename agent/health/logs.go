//go:build linux

package health

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/systemd"
)

// This file explains a stuck node from its logs. It changes nothing.

// Each log is cut to its last lines of the last hour, and to maxText bytes.
const (
	logLines = 300
	logAge   = time.Hour
	maxText  = 256 << 10
)

// readLogs returns the logs of the cluster's own containers and units by name, and what it could not read.
// Pods are left out, since their logs are their owners'.
func readLogs(ctx context.Context, host *inventory.Host, client *docker.Client) (logs map[string]string, unread []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	logs = map[string]string{}
	note := func(name, text string, err error) {
		logs[name] = systemd.WholeLines([]byte(text), maxText)
		if err != nil {
			unread = append(unread, fmt.Sprintf("the log of %s: %v", name, err))
		}
	}
	for _, c := range host.Containers {
		if c.Kind != inventory.Pod {
			text, err := client.Log(ctx, c.ID, logLines, logAge)
			note(c.Name, text, err)
		}
	}
	if !host.Root.Live() || os.Geteuid() != 0 {
		return logs, append(unread, "the journal, which takes root and the running system")
	}
	for _, unit := range append(slices.Clone(host.Units), inventory.Unit{Name: "nodegate.service"}) {
		text, err := systemd.DatedJournal(ctx, unit.Name, logLines, logAge)
		note(unit.Name, text, err)
	}
	return logs, unread
}

// logFiles returns the ends of the logs that RKE2 and K3s keep in files: the kubelet's, containerd's and the control plane's.
// They may reach back a long way, so they are for a person to read and are not searched for symptoms.
func logFiles(host *inventory.Host) map[string]string {
	files := node.Distribution{Subject: node.Subject{Root: host.Root}, Plan: node.ReadConfig(host.Root), DataDirs: host.DataDirs}
	paths := map[string]string{"kubelet": files.LogFile(), "containerd": files.ContainerdLog()}
	for _, pod := range []string{"etcd", "kube-apiserver"} {
		paths["pod-"+pod] = node.StaticPodLog(host.Root, pod)
	}
	logs := map[string]string{}
	for name, path := range paths {
		if text := node.LogTail(host.Root, path, 0); text != "" {
			logs[name] = systemd.WholeLines([]byte(text), maxText)
		}
	}
	return logs
}

// symptoms finds the known failures in a host's logs.
func symptoms(ctx context.Context, host *inventory.Host, logs map[string]string) (findings []Finding) {
	hasKubelet := host.Has(inventory.Kubelet) || host.Distribution() != ""
	for _, s := range node.Symptoms {
		if s.Scope == node.AsLastError || s.Scope == node.BeforeKubelet && hasKubelet {
			continue
		}
		for _, source := range slices.Sorted(maps.Keys(logs)) {
			log := node.Current(logs[source])
			line := s.LastIn(log)
			if line == "" {
				continue
			}
			f := Finding{ID: string(s.Reason), Cause: s.Cause, Evidence: source + ": " + strings.TrimSpace(line), NextStep: s.Remedy}
			if s.Reason == node.EtcdRefusal.Reason {
				if obstacle, found := node.EtcdObstacle(ctx, host.Root, log); found {
					f.Cause, f.NextStep = obstacle.Seen, obstacle.Remedy
				}
			}
			findings = append(findings, f)
			break
		}
	}
	return findings
}
