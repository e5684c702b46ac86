//go:build linux

package agent

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/hoststate"
	"github.com/nodegate/nodegate/preflight/node"
)

// maintainHost begins or ends the maintenance of this host's own node. It writes nothing on the host, and so takes no lock
// there: the join that runs at boot neither waits for it nor learns of it.
func maintainHost(ctx context.Context, o Options, how MaintainOptions) (*cluster.Maintenance, error) {
	if err := host.NeedRoot(o.Settings); err != nil {
		return nil, err
	}
	return onHost(ctx, o, host.Shared, func(ctx context.Context, h *host.Host, t *cluster.Target) (_ *cluster.Maintenance, err error) {
		if h.Ledger.Cloned() {
			return nil, notOwnNode("it is a clone, or has new hardware")
		}
		m := &member{options: o, host: h, target: t}
		if m.found, err = h.Inventory(ctx); err != nil {
			return nil, err
		}
		if saved := h.Ledger.Join(); saved != nil && !saved.Left {
			m.join, m.isSaved = *saved, true
		}
		m.join.Node.Name = cmp.Or(m.join.Node.Name, hoststate.CertifiedName(m.found), cmp.Or(m.found.NodeNames...))
		how.Boot = m.found.Root.Text("/proc/sys/kernel/random/boot_id")
		// systemd keeps this file while a reboot is due, as after "shutdown -r +1".
		how.Rebooted = how.Rebooted || m.found.Root.Exists("/run/systemd/shutdown/scheduled")
		open := m.maintainerByToken
		if o.Settings.APIToken == "" {
			open = m.maintainerByKubelet
		}
		maintainer, err := open(ctx, how.MaintenanceTerms)
		if err != nil {
			return nil, err
		}
		return how.carryOut(ctx, maintainer)
	})
}

func notOwnNode(why string) error {
	return fault.Refused.New("maintenance-not-own-node", "this host is not shown to be a node: %s", why).
		Fix("Name the node after \"begin\" or \"end\", and give an API token.")
}

// maintainerByToken finds this host's node through Rancher.
func (m *member) maintainerByToken(ctx context.Context, terms cluster.MaintenanceTerms) (*cluster.Maintainer, error) {
	var saved *hoststate.SavedJoin
	if m.isSaved {
		saved = &m.join
	}
	ref := m.target.Ref(saved)
	ref.Own = true
	if err := m.open(ctx, ref); err != nil {
		return nil, err
	}
	_, own, err := m.cluster.FindOwn(ctx, cluster.IsSelf(m.cluster.Info, m.join.Node, m.host.Local(m.target.Settings), m.found.Connection, saved), false)
	if err != nil {
		return nil, err
	}
	if own == nil {
		return nil, notOwnNode("the cluster " + m.cluster.Info.Name + " does not list it")
	}
	if here, why := m.runsHere(*own); here == cluster.No || here == cluster.Unknown && !m.isSaved {
		return nil, notOwnNode("it has the files of " + own.Name() + ", but " + why)
	}
	return m.cluster.Maintainer(*own, terms), nil
}

// maintainerByKubelet reads the credentials of this host's kubelet.
func (m *member) maintainerByKubelet(_ context.Context, terms cluster.MaintenanceTerms) (*cluster.Maintainer, error) {
	// The Node's labels show a server too, but not while its API server is down.
	if m.join.Node.Server() {
		return nil, cluster.ErrServerNeedsToken
	}
	files := slices.Concat(m.found.Kubeconfigs(), m.found.RKE1Kubeconfigs())
	i := slices.IndexFunc(files, m.found.Root.Exists)
	if i < 0 {
		return nil, notOwnNode("it has no kubelet's credentials")
	}
	login, err := node.ReadLogin(m.found.Root, files[i], m.join.Node.Name)
	if err != nil {
		return nil, notOwnNode(err.Error())
	}
	if login.NodeName == "" {
		return nil, notOwnNode("nothing on it shows its Node's name")
	}
	return cluster.OwnMaintainer(m.target.Access(), login, terms), nil
}
