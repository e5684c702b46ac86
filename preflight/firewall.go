package preflight

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/preflight/trial"
)

func checkFirewall(ctx context.Context, s *Subject) Result {
	const remedy = "Open the cluster's ports and trust its pod and service ranges, or turn it off. nodegate does neither."
	var manager string
	switch {
	case inService(s.Host, "firewalld"):
		manager = "firewalld"
	case regexp.MustCompile(`(?m)^ENABLED=yes`).MatchString(s.Root.Text("/etc/ufw/ufw.conf")):
		manager = "ufw"
	}
	shut, sure, err := shutPorts(ctx, s)
	switch {
	case len(shut) > 0:
		return failedIf(sure, cmp.Or(manager, "the firewall")+" keeps other nodes from "+strings.Join(shut, ", ")+forwardingNote(ctx), remedy)
	case manager != "":
		return warned(manager+" is on, and its stock rules break pod networking", remedy)
	case !s.Root.Live():
		return passed("neither firewalld nor ufw is on")
	}
	// If the ports could not be tried, a rule that turns all input away is the best sign of trouble.
	if blocks := catchAlls(ctx, err != nil); len(blocks) > 0 {
		return warned("the firewall turns away whatever it does not list: "+strings.Join(blocks, "; "), remedy)
	}
	if err != nil {
		return passed("no firewall turns traffic away by default")
	}
	return passed("the firewall lets other nodes reach the ports of these roles")
}

func forwardingNote(ctx context.Context) string {
	if blocks := catchAlls(ctx, false); len(blocks) > 0 {
		return ", and stops the traffic of pods: " + strings.Join(blocks, "; ")
	}
	return ""
}

// inboundPorts returns the ports on which other nodes reach a node of these roles (rancher/rke2-docs, docs/install/requirements.md).
func inboundPorts(s *Subject) []port {
	ports := slices.DeleteFunc(portsOfRoles(s), func(p port) bool {
		servesAPI := s.has(role.ControlPlane) || s.isServer() && s.distribution() == k3s
		return p.protocol != "udp" && !slices.Contains([]uint64{2379, 2380, 9345, 10250}, p.number) && (p.number != 6443 || !servesAPI)
	})
	switch plugin := s.network().Plugin; {
	case plugin == "" && s.mayBe(rke2):
		// This is the tunnel of Calico, which is Rancher's default for RKE2.
		ports = append(ports, port{"udp", 4789, "the pod network", false})
	case plugin == "calico" && !s.RKE1:
		ports = append(ports, port{"tcp", 5473, "Calico's Typha", false})
	}
	return ports
}

// shutPorts tries each inbound port against a copy of the firewall, and describes those that are shut. sure means that the
// join would break. Otherwise the node still joins, if only as the cluster's single node or with pods that are cut off.
func shutPorts(ctx context.Context, s *Subject) (described []string, sure bool, err error) {
	var way trial.Way
	withAddresses(s, func(_ *Subject, _ []network.Address, used *network.Address) Result {
		if used != nil {
			way.Interface, way.To = used.Interface, used.Addr
		}
		return Result{}
	})
	if !mayTry(s.Root) || !way.To.IsValid() {
		return nil, false, trial.ErrUntried
	}
	rules, err := trial.ReadRuleset(ctx, way.To.Is6())
	if err != nil {
		return nil, false, err
	}
	server, fromServer := serverBy(s, way)
	if way.From = []netip.Addr{server}; !fromServer {
		way.From = likelyPeers(s, way.To, rules.Addresses())
	}
	ports := inboundPorts(s)
	var tried []trial.Port
	for _, p := range ports {
		tried = append(tried, trial.Port{UDP: p.protocol == "udp", Number: int(p.number)})
	}
	shut, err := rules.Shut(ctx, way, tried)
	if fromServer && len(shut) > 0 {
		// This answer may stop a join, so it is confirmed, in case a busy kernel was only slow.
		shut, err = rules.Shut(ctx, way, shut)
	}
	// While the plugin is not known, the port of one tunnel is enough.
	hasTunnel := slices.ContainsFunc(tried, func(p trial.Port) bool { return p.UDP && !slices.Contains(shut, p) })
	for i, p := range ports {
		if slices.Contains(shut, tried[i]) && (!tried[i].UDP || !hasTunnel) {
			described = append(described, fmt.Sprintf("%d/%s (%s)", p.number, p.protocol, p.user))
			// The members of etcd must reach a new one, or it never gets a vote.
			sure = sure || fromServer && p.number == 2380
		}
	}
	return described, sure, err
}

