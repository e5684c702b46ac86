//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/preflight/netcheck"
)

func netcheckVerb(v *verb) {
	v.Use, v.Short = "netcheck [ADDRESS[=ROLES]...]", "Test the cluster's ports and the path MTU between hosts"
	v.Long = "Before a cluster exists, start it on every host with the same list of peers. A peer without roles has them all.\n" +
		"With no list, it finds the nodes of a running cluster with an API token, and tests the way from this host to them."
	v.Example = "  nodegate netcheck 10.0.0.1=etcd,controlplane 10.0.0.2=worker 10.0.0.3=worker\n" +
		"  nodegate netcheck --server https://rancher.example.test --cluster prod --api-token-file api.token"
	v.Args = cobra.ArbitraryArgs
	v.takes(clusterFlags, versionFlag,
		rolesFlag.meaning("`LIST` of this host's roles, against a running cluster that it has not joined (default worker)"),
		timeoutFlag.meaning("wait up to `DURATION` for Rancher, or for netcheck to be started on the peers (default 2m)"))
	v.takesForce("listen on the cluster's ports although this host is or was a node")
	var how agent.NetcheckOptions
	flags := v.Flags()
	flags.StringVar(&how.PeersFile, "peers-file", "", "read more peers from `FILE`, where # starts a comment")
	flags.StringVar(&how.Self, "self", "", "the `PEER` that this host is, if no interface has its address")
	flags.StringVar(&how.Network.Distribution, "distribution", "",
		"test the ports of `NAME`: rke2, k3s or rke1 (default: the cluster's or the config's, else rke2)")
	flags.StringVar(&how.Network.CNI, "cni", "",
		"`LIST` of network plugins: calico, canal, cilium, flannel, weave, multus or none (default: the cluster's, else Rancher's default)")
	flags.StringVar(&how.Network.Backend, "backend", "",
		"the plugin's `MODE`: vxlan, host-gw, wireguard-native or ipsec for Flannel, geneve or native for Cilium, bgp for Calico")
	flags.BoolVar(&how.Network.WireGuard, "wireguard", false, "the pod network is encrypted with WireGuard")
	flags.BoolVar(&how.AllowUntested, "allow-untested", false, "exit 0 although something could not be tested, such as UDP to a running node")
	flags.StringSliceVar(&how.Network.Extra, "port", nil, "also test `PORT`, such as 30000/tcp, between all hosts; repeatable")
	runs(v, func(ctx context.Context, o agent.Options) (*netcheck.Report, error) {
		how.Peers = flags.Args()
		say := v.app.logWaits()
		return agent.Netcheck(retry.Listen(ctx, func(_ fault.Reason, what string) { say(what) }), o, how)
	}, (*table).network)
}

// network prints the matrix, and below it each gap with its rule.
func (t *table) network(r *netcheck.Report) {
	if slices.ContainsFunc(r.Paths, func(p netcheck.Path) bool { return p.From != r.Self }) {
		t.matrix(r)
	} else {
		// With one host's results, a matrix would be one very long line.
		t.row("FROM "+r.Self+" TO", "RESULT")
		for _, path := range r.Paths {
			t.row(path.To, matrixCell(path))
		}
	}
	for _, gap := range r.Gaps {
		t.row()
		t.row("Gap: " + gap.Observed)
		t.row("  " + gap.Remedy)
	}
	if len(r.NotTested)+len(r.Notes) > 0 {
		t.row()
	}
	for _, what := range r.NotTested {
		t.row("Not tested: " + what)
	}
	for _, note := range r.Notes {
		t.row("Note: " + note)
	}
}

func (t *table) matrix(r *netcheck.Report) {
	header := []string{`FROM \ TO`}
	for _, host := range r.Hosts {
		header = append(header, host.Name)
	}
	t.row(header...)
	cells := map[[2]string]string{}
	for _, path := range r.Paths {
		cells[[2]string{path.From, path.To}] = matrixCell(path)
	}
	for _, from := range r.Hosts {
		cells[[2]string{from.Name, from.Name}] = "-"
		row := []string{from.Name}
		for _, to := range r.Hosts {
			row = append(row, cmp.Or(cells[[2]string{from.Name, to.Name}], "?"))
		}
		t.row(row...)
	}
}

// matrixCell names a path's blocked ports, or else says how many of its ports are open, and gives its MTU.
func matrixCell(path netcheck.Path) string {
	var blocked []string
	open := 0
	for _, port := range path.Ports {
		if port.State == netcheck.Open {
			open++
		} else if port.State != netcheck.Untested {
			blocked = append(blocked, port.String())
		}
	}
	cell := fmt.Sprintf("%d of %d open", open, len(path.Ports))
	switch {
	case len(blocked) > 0:
		cell = "BLOCKED " + strings.Join(blocked, " ")
	case open == 0:
		return "?"
	case open == len(path.Ports):
		cell = "open"
	}
	switch {
	case path.MTUHole:
		return cell + ", MTU HOLE above " + strconv.Itoa(path.MTU)
	case path.MTU > 0:
		return cell + ", MTU " + strconv.Itoa(path.MTU)
	}
	return cell
}
