package podnet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// This file decides which iptables chains and rules are a cluster's. It works on text alone.

// ruleOwner is a part of a cluster that writes iptables rules.
type ruleOwner struct {
	// plugin is empty for the parts that never run without Kubernetes.
	plugin inventory.Plugin
	// chains matches the chains that are known to be its own.
	chains *regexp.Regexp
	// prefix starts the names of its other chains. Such a chain counts only if one of the cluster's chains jumps to it.
	prefix string
	// comments matches the whole comment of the rules that it puts straight into built-in chains.
	comments *regexp.Regexp
}

var calicoComment = exactly(`cali:[\w-]{16}`)

var ruleOwners = []ruleOwner{
	{
		// These are kube-proxy, the kubelet and the network policy controller that K3s takes from kube-router.
		// The chains of a service, endpoint, pod or policy end in 16 characters of a base32 hash.
		chains: exactly(`KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|POSTROUTING|FORWARD|FIREWALL|MARK-MASQ|MARK-DROP|HOSTPORTS|` +
			`PROXY-FIREWALL|PROXY-CANARY|KUBELET-CANARY|IPTABLES-HINT|` +
			`NODE-PORT|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|IPVS-FILTER|IPVS-OUT-FILTER|` +
			`ROUTER-(INPUT|FORWARD|OUTPUT)|NWPLCY-(DEFAULT|COMMON|TAIL)|(SVC|SVL|EXT|FW|XLB|SEP|HP|NWPLCY|POD-FW)-[A-Z2-7]{16})`),
		prefix: "KUBE-",
		comments: exactly(`(KUBE-ROUTER )?rule to explicitly ACCEPT traffic that comply to network policies|` +
			`NodeLocal DNS Cache: (skip conntrack|allow DNS traffic)`),
	},
	{
		plugin: inventory.Calico, prefix: "cali-", comments: calicoComment,
		chains: exactly(`cali-(INPUT|OUTPUT|FORWARD|PREROUTING|POSTROUTING|[ft]w-cali[0-9a-f]{11}|pr[io]-(kns|ksa)\..+)`),
	},
	{
		plugin: inventory.Cilium, prefix: "CILIUM_", comments: exactly(`cilium-xfrm-notrack:`),
		chains: exactly(`(OLD_)?CILIUM_(INPUT|OUTPUT|FORWARD|TRANSIENT_FORWARD|POST|POST_KUBE|(PRE|POST|OUTPUT)_(raw|nat|mangle))`),
	},
	{plugin: inventory.Flannel, prefix: "FLANNEL-", chains: exactly(`FLANNEL-(FWD|POSTRTG)`), comments: exactly(`flanneld (forward|masq)`)},
	{
		plugin: inventory.Weave, prefix: "WEAVE-",
		chains: exactly(`WEAVE(-CANARY|-EXPOSE|-IPSEC-(IN|OUT)(-MARK)?|-NPC(-DEFAULT|-INGRESS|-EGRESS(-ACCEPT|-CUSTOM|-DEFAULT)?)?)?`),
	},
}

// The CNI plugins' chains are shared with Podman and nerdctl. The comment of each container's rule names its network.
const hostPortChain = "CNI-HOSTPORT-DNAT"

var (
	sharedCNIChains = []string{hostPortChain, "CNI-HOSTPORT-SETMARK", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SNAT"}
	containerChain  = regexp.MustCompile(`^CNI-(DN-|SN-)?[0-9a-f]+$`)
	cniComment      = regexp.MustCompile(`^(?:[ds]nat )?name: "([^"]+)" id: "`)

	ruleWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)
)

// rule is one line of iptables-save.
type rule struct {
	// text is the line without its leading "-A ".
	text                   string
	chain, target, comment string
	sets                   []string
	// selective is set if the rule picks packets by address, protocol or interface.
	selective bool
}

