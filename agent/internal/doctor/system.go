package doctor

import (
	"context"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// systemFiles and systemCommands say what a bundle tells of the host, by the name that each text has in it.
var (
	systemFiles = map[string]string{
		"os-release": "/etc/os-release", "kernel": "/proc/version", "memory": "/proc/meminfo", "mounts": "/proc/self/mountinfo",
		"resolv.conf": "/etc/resolv.conf", "modules": "/proc/modules",
	}
	systemCommands = map[string]string{
		"addresses": "ip address", "routes": "ip route show table all", "routing-rules": "ip rule", "listeners": "ss -lntup",
		"iptables": "iptables-save", "ip6tables": "ip6tables-save", "nftables": "nft list ruleset", "disks": "df -hl",
		"failed-units": "systemctl --failed --no-pager",
	}
)

// System describes the host: its OS, addresses, routes, firewall and mounts. What cannot be read is replaced by the reason.
func System(ctx context.Context, root hostfs.Root) map[string]string {
	texts := map[string]string{}
	for name, file := range systemFiles {
		texts[name] = firstLines(root.Text(file) + "\n")
	}
	for name, command := range systemCommands {
		if root.Live() {
			texts[name] = output(ctx, strings.Fields(command))
		}
	}
	return texts
}

// output returns the start of what a command prints. A large cluster's firewall rules run to many megabytes.
func output(ctx context.Context, command []string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	if err != nil {
		return err.Error() + "\n"
	}
	// A program that hangs on a dead mount cannot be killed, so the pipe is closed in its stead, and its end is not waited for.
	defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
	text, _ := io.ReadAll(io.LimitReader(pipe, maxText+1))
	go func() { _ = cmd.Wait() }()
	return firstLines(string(text))
}

// firstLines cuts a text to maxText between lines, so that it cannot leave half of a secret.
func firstLines(text string) string {
	if len(text) <= maxText {
		return text
	}
	return text[:strings.LastIndexByte(text[:maxText], '\n')+1] + "[cut]\n"
}
