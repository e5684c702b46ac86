package podnet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"

	"github.com/nodegate/nodegate/preflight/inventory"
)

const iptablesTimeout = 2 * time.Minute

// ipFamily is IPv4 or IPv6, as iptables knows it.
type ipFamily struct {
	program string
	nft     nftables.TableFamily
	// legacyTables is the file that lists the tables of the legacy backend.
	legacyTables string
}

var ipFamilies = []ipFamily{
	{program: "iptables", nft: nftables.TableFamilyIPv4, legacyTables: "/proc/net/ip_tables_names"},
	{program: "ip6tables", nft: nftables.TableFamilyIPv6, legacyTables: "/proc/net/ip6_tables_names"},
}

// findIptables lists the cluster's chains and rules. It looks in both backends, because a cluster's containers may have
// used another one than the host does. It also counts how often the rules that will go refer to each ipset.
func findIptables(ctx context.Context, nft nftRuleset, standalone map[inventory.Plugin]string) ([]Item, map[string]uint32) {
	var items []Item
	setReferences := map[string]uint32{}
	for _, family := range ipFamilies {
		legacy, err := os.ReadFile(family.legacyTables)
		hasLegacy := len(legacy) > 0 || err != nil && !os.IsNotExist(err)
		programs := family.programs()
		if hasLegacy && !slices.Contains(programs, family.program+"-legacy") && !slices.Contains(programs, family.program) {
			items = append(items, untilReboot("any rules of the cluster in "+family.program+"-legacy",
				"the host has no "+family.program+"-legacy-save to read them"))
		}
		var seen []*ruleTable
		for _, program := range programs {
			// A backend with no tables has no rules. The kernel may lack it altogether, and its program would then fail.
			if strings.HasSuffix(program, "-legacy") && !hasLegacy || strings.HasSuffix(program, "-nft") && nft.lacks(family.nft) ||
				!hasLegacy && nft.lacks(family.nft) {
				continue
			}
			saved, err := run(ctx, "", program+"-save")
			if err != nil {
				items = append(items, untilReboot("any rules of the cluster in "+program, "they cannot be read: "+err.Error()))
				continue
			}
			for _, table := range parseSaved(saved) {
				removal := table.planRemoval(standalone)
				removal.countSetReferences(setReferences)
				items = append(items, removal.items(program)...)
				if !strings.HasSuffix(program, "-legacy") {
					seen = append(seen, table)
				}
			}
		}
		items = append(items, nft.unseenChains(family, seen)...)
	}
	return items, setReferences
}

// programs returns the installed programs for both backends, or else the plain program, whose backend is unknown.
func (f ipFamily) programs() (found []string) {
	for _, program := range []string{f.program + "-nft", f.program + "-legacy", f.program} {
		if _, err := exec.LookPath(program + "-save"); err == nil && (program != f.program || found == nil) {
			found = append(found, program)
		}
	}
	return found
}

// items lists each rule and chain of a removal. They all go in one transaction, which the first Remove carries out.
func (r removal) items(program string) (items []Item) {
	done := false
	remove := func(ctx context.Context) error {
		if done {
			return nil
		}
		// Another program may hold the xtables lock, and old versions have no flag to wait for it.
		err := whileBusy.Do(ctx, func() error {
			_, err := run(ctx, r.script(), program+"-restore", "--noflush")
			return err
		})
		done = err == nil
		return err
	}
	where := " in " + program + ", table " + r.table.name
	for _, rule := range r.rules {
		items = append(items, Item{Name: "the rule -A " + rule.text + where, Remove: remove})
	}
	for _, chain := range r.chains {
		items = append(items, Item{Name: "the chain " + chain + where, Note: count(len(r.table.rules[chain]), "rule"), Remove: remove})
	}
	for _, chain := range r.table.chains {
		if reason := r.kept[chain]; reason != "" {
			items = append(items, Item{Name: "the chain " + chain + where, Note: reason})
		}
	}
	return items
}

func count(n int, noun string) string {
	if n == 1 {
		return "with its 1 " + noun
	}
	return fmt.Sprintf("with its %d %ss", n, noun)
}

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, iptablesTimeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(stderr.String()))
	}
	return string(out), nil
}
