package podnet

import (
	"context"
	"errors"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// clusterTables lists the nftables tables that kube-proxy and the network plugins keep wholly to themselves.
var clusterTables = []struct {
	family nftables.TableFamily
	name   string
	plugin inventory.Plugin
}{
	{family: nftables.TableFamilyIPv4, name: "kube-proxy"},
	{family: nftables.TableFamilyIPv6, name: "kube-proxy"},
	{family: nftables.TableFamilyIPv4, name: "flannel-ipv4", plugin: inventory.Flannel},
	{family: nftables.TableFamilyIPv6, name: "flannel-ipv6", plugin: inventory.Flannel},
	{family: nftables.TableFamilyIPv4, name: "calico", plugin: inventory.Calico},
	{family: nftables.TableFamilyIPv6, name: "calico", plugin: inventory.Calico},
}

var familyNames = map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}

// nftRuleset is the kernel's nftables tables and chains, or the reason why they cannot be read.
type nftRuleset struct {
	tables []*nftables.Table
	chains []*nftables.Chain
	err    error
}

func readNftables() (r nftRuleset) {
	conn, err := nftables.New()
	if err == nil {
		r.tables, err = conn.ListTables()
	}
	if err == nil {
		r.chains, err = conn.ListChains()
	}
	if !isUnsupported(err) {
		r.err = err
	}
	return r
}

// isUnsupported reports whether the kernel lacks a netfilter subsystem, which then has nothing in it.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)
}

// lacks reports whether nftables is known to have no table of a family.
func (r nftRuleset) lacks(family nftables.TableFamily) bool {
	return r.err == nil && !slices.ContainsFunc(r.tables, func(t *nftables.Table) bool { return t.Family == family })
}

func (r nftRuleset) chainsOf(table *nftables.Table) (names []string) {
	for _, chain := range r.chains {
		if chain.Table.Family == table.Family && chain.Table.Name == table.Name {
			names = append(names, chain.Name)
		}
	}
	return names
}

// items lists the cluster's tables, each with its chains.
func (r nftRuleset) items(standalone map[inventory.Plugin]string) (items []Item) {
	if r.err != nil {
		return []Item{untilReboot("any nftables tables of the cluster", "they cannot be listed: "+r.err.Error())}
	}
	for _, table := range r.tables {
		for _, known := range clusterTables {
			if table.Family != known.family || table.Name != known.name {
				continue
			}
			name, chains := "the nftables table "+familyNames[table.Family]+" "+table.Name, r.chainsOf(table)
			item := Item{Name: name, Note: count(len(chains), "chain"), Remove: func(context.Context) error { return deleteTable(table) }}
			items = append(items, item.keptFor(standalone[known.plugin]))
			if standalone[known.plugin] != "" {
				continue
			}
			for _, chain := range chains {
				// The chain has gone with its table by the time that this is called.
				items = append(items, Item{Name: "the chain " + chain + " in " + name, Remove: func(context.Context) error { return nil }})
			}
		}
	}
	return items
}

func deleteTable(table *nftables.Table) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(table)
	if err := conn.Flush(); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// hostPortItems reports the host ports that the CNI plugins forward with nftables. A dead pod's would take the port from
// its successor. They cannot be removed, because Podman and nerdctl share the table and no rule names its network.
func (r nftRuleset) hostPortItems() (items []Item) {
	for _, chain := range r.chains {
		if chain.Table.Name != "cni_hostport" || chain.Name != "hostports" && chain.Name != "hostip_hostports" {
			continue
		}
		rules, err := new(nftables.Conn).GetRules(chain.Table, chain)
		if err != nil || slices.ContainsFunc(rules, forwardsPort) {
			name := "the host ports in the nftables chain " + familyNames[chain.Table.Family] + " cni_hostport " + chain.Name
			items = append(items, untilReboot(name, "a dead pod's cannot be told from another container's"))
		}
	}
	return items
}

func forwardsPort(rule *nftables.Rule) bool {
	return slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool {
		_, isNAT := e.(*expr.NAT)
		return isNAT
	})
}

// unseenChains reports the tables that have a cluster's iptables chain which iptables-save did not show. That happens
// if the host has no iptables, or one that is too old for the rules that the cluster's own copy wrote.
func (r nftRuleset) unseenChains(family ipFamily, seen []*ruleTable) (items []Item) {
	for _, table := range r.tables {
		if table.Family != family.nft || !slices.Contains([]string{"filter", "nat", "mangle", "raw"}, table.Name) ||
			slices.ContainsFunc(seen, func(t *ruleTable) bool { return t.name == table.Name }) {
			continue
		}
		hasClusterChain := slices.ContainsFunc(r.chainsOf(table), func(chain string) bool {
			return slices.ContainsFunc(ruleOwners, func(owner ruleOwner) bool { return owner.chains.MatchString(chain) })
		})
		if hasClusterChain {
			items = append(items, untilReboot("the cluster's chains in "+family.program+"-nft, table "+table.Name,
				"the host has no "+family.program+"-nft-save that can read them"))
		}
	}
	return items
}
