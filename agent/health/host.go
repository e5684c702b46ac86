package health

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file holds the checks of the host itself.

func (l *look) address(context.Context) Check {
	join := l.join
	switch {
	case join == nil || !join.AddressWasLocal:
		// Only an address that was the host's own can be missed.
		return skipped("nodegate does not know the host to have joined with an address of its own")
	case !l.Settings.Root.Live():
		return unknown(notLive)
	}
	was, _, _ := strings.Cut(cmp.Or(join.Node.InternalAddress, join.LocalAddress), ",")
	if network.HasAddress(was) {
		return passed("the host still has %s", was)
	}
	return failed(node.AddressChanged.Reason, fmt.Sprintf("it joined as %s, which is on no interface now", was), node.AddressChanged.Remedy)
}

// certificateWarning is how long before its end a certificate is warned of. RKE2 and K3s renew one at a restart from 90 days before.
const certificateWarning = 30 * 24 * time.Hour

func (l *look) certificates(context.Context) Check {
	var soonest string
	var end time.Time
	for _, pattern := range l.setup.certificateFiles() {
		for _, file := range l.Settings.Root.Match(pattern) {
			// A file that holds no certificate, such as a key, is passed over.
			chain, err := cert.ParseCertsPEM([]byte(l.Settings.Root.Text(file)))
			if err == nil && (soonest == "" || chain[0].NotAfter.Before(end)) {
				soonest, end = file, chain[0].NotAfter
			}
		}
	}
	const remedy = "Rotate the cluster's certificates in Rancher. On RKE2 and K3s, a restart of the unit renews them too."
	date := end.UTC().Format(time.DateOnly)
	switch left := time.Until(end); {
	case soonest == "":
		return unknown("no certificate of the node could be read")
	case left <= 0:
		return failed("node-certificate-expired", soonest+" expired on "+date, remedy)
	case left < certificateWarning:
		return warned("node-certificate-expiring", soonest+" expires on "+date, remedy)
	}
	return passed("the first certificate to expire does so on %s", date)
}

func (l *look) drift(context.Context) Check {
	if l.join == nil {
		return skipped("nodegate does not know what this host registered as")
	}
	differences := host.DriftFromSettings(l.join.Node, l.Settings, l.Ledger.RandomName())
	if object := l.ownNode(); object.Presence == node.Exists {
		differences = append(differences, host.DriftFromNode(l.join.Node, object)...)
		if l.Settings.Root.Live() && len(object.InternalIPs) > 0 && !slices.ContainsFunc(object.InternalIPs, network.HasAddress) {
			differences = append(differences, "the Node has the address "+object.InternalIPs[0]+", which is on no interface")
		}
	}
	if len(differences) > 0 {
		return warned(host.DriftReason, strings.Join(differences, "; "),
			"Change labels and taints on the Node itself. Another name, address or role takes a leave and a new join.")
	}
	return passed("the name, the addresses, the labels and the taints are as registered")
}

func (l *look) quarantines(context.Context) Check {
	if _, err := os.ReadDir(l.Settings.Root.Literal(state.Quarantines)); os.IsPermission(err) {
		return unknown("only root can see them")
	}
	kept := l.Settings.Root.Match(state.Quarantines + "/*")
	if len(kept) == 0 {
		return passed("no quarantine is on the disk")
	}
	return warned("quarantine-kept",
		fmt.Sprintf("%s holds an earlier cluster's data or keys (quarantines: %d, the first: %s)", state.Quarantines, len(kept), path.Base(kept[0])),
		"Delete them once you are sure that nobody needs them.")
}
