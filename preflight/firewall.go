package preflight

import (
	"context"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
)

func checkFirewall(ctx context.Context, s *Subject) Result {
	const remedy = "Open the cluster's ports and trust its pod and service ranges, or turn it off. nodegate does neither. " +
		"\"nodegate netcheck\" shows which ports are shut."
	switch {
	case inService(s.Host, "firewalld"):
		return warned("firewalld is on, and its stock rules break pod networking", remedy)
	case regexp.MustCompile(`(?m)^ENABLED=yes`).MatchString(s.Root.Text("/etc/ufw/ufw.conf")):
		return warned("ufw is on", remedy)
	case !s.Root.Live():
		return passed("neither firewalld nor ufw is on")
	}
	// Without the right to list the rules, or without iptables, there are none to judge.
	saved, _ := exec.CommandContext(ctx, "iptables-save", "-t", "filter").Output()
	if blocks := append(catchAllRules(string(saved)), droppingChains()...); len(blocks) > 0 {
		return warned("the firewall turns away whatever it does not list: "+strings.Join(blocks, "; "), remedy)
	}
	return passed("no firewall turns traffic away by default")
}

var (
	catchAll = regexp.MustCompile(`(?m)^(-A (INPUT|FORWARD)( -m comment --comment ("[^"]*"|\S+))? -j (REJECT|DROP)|:INPUT DROP)`)
	// opensKubelet matches a rule that accepts the kubelet's port, or all that comes from some network.
	opensKubelet = regexp.MustCompile(`(?m)^-A \S+ (.*dports? \S*\b10250\b.*|-s \S+/([0-9]|[12][0-9]) )-j ACCEPT`)
)

// catchAllRules returns the rules in the output of iptables-save that stop all traffic which no earlier rule has accepted.
// The FORWARD chain's policy is not among them: Docker sets it to DROP, and the network plugins add rules that come before it.
func catchAllRules(saved string) []string {
	rules := catchAll.FindAllString(saved, -1)
	if opensKubelet.MatchString(saved) {
		// Somebody has opened the host for a cluster, so only a rule against forwarding is still in doubt.
		rules = slices.DeleteFunc(rules, func(rule string) bool { return strings.Contains(rule, "INPUT") })
	}
	for i, rule := range rules {
		rules[i] = "iptables " + strings.Replace(rule, ":INPUT", "-P INPUT", 1)
	}
	return rules
}

// droppingChains returns the nftables chains that drop incoming or forwarded traffic by default, apart from those of iptables.
// What iptables accepts for the cluster must pass these chains too.
func droppingChains() (found []string) {
	chains, _ := new(nftables.Conn).ListChains()
	for _, c := range chains {
		filters := c.Hooknum != nil && (*c.Hooknum == *nftables.ChainHookInput || *c.Hooknum == *nftables.ChainHookForward)
		isIP := c.Table.Family == nftables.TableFamilyINet || c.Table.Family == nftables.TableFamilyIPv4
		if filters && isIP && c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop && c.Name != "INPUT" && c.Name != "FORWARD" {
			found = append(found, "the nftables chain "+c.Table.Name+" "+c.Name+" has the policy drop")
		}
	}
	return found
}

var brokenIptables = regexp.MustCompile(`v1\.8\.[0-3] \(nf_tables\)`)

func checkIptables(ctx context.Context, s *Subject) Result {
	switch {
	case !s.Root.Exists("/usr/bin"):
		return unreadable("/usr/bin")
	case !hasProgram(s.Root, "iptables"):
		return warned("iptables is not installed, which breaks host ports and some network plugins", "Install it.")
	case !s.Root.Live():
		return passed("iptables is installed")
	}
	out, err := exec.CommandContext(ctx, "iptables", "--version").Output()
	version := strings.TrimSpace(string(out))
	switch {
	case err != nil:
		return unproven(err.Error())
	case brokenIptables.MatchString(version):
		return warned(version+" adds rules twice", "Upgrade to 1.8.4 or later, or switch to iptables-legacy.")
	}
	return passed("%s", version)
}
