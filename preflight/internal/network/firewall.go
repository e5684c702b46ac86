package network

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

var (
	clusterChain   = regexp.MustCompile(`^(KUBE-|cali-|(OLD_)?CILIUM_|FLANNEL-|WEAVE)`)
	clusterComment = regexp.MustCompile(`--comment "?(cali:|flanneld |cilium[:-]|kube-router )`)
	// The CNI plugins' chains are shared with Podman and others. Each rule names its network.
	cniChain        = regexp.MustCompile(`^CNI-(HOSTPORT-|DN-|SN-|[0-9a-f]{16,})`)
	cniNetwork      = regexp.MustCompile(`name: \\"([^"\\]+)\\"`)
	clusterNetworks = map[string]bool{"cbr0": true, "k8s-pod-network": true, "weave": true, "cilium": true}

	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	jump   = regexp.MustCompile(` -[jg] (\S+)`)
)

// findChains looks in both backends, since a cluster's containers may have used another one than the host does.
func findChains(ctx context.Context) []Item {
	var items []Item
	found := false
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, program := range backends(family) {
			found = true
			saved, err := run(ctx, "", program+"-save")
			if err != nil {
				// Most often the kernel lacks this backend, which then has no rules.
				continue
			}
			if script, chains := removal(saved); script != "" {
				items = append(items, Item{
					Name: "the cluster's rules in " + program, Note: fmt.Sprintf("%d chains", chains),
					Remove: func(ctx context.Context) error { return removeChains(ctx, program) },
				})
			}
		}
	}
	if !found {
		items = append(items, Item{Name: "any firewall rules of the cluster", Note: "the host has no iptables; a reboot clears them"})
	}
	return items
}

func backends(family string) (programs []string) {
	for _, program := range []string{family + "-nft", family + "-legacy", family} {
		if _, err := exec.LookPath(program + "-save"); err == nil && (program != family || programs == nil) {
			programs = append(programs, program)
		}
	}
	return programs
}

// removeChains deletes by name and never flushes a table, so rules that others add meanwhile are safe.
func removeChains(ctx context.Context, program string) (err error) {
	// Another program may hold the lock, and old versions have no flag to wait for it.
	for attempt := range 4 {
		time.Sleep(time.Duration(attempt) * 200 * time.Millisecond)
		var saved string
		if saved, err = run(ctx, "", program+"-save"); err != nil {
			continue
		}
		script, _ := removal(saved)
		if _, err = run(ctx, script, program+"-restore", "--noflush"); err == nil {
			break
		}
	}
	return err
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(complaint.String()))
	}
	return string(out), nil
}

// removal turns the output of iptables-save into a script for iptables-restore that removes the cluster's part.
func removal(saved string) (script string, chains int) {
	sharedCNI := false
	for _, m := range cniNetwork.FindAllStringSubmatch(saved, -1) {
		sharedCNI = sharedCNI || !clusterNetworks[m[1]]
	}
	var out strings.Builder
	for _, table := range strings.Split("\n"+saved, "\n*")[1:] {
		name, body, _ := strings.Cut(table, "\n")
		if commands, n := removalInTable(strings.Split(body, "\n"), sharedCNI); commands != "" {
			fmt.Fprintf(&out, "*%s\n%sCOMMIT\n", name, commands)
			chains += n
		}
	}
	return out.String(), chains
}

func target(rule string) string {
	if m := jump.FindStringSubmatch(quoted.ReplaceAllString(rule, "")); m != nil {
		return m[1]
	}
	return ""
}

func removalInTable(lines []string, sharedCNI bool) (commands string, chains int) {
	ofOurNetwork := func(rule string) bool {
		m := cniNetwork.FindStringSubmatch(rule)
		return m != nil && clusterNetworks[m[1]]
	}
	podChains := map[string]bool{}
	for _, line := range lines {
		if to := target(line); ofOurNetwork(line) && !strings.HasPrefix(to, "CNI-HOSTPORT-") {
			podChains[to] = true
		}
	}
	ours := func(chain string) bool {
		return clusterChain.MatchString(chain) || cniChain.MatchString(chain) && (!sharedCNI || podChains[chain])
	}

	var declare, unhook, remove strings.Builder
	for _, line := range lines {
		if declaration, ok := strings.CutPrefix(line, ":"); ok {
			if chain, _, _ := strings.Cut(declaration, " "); ours(chain) {
				// Declaring a chain empties it.
				fmt.Fprintf(&declare, ":%s - [0:0]\n", chain)
				fmt.Fprintf(&remove, "-X %s\n", chain)
				chains++
			}
		} else if rule, ok := strings.CutPrefix(line, "-A "); ok {
			if chain, _, _ := strings.Cut(rule, " "); !ours(chain) && (ours(target(rule)) || clusterComment.MatchString(rule) || ofOurNetwork(rule)) {
				fmt.Fprintf(&unhook, "-D %s\n", rule)
			}
		}
	}
	return declare.String() + unhook.String() + remove.String(), chains
}
