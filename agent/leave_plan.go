//go:build linux

package agent

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
)

const notThatNode = "To clean a clone, run \"nodegate clean --force\", which changes nothing in the cluster. " +
	"If this host is that node after all, run \"nodegate remove\" with its name first."

// planDeparture finds this host's node, and plans its removal. The plan is empty if an earlier run has finished that.
func (m *member) planDeparture(ctx context.Context) ([]cluster.Step, error) {
	join := m.join
	// A boot between two runs may have marked the host as left before the cluster had recovered. It then still has its locks.
	if join.Left && !slotsOf(m.host, m.target).HoldsEtcd() {
		return nil, nil
	}
	started := m.found.Has(inventory.Kubelet) || m.found.Distribution() != "" || m.found.HasEtcdData()
	d := cluster.Departure{
		Node: rancher.Node{NodeName: join.Node.Name}, Gone: true, Host: m.host.Ledger.ID(), Verb: lease.Leave, HoldsSlot: join.EtcdSlot != "",
		Started: cluster.Known(started), EtcdData: cluster.Known(m.found.HasEtcdData()), Journal: leaveJournal{m.host.Ledger, m},
		Verify: func(node rancher.Node) error { return m.refuseOwn(node, started) },
	}
	isOwnMachine := cluster.IsSelf(m.cluster.Info, join.Node, m.host.Local(m.target.Settings), m.found.Connection, &join)
	seen, own, err := m.cluster.FindOwn(ctx, func(n rancher.Node) bool {
		// A Machine whose Node was never Ready leaves that Node behind.
		leftBehind := join.Leaving && n.Machine == "" && n.MachineUID != "" && strings.EqualFold(n.Name(), join.Node.Name)
		if leftBehind {
			here, _ := m.runsHere(n)
			return here == cluster.Yes
		}
		return isOwnMachine(n)
	}, join.Deleted && !started)
	switch {
	case err != nil:
		return nil, err
	case own != nil:
		d.Node, d.Gone = *own, false
	case !join.Left && (!join.Leaving || join.ClusterRef() == ""):
		// A missing node counts as deleted only in the very cluster that an earlier run began to leave.
		err = fault.Refused.New("node-not-listed", "the cluster %s does not list this host, %s", m.cluster.Info.Name, join.Node.Name).
			Fix("If it was deleted, use: nodegate clean. If it registered with an address that is not its own, give that as --address.")
	}
	if err != nil {
		return nil, err
	}
	return m.cluster.Plan(ctx, seen, []cluster.Departure{d}, m.options.terms())
}

// refuseOwn refuses a leave for what only the host can know about its node.
func (m *member) refuseOwn(node rancher.Node, started bool) error {
	// A clone has its original's files, so those do not show which of the two the node is. The saved join does, by the
	// machine that it was made on.
	if here, why := m.runsHere(node); here == cluster.No || here == cluster.Unknown && !m.isSaved {
		return fault.Refused.New("leave-on-clone", "this host has the files of the node %s, but may be a clone: %s", node.Name(), why).Fix(notThatNode)
	}
	if node.Server() && (started || !node.Pending()) && m.join.Leased && !m.target.Settings.Lease.Enabled() && !m.options.ForceLeave {
		return fault.Refused.New("lease-missing", "this host joined with a lease store, and none is configured now, so hosts with no API token would not wait for it").
			Fix("A systemd credential is seen only by the unit, so give it as NODEGATE_LEASE_TOKEN_FILE. To leave under the cluster's lock alone, use --force.")
	}
	return nil
}

// runsHere says whether a node's kubelet runs on this host, by the hardware and the addresses that the cluster has for it.
// why explains any answer but yes.
func (m *member) runsHere(node rancher.Node) (here cluster.Fact, why string) {
	equals := func(reported, file string) cluster.Fact {
		own := m.found.Root.Text(file)
		if reported == "" || own == "" {
			return cluster.Unknown
		}
		return cluster.Known(strings.EqualFold(reported, own))
	}
	var hardware, system cluster.Fact
	if node.Kube != nil {
		info := node.Kube.Status.NodeInfo
		hardware, system = equals(info.SystemUUID, "/sys/class/dmi/id/product_uuid"), equals(info.MachineID, "/etc/machine-id")
	}
	local := m.host.Local(m.target.Settings)
	addresses := addressesOf(node)
	// A clone has its original's settings and saved join, so the addresses in those prove little. They are used only if the kubelet
	// has reported no address, which would have to be on an interface of this host.
	byInterface := m.found.Root.Live() && node.Kube != nil && node.Kube.InternalIP() != ""
	hasAddress := slices.ContainsFunc(addresses, func(address string) bool {
		behindNAT := m.isSaved && !m.join.AddressWasLocal && address == m.join.Node.Address
		return network.HasAddress(address) || !byInterface && (address == local.Address || behindNAT)
	})
	switch {
	case hardware == cluster.No:
		return cluster.No, "that node's kubelet reports another hardware UUID"
	case hardware == cluster.Yes && system == cluster.Yes:
		// Either alone can be shared: containers have their host's hardware, and clones often keep the machine id.
		return cluster.Yes, ""
	case len(addresses) > 0:
		return cluster.Known(hasAddress), "it has none of that node's addresses (" + strings.Join(addresses, ", ") + ")"
	}
	return cluster.Unknown, "the cluster has no address or hardware of that node to compare it with"
}

func addressesOf(node rancher.Node) []string {
	addresses := []string{node.IPAddress, node.CustomConfig.Address, node.CustomConfig.InternalAddress}
	if node.Kube != nil {
		for _, a := range node.Kube.Status.Addresses {
			if strings.HasSuffix(a.Type, "IP") {
				addresses = append(addresses, a.Address)
			}
		}
	}
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == "" })
}

// leaveJournal keeps a leave's progress in the state file.
type leaveJournal struct {
	ledger *state.Ledger
	member *member
}

func (j leaveJournal) Begin() error {
	m := j.member
	if !m.isSaved {
		if err := j.ledger.Commit(state.ConfirmMember(m.join)); err != nil {
			return err
		}
	}
	return j.ledger.Commit(state.BeginLeaving(hoststate.NodeIdentity(m.found), m.cluster.Info.ID))
}

func (j leaveJournal) Abort() error {
	if join := j.ledger.Join(); join == nil || !join.Leaving {
		return nil
	}
	return j.ledger.Commit(state.AbortLeaving())
}

func (j leaveJournal) Holding(held cluster.Locks) error {
	join := j.ledger.Join()
	if join == nil {
		return nil
	}
	if !cluster.KeepsEtcdSlots(j.member.target.Settings) {
		// A run with no lease store has not seen the etcd slot, so what is saved about that stands.
		held.Slot = join.EtcdSlot
	}
	return j.ledger.SetLocks(held.Slot, held.ClusterID)
}

func (j leaveJournal) Deleted() error { return j.ledger.Commit(state.MarkDeleted()) }

func (j leaveJournal) Finished() error {
	// Somebody else may have removed the node before this run had begun, and so before it had saved a join.
	if !j.member.isSaved {
		if err := j.Begin(); err != nil {
			return err
		}
	}
	return j.ledger.Commit(state.FinishLeaving(hoststate.NodeIdentity(j.member.found)))
}
