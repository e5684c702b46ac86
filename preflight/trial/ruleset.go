package trial

import (
	"context"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
)

// maxRules bounds the text of a firewall that is copied. A larger one, as on a busy node, would take seconds to load.
const maxRules = 256 << 10

// Ruleset is a copy of the host's firewall for one address family.
type Ruleset struct{ parts []rulesPart }

// rulesPart is some rules as text, and the command that loads them.
type rulesPart struct {
	text string
	load []string
}

var (
	iptablesTables = []string{"filter", "nat", "mangle", "raw", "security"}
	// ownerFlag marks a table that the kernel deletes when the program that loaded it ends. firewalld sets it.
	ownerFlag = regexp.MustCompile(`(?m)^\s*flags owner.*$`)
	turnsAway = regexp.MustCompile(`(?i)\b(drop|reject)\b`)
	// beyondLab matches rules that a copy would judge wrongly: those that ask a program, and those that go by the hardware
	// address of a peer or by the group, kind or bridge port of a card.
	beyondLab = regexp.MustCompile(`-j (NF)?QUEUE|-m (mac|physdev|devgroup) |\b(queue (num|to|flags)|ether [sd]addr|[io]if(group|kind))\b`)
	addresses = regexp.MustCompile(`[0-9a-f]*[.:][0-9a-f.:]+(/\d+)?`)
)

// ReadRuleset copies the rules of both backends of iptables, and of nftables. firewalld and ufw keep theirs in those.
func ReadRuleset(ctx context.Context, ipv6 bool) (*Ruleset, error) {
	program, family, familyName := "iptables", nftables.TableFamilyIPv4, "ip"
	if ipv6 {
		program, family, familyName = "ip6tables", nftables.TableFamilyIPv6, "ip6"
	}
	rules, size := &Ruleset{}, 0
	add := func(load []string, save ...string) error {
		text, err := run(ctx, "", save[0], save[1:]...)
		if size += len(text); size > maxRules {
			return errors.New("the firewall has too many rules")
		}
		if text != "" {
			rules.parts = append(rules.parts, rulesPart{ownerFlag.ReplaceAllString(text, ""), load})
		}
		return err
	}
	for _, backend := range backends(program) {
		if err := add([]string{backend + "-restore"}, backend+"-save"); err != nil {
			return nil, untried(err)
		}
	}
	saved := rules.text()
	if strings.Contains(saved, "--match-set") {
		if err := add([]string{"ipset", "restore"}, "ipset", "save"); err != nil {
			return nil, untried(err)
		}
		// The sets must be there before the rules that use them.
		slices.Reverse(rules.parts)
	}
	// A kernel without nftables has no tables.
	tables, _ := new(nftables.Conn).ListTables()
	for _, table := range tables {
		name := map[nftables.TableFamily]string{family: familyName, nftables.TableFamilyINet: "inet"}[table.Family]
		// iptables-nft shows a table of one of its names only if it understands all of it.
		copied := table.Family == family && slices.Contains(iptablesTables, table.Name) && strings.Contains(saved, "\n*"+table.Name+"\n")
		if name == "" || copied {
			continue
		}
		if err := add([]string{"nft", "--file", "-"}, "nft", "list", "table", name, table.Name); err != nil {
			return nil, untried(err)
		}
	}
	return rules, nil
}

func (r *Ruleset) text() string {
	var all strings.Builder
	for _, part := range r.parts {
		all.WriteString(part.text)
	}
	return all.String()
}

// Addresses returns one address of each host and network that the rules name.
func (r *Ruleset) Addresses() (named []netip.Addr) {
	for _, word := range addresses.FindAllString(r.text(), -1) {
		addr, _ := netip.ParseAddr(word)
		if prefix, err := netip.ParsePrefix(word); err == nil {
			if addr = prefix.Addr(); !prefix.IsSingleIP() {
				addr = addr.Next()
			}
		}
		if addr.IsGlobalUnicast() {
			named = append(named, addr)
		}
	}
	slices.SortFunc(named, netip.Addr.Compare)
	return slices.Compact(named)
}

// load puts the rules into the calling thread's network namespace, which must be a throw-away one.
func (r *Ruleset) load(ctx context.Context) error {
	for _, part := range r.parts {
		if _, err := run(ctx, part.text, part.load[0], part.load[1:]...); err != nil {
			return err
		}
	}
	return nil
}
