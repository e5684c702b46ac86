package diagnose

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/engine"
	"github.com/nodegate/nodegate/internal/inventory"
)

// Logs returns the last hour of the cluster's own containers and units, by name, and what it could not read.
// Pods are left out: their logs are their owners'.
func Logs(ctx context.Context, host *inventory.Host, docker *engine.Client) (logs map[string]string, unread []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	logs = map[string]string{}
	note := func(name, text string, err error) {
		if logs[name] = text; err != nil {
			unread = append(unread, fmt.Sprintf("the log of %s: %v", name, err))
		}
	}
	for _, c := range host.Containers {
		if c.Kind != inventory.Pod {
			text, err := engine.Log(ctx, docker, c.ID, 300, time.Hour)
			note(c.Name, text, err)
		}
	}
	if !host.Root.Live() || os.Geteuid() != 0 {
		return logs, append(unread, "the journal, which takes root and the running system")
	}
	for _, unit := range append(slices.Clone(host.Units), inventory.Unit{Name: "nodegate.service"}) {
		out, err := exec.CommandContext(ctx, "journalctl", "--unit", unit.Name, "--lines", "300", "--since", "-1h", "--no-pager", "--quiet").Output()
		note(unit.Name, string(out), err)
	}
	return logs, unread
}

// distributionIsUp holds once RKE2 or K3s has told systemd that it is ready.
func distributionIsUp(ctx context.Context, host *inventory.Host) bool {
	return host.Root.Live() && slices.ContainsFunc(host.Units, func(u inventory.Unit) bool {
		return u.Name != inventory.AgentUnit && exec.CommandContext(ctx, "systemctl", "is-active", "--quiet", u.Name).Run() == nil
	})
}