// serverBy returns the address of the node through which the plan joins this one, if that node's packets come this way.
func serverBy(s *Subject, way trial.Way) (server netip.Addr, ok bool) {
	if s.Plan == nil {
		return server, false
	}
	if u, err := url.Parse(s.Plan.Server); err == nil {
		server, _ = netip.ParseAddr(u.Hostname())
	}
	if server.BitLen() != way.To.BitLen() {
		return server, false
	}
	route, err := network.RouteTo(server)
	return server, err == nil && !route.Local && route.Interface == way.Interface
}

// likelyPeers returns addresses that other nodes may have: the one next to the node's, and those that the firewall names.
// The cluster's own ranges are left out, since a rule that trusts pods lets no node in.
func likelyPeers(s *Subject, own netip.Addr, named []netip.Addr) []netip.Addr {
	bytes := own.AsSlice()
	bytes[len(bytes)-1] ^= 1
	neighbour, _ := netip.AddrFromSlice(bytes)
	ranges := s.network().Or(node.DefaultRanges()).Ranges()
	return append(slices.DeleteFunc(named, func(addr netip.Addr) bool {
		inCluster := slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
		return inCluster || addr.BitLen() != own.BitLen() || addr == own || addr == neighbour
	}), neighbour)
}

// catchAlls lists what stops all forwarded traffic that no earlier rule has accepted, and all incoming traffic too if asked.
func catchAlls(ctx context.Context, input bool) []string {
	// Without the right to list the rules, or without iptables, there are none to judge.
	saved, _ := exec.CommandContext(ctx, "iptables-save", "-t", "filter").Output()
	return append(catchAllRules(string(saved), input), droppingChains(input)...)
}

var (
	catchAll = regexp.MustCompile(`(?m)^(-A (INPUT|FORWARD)( -m comment --comment ("[^"]*"|\S+))? -j (REJECT|DROP)|:INPUT DROP)`)
	// opensKubelet matches a rule that accepts the kubelet's port, or all that comes from some network.
	opensKubelet = regexp.MustCompile(`(?m)^-A \S+ (.*dports? \S*\b10250\b.*|-s \S+/([0-9]|[12][0-9]) )-j ACCEPT`)
)

// catchAllRules returns the rules in the output of iptables-save that stop all traffic which no earlier rule has accepted.
// The FORWARD chain's policy is not among them: Docker sets it to DROP, and the network plugins add rules that come before it.
func catchAllRules(saved string, input bool) []string {
	rules := catchAll.FindAllString(saved, -1)
	if !input || opensKubelet.MatchString(saved) {
		// The ports were tried, or somebody has opened the host for a cluster, so only a rule against forwarding is still in doubt.
		rules = slices.DeleteFunc(rules, func(rule string) bool { return strings.Contains(rule, "INPUT") })
	}
	for i, rule := range rules {
		rules[i] = "iptables " + strings.Replace(rule, ":INPUT", "-P INPUT", 1)
	}
	return rules
}

// droppingChains returns the nftables chains that drop incoming or forwarded traffic by default, apart from those of iptables.
// What iptables accepts for the cluster must pass these chains too.
func droppingChains(input bool) (found []string) {
	chains, _ := new(nftables.Conn).ListChains()
	for _, c := range chains {
		filters := c.Hooknum != nil && (input && *c.Hooknum == *nftables.ChainHookInput || *c.Hooknum == *nftables.ChainHookForward)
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
