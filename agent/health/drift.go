//go:build linux

package health

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file holds the checks of nodegate's own settings and files.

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