// ruleTable is one table of iptables-save.
type ruleTable struct {
	name    string
	chains  []string
	builtIn map[string]bool
	rules   map[string][]rule
}

func parseSaved(saved string) (tables []*ruleTable) {
	table := &ruleTable{builtIn: map[string]bool{}, rules: map[string][]rule{}}
	for line := range strings.SplitSeq(saved, "\n") {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table = &ruleTable{name: line[1:], builtIn: map[string]bool{}, rules: map[string][]rule{}}
			tables = append(tables, table)
		case strings.HasPrefix(line, ":") && len(fields) > 1:
			// Only a built-in chain has a policy.
			table.chains = append(table.chains, fields[0][1:])
			table.builtIn[fields[0][1:]] = fields[1] != "-"
		case strings.HasPrefix(line, "-A ") && len(fields) > 1:
			table.rules[fields[1]] = append(table.rules[fields[1]], parseRule(line[len("-A "):]))
		}
	}
	return tables
}

// parseRule splits a rule into words as iptables-restore does, so that text inside a comment is never taken for an option.
func parseRule(text string) rule {
	words := ruleWord.FindAllString(text, -1)
	r := rule{text: text, chain: words[0]}
	for i := 1; i+1 < len(words); i++ {
		switch value := words[i+1]; words[i] {
		case "-j", "-g":
			r.target = value
		case "--comment":
			// Calico gives a rule several comments, of which its own is the first.
			if r.comment == "" {
				r.comment = strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(value, `"`), `"`), `\"`, `"`)
			}
		case "--match-set", "--add-set", "--del-set":
			r.sets = append(r.sets, value)
		case "-s", "-d", "-p", "-i", "-o":
			r.selective = true
		default:
			continue
		}
		i++
	}
	return r
}

// removal is the cluster's part of one table.
type removal struct {
	table *ruleTable
	// chains go with all their rules.
	chains []string
	// rules are the cluster's rules in chains that stay.
	rules []rule
	// kept gives the reason for each chain that has a cluster's name but stays.
	kept map[string]string
}

// planRemoval finds the cluster's part of the table. standalone holds the plugins whose rules must stay, with the reason.
func (t *ruleTable) planRemoval(standalone map[inventory.Plugin]string) removal {
	r := removal{table: t, kept: map[string]string{}}
	ours := t.clusterChains(standalone, r.kept)
	var foreignJumps []rule
	for _, chain := range t.chains {
		for _, rule := range t.rules[chain] {
			switch {
			case ours[chain]:
			case t.isClusterRule(rule, ours, standalone):
				r.rules = append(r.rules, rule)
			case ours[rule.target]:
				foreignJumps = append(foreignJumps, rule)
			}
		}
	}
	// A chain that someone else's rule jumps to must stay, and so must every chain that it leads to.
	for _, jump := range foreignJumps {
		t.walk(jump.target, func(chain string) bool {
			if !ours[chain] {
				return false
			}
			ours[chain], r.kept[chain] = false, "a rule that is not the cluster's leads to it: -A "+jump.text
			return true
		})
	}
	for _, chain := range t.chains {
		if ours[chain] {
			r.chains = append(r.chains, chain)
		}
	}
	return r
}

// walk visits a chain, and goes on to the chains that it jumps to if visit returns true.
func (t *ruleTable) walk(chain string, visit func(chain string) bool) {
	if visit(chain) {
		for _, rule := range t.rules[chain] {
			t.walk(rule.target, visit)
		}
	}
}

