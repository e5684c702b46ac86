// Package podnet finds what a cluster's kube-proxy and network plugin have put into the kernel: routes, links,
// iptables chains, nftables tables, IPVS services and ipsets. It knows each by its exact name or form, and leaves
// whatever something else uses.
package podnet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Item is one thing that was found. Remove is nil if it has to stay, and Note then says why.
type Item struct {
	Name, Note string
	Remove     func(context.Context) error
	// NeedsReboot is set on an item that stays, and would act on a new cluster's packets until the host reboots.
	NeedsReboot bool
}

// whileBusy is for a call that fails only while another program is changing the same kernel state.
var whileBusy = retry.Policy{First: 20 * time.Millisecond, Max: 500 * time.Millisecond, Within: 5 * time.Second}

// Find lists the cluster's items in the order to remove them. Call it only where a cluster is known to have been.
func Find(ctx context.Context, users inventory.NetworkUsers) ([]Item, error) {
	links, err := readLinks()
	if err != nil {
		return nil, fmt.Errorf("listing links and routes: %w", err)
	}
	nft := readNftables()
	chains, setReferences := findIptables(ctx, nft, users.Plugins)
	sets, setsErr := readIPSets()
	// kube-ipvs0 and the ipsets show which IPVS services are kube-proxy's, so those services go first.
	services := findIPVS(links, sets)

	items := slices.Concat(services, links.routeItems(users), links.linkItems(users), chains, nft.items(users.Plugins))
	if setsErr != nil {
		items = append(items, Item{Name: "any ipsets of the cluster", Note: "they cannot be listed: " + setsErr.Error()})
	}
	return slices.Concat(items, ipsetItems(sets, setReferences, users.Plugins), nft.hostPortItems(), bpfItems(bpfMounts, users.Plugins)), nil
}

// Links lists the routes and links that have the names of a cluster's, without asking who uses them.
func Links() ([]Item, error) {
	links, err := readLinks()
	if err != nil {
		return nil, err
	}
	return append(links.routeItems(inventory.NetworkUsers{}), links.linkItems(inventory.NetworkUsers{})...), nil
}

// keptFor turns an item into one that stays, if there is a reason.
func (item Item) keptFor(reason string) Item {
	if reason != "" {
		return Item{Name: item.Name, Note: reason}
	}
	return item
}

// untilReboot returns an item that cannot be removed safely, and that only a reboot keeps from harming a new cluster.
func untilReboot(name, why string) Item { return Item{Name: name, Note: why, NeedsReboot: true} }
