//go:build linux

package health

import (
	"context"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// maxBundled is the most bytes of one text about the host.
const maxBundled = 256 << 10

// systemFacts says what a bundle tells of the host. Each fact is a file or a command's output.
var systemFacts = []struct {
	name, file, command string
	// keep takes the safe fields from a line. It is nil for a text that has only the system's own words, names and numbers.
	keep func(f filter, line string) string
}{
	{name: "os-release", file: "/etc/os-release"},
	{name: "kernel", file: "/proc/version"},
	{name: "memory", file: "/proc/meminfo"},
	{name: "modules", file: "/proc/modules"},
	// A mount's source and options may hold the login of a pod's volume.
	{name: "mounts", file: "/proc/self/mountinfo", keep: groups(`^(?:\S+ ){4}(\S+) (\S+) .*?- (\S+)`)},
	{name: "disks", command: "df -hl --output=target,fstype,size,used,avail,ipcent"},
	{name: "resolv.conf", file: "/etc/resolv.conf", keep: groups(`^(nameserver|search|domain|options)\s+([^#;]*)`)},
	{name: "addresses", command: "ip address"},
	{name: "routes", command: "ip route show table all"},
	{name: "routing-rules", command: "ip rule"},
	{name: "listeners", command: "ss -lntup"},
	{name: "iptables", command: "iptables-save", keep: filter.rule},
	{name: "ip6tables", command: "ip6tables-save", keep: filter.rule},
	{name: "nftables", command: "nft list ruleset", keep: filter.rule},
	// The description of a transient unit is its command line.
	{name: "failed-units", command: "systemctl --failed --no-pager --no-legend --plain", keep: groups(`(\S+\.\w+) +(\S+) +(failed) `)},
}

// System describes the host: its OS, addresses, routes, firewall and mounts.
func (f filter) System(ctx context.Context, root hostfs.Root) map[string]string {
	texts := map[string]string{}
	for _, fact := range systemFacts {
		var text string
		switch {
		case fact.file != "":
			text = firstLines(root.Text(fact.file) + "\n")
		case root.Live():
			text = output(ctx, strings.Fields(fact.command))
		default:
			continue
		}
		if fact.keep != nil {
			text = eachLine(text, func(line string) string { return fact.keep(f, line) })
		}
		texts[fact.name] = text
	}
	return texts
}

// groups returns a function that keeps only the groups of a pattern.
func groups(pattern string) func(filter, string) string {
	fields := regexp.MustCompile(pattern)
	return func(_ filter, line string) string {
		if m := fields.FindStringSubmatch(line); m != nil {
			return strings.Join(m[1:], " ")
		}
		return ""
	}
}

// freeText matches the text that a firewall rule can carry, with the word before it. Both tools quote such text, except that
// iptables-save leaves a single word bare.
var freeText = regexp.MustCompile(`\S+ "(?:\\.|[^"\\])*"|--(?:comment|[\w-]*string|[\w-]*prefix) \S+`)

// rule filters the comments and the strings to match in a firewall rule. The names of interfaces stay.
func (f filter) rule(line string) string {
	return freeText.ReplaceAllStringFunc(line, func(match string) string {
		before, text, _ := strings.Cut(match, " ")
		if strings.HasSuffix(before, "ifname") {
			return match
		}
		return before + ` "` + f.Message(text) + `"`
	})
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
	text, _ := io.ReadAll(io.LimitReader(pipe, maxBundled+1))
	go func() { _ = cmd.Wait() }()
	return firstLines(string(text))
}

// firstLines cuts a text to maxText between lines, so that it cannot leave half of a secret.
func firstLines(text string) string {
	if len(text) <= maxBundled {
		return text
	}
	return text[:strings.LastIndexByte(text[:maxBundled], '\n')+1] + "[cut]\n"
}
