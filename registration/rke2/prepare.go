package rke2

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/preflight/role"
)

// This file changes the host to fit its plan, just before the installer runs.

// ensureAddress gives the node the address that was asked for, where Rancher has left it out of the plan.
func (i installer) ensureAddress(plan *node.Plan) error {
	all, err := network.Addresses()
	if err != nil {
		return err
	}
	// The distribution takes one address of the default route's card. It adds an IPv6 one only in a dual-stack cluster.
	var own []string
	if at := slices.IndexFunc(all, func(a network.Address) bool { return a.Default }); at >= 0 {
		own = append(own, all[at].Addr.String())
	}
	file, err := plan.EnsureAddress(i.root, i.node.Address, own, i.node.Has(role.ControlPlane))
	if file != "" && err == nil {
		i.log.Infof("Rancher's plan lacks the address %s, so %s makes it the node's external address", i.node.Address, file)
	}
	return err
}

// savedSuffix ends the name under which a host's own registries.yaml is kept.
const savedSuffix = ".before-rancher"

// keepRegistries warns of a hand-written registries.yaml that the plan will replace, and keeps a copy beside it.
func (i installer) keepRegistries(plan *node.Plan) error {
	for _, name := range slices.Sorted(maps.Keys(plan.Files)) {
		if path.Base(name) != "registries.yaml" {
			continue
		}
		own := i.root.Text(name)
		if own == "" || own == strings.TrimSpace(plan.Files[name]) || i.root.Exists(name+savedSuffix) {
			continue
		}
		if err := i.root.WriteFile(name+savedSuffix, []byte(own+"\n"), 0o600); err != nil {
			return err
		}
		i.log.Warnf("Rancher's plan replaces %s, so its mirrors and logins will not apply; set them in the cluster's registry settings "+
			"in Rancher. The file is kept as %s", name, name+savedSuffix)
	}
	return nil
}