// clusterChains returns the chains that the cluster made. It notes the chains of standalone plugins in kept.
func (t *ruleTable) clusterChains(standalone map[inventory.Plugin]string, kept map[string]string) map[string]bool {
	ours := map[string]bool{}
	for _, chain := range t.chains {
		for _, owner := range ruleOwners {
			if !t.isKnownChain(chain, owner) {
				continue
			}
			if reason := standalone[owner.plugin]; reason != "" {
				kept[chain] = reason
				continue
			}
			t.walk(chain, func(next string) bool {
				isNew := !ours[next] && (next == chain || strings.HasPrefix(next, owner.prefix))
				ours[next] = ours[next] || isNew
				return isNew
			})
		}
		for _, rule := range t.rules[chain] {
			if isPodRule(rule, standalone) && containerChain.MatchString(rule.target) {
				ours[rule.target] = true
			}
		}
	}
	sharedInUse := slices.ContainsFunc(t.rules[hostPortChain], func(r rule) bool { return !isPodRule(r, standalone) }) ||
		slices.ContainsFunc(t.chains, func(chain string) bool { return strings.HasPrefix(chain, "CNI-DN-") && !ours[chain] })
	for _, chain := range sharedCNIChains {
		ours[chain] = !sharedInUse
	}
	return ours
}

// isKnownChain reports whether a chain's name shows that it is the owner's. Calico's chains have too many
// names to list, but Calico signs every rule in them with a hash.
func (t *ruleTable) isKnownChain(chain string, owner ruleOwner) bool {
	signed := owner.plugin == inventory.Calico && strings.HasPrefix(chain, owner.prefix) && len(t.rules[chain]) > 0 &&
		!slices.ContainsFunc(t.rules[chain], func(r rule) bool { return !calicoComment.MatchString(r.comment) })
	return signed || owner.chains.MatchString(chain)
}

// isPodRule reports whether a CNI plugin made the rule for a container on one of a cluster's networks.
func isPodRule(r rule, standalone map[inventory.Plugin]string) bool {
	m := cniComment.FindStringSubmatch(r.comment)
	if m == nil {
		return false
	}
	plugin, known := inventory.PodNetworks[m[1]]
	return known && standalone[plugin] == ""
}

// isClusterRule reports whether the cluster put a rule into a chain that is not the cluster's own.
func (t *ruleTable) isClusterRule(r rule, ours map[string]bool, standalone map[inventory.Plugin]string) bool {
	if isPodRule(r, standalone) && (t.builtIn[r.chain] || slices.Contains(sharedCNIChains, r.chain)) {
		return true
	}
	if !t.builtIn[r.chain] {
		return false
	}
	// A cluster sends all packets into its chains, so a jump for only some is an operator's. Weave alone names its bridge.
	known := slices.Contains(sharedCNIChains, r.target) ||
		slices.ContainsFunc(ruleOwners, func(owner ruleOwner) bool { return owner.chains.MatchString(r.target) })
	if known && ours[r.target] && (!r.selective || strings.HasPrefix(r.target, "WEAVE")) {
		return true
	}
	return slices.ContainsFunc(ruleOwners, func(owner ruleOwner) bool {
		return owner.comments != nil && owner.comments.MatchString(r.comment) && standalone[owner.plugin] == ""
	})
}

// script returns the input for "iptables-restore --noflush". It names each chain and rule and never flushes
// the table, so rules that others add meanwhile are safe.
func (r removal) script() string {
	var script strings.Builder
	fmt.Fprintf(&script, "*%s\n", r.table.name)
	for _, chain := range r.chains {
		// Declaring a chain empties it, which it must be before it can be deleted.
		fmt.Fprintf(&script, ":%s - [0:0]\n", chain)
	}
	for _, rule := range r.rules {
		fmt.Fprintf(&script, "-D %s\n", rule.text)
	}
	for _, chain := range r.chains {
		fmt.Fprintf(&script, "-X %s\n", chain)
	}
	return script.String() + "COMMIT\n"
}

// countSetReferences adds up how often the rules that will go refer to each ipset.
func (r removal) countSetReferences(references map[string]uint32) {
	going := slices.Clone(r.rules)
	for _, chain := range r.chains {
		going = append(going, r.table.rules[chain]...)
	}
	for _, rule := range going {
		for _, set := range rule.sets {
			references[set]++
		}
	}
}
