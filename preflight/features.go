package preflight

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/trial"
)

// This file tries the features of the kernel that K3s lists as necessary (k3s-io/k3s, contrib/util/check-config.sh), which
// RKE2 shares. The checks of cgroups, modules and the snapshotter have the rest of that list.

// feature is something that a node needs of the kernel.
type feature struct {
	name string
	// module is the module that trying the feature would load, if any.
	module string
	// sure is false if the cluster may do without the feature.
	sure bool
	try  func() error
}

func features(ctx context.Context, s *Subject) []feature {
	n, attrs := s.network(), netlink.NewLinkAttrs()
	attrs.Name = "trial0"
	// Only K3s's settings show how pods are connected. The other plugins take that from their charts.
	flannel := s.distribution() == k3s && n.Plugin == "flannel"
	link := func(l netlink.Link, sure bool) feature {
		return feature{l.Type() + " links", l.Type(), sure, func() error { return trial.Link(l) }}
	}
	// A cluster can replace kube-proxy, or run it with nftables, so a rule is never sure to be needed.
	rule := func(name, module, table, text string) feature {
		return feature{"iptables' " + name, module, false, func() error { return trial.Rule(ctx, "iptables", table, text) }}
	}
	present := func(there bool) func() error {
		return func() error { return map[bool]error{false: errors.ErrUnsupported}[there] }
	}
	_, noSeccomp := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	all := []feature{
		{"namespaces for pods", "", true, trial.Namespaces},
		{"seccomp", "", !s.RKE1, present(!errors.Is(noSeccomp, unix.EINVAL))},
		{"POSIX message queues", "", true, present(hasFileSystem(s.Root, "mqueue") || !s.Root.Exists("/proc/filesystems"))},
		{"keyrings", "", false, present(s.Root.Exists("/proc/sys/kernel/keys"))},
		{"device filters for cgroup v2 (CONFIG_CGROUP_BPF)", "", false, trial.DeviceFilters},
		link(&netlink.Veth{LinkAttrs: attrs, PeerName: "trial1"}, n.Plugin != "" && n.Plugin != "none" && n.Plugin != "cilium"),
		link(&netlink.Bridge{LinkAttrs: attrs}, flannel),
		rule("comment match", "xt_comment", "filter", "-A INPUT -m comment --comment trial"),
		rule("conntrack match", "xt_conntrack", "filter", "-A INPUT -m conntrack --ctstate NEW"),
		rule("addrtype match", "xt_addrtype", "filter", "-A INPUT -m addrtype --dst-type LOCAL"),
		rule("multiport match", "xt_multiport", "filter", "-A INPUT -p tcp -m multiport --dports 1,2"),
		rule("statistic match", "xt_statistic", "filter", "-A INPUT -m statistic --mode random --probability 0.5"),
		rule("MARK target", "xt_mark", "filter", "-A INPUT -j MARK --or-mark 0x4000"),
		rule("REJECT target", "ipt_REJECT", "filter", "-A INPUT -j REJECT"),
		rule("DNAT target", "xt_nat", "nat", "-A OUTPUT -j DNAT --to-destination 192.0.2.1"),
		// The module of this target has had two names, and modprobe knows both by the older one.
		rule("MASQUERADE target", "ipt_MASQUERADE", "nat", "-A POSTROUTING -j MASQUERADE"),
	}
	switch {
	case n.Backend == "wireguard-native":
		all = append(all, link(&netlink.Wireguard{LinkAttrs: attrs}, flannel))
	case n.Plugin != "none" && (n.Backend == "" || n.Backend == "vxlan"):
		all = append(all, link(&netlink.Vxlan{LinkAttrs: attrs, VxlanId: 1}, flannel && n.Backend == "vxlan"))
	}
	return all
}

var loadsFile = regexp.MustCompile(`(?m)^insmod `)

// wouldLoad reports whether using a module would load it now. A module stays loaded, so check leaves such a feature
// untried, and takes it that the feature is there. A join with a plan is about to have it loaded anyway.
func wouldLoad(ctx context.Context, s *Subject, module string) bool {
	if module == "" || s.Plan != nil || s.Root.Exists("/sys/module/"+module) {
		return false
	}
	steps, err := loadingSteps(ctx, s.Root, module)
	return err == nil && loadsFile.MatchString(steps)
}

func checkFeatures(ctx context.Context, s *Subject) Result {
	if !s.Root.Live() || os.Geteuid() != 0 {
		return skipped("it takes root on a running system")
	}
	if s.Occupied {
		return skipped("a cluster's services use them already")
	}
	all := features(ctx, s)
	outcomes := make([]error, len(all))
	var trials sync.WaitGroup
	for i, f := range all {
		trials.Go(func() {
			if !wouldLoad(ctx, s, f.module) {
				outcomes[i] = f.try()
			}
		})
	}
	trials.Wait()
	return judgeFeatures(all, outcomes)
}

func judgeFeatures(all []feature, outcomes []error) Result {
	var lacking []string
	var sure, untried bool
	for i, err := range outcomes {
		if refused(err) {
			lacking, sure = append(lacking, all[i].name+" ("+err.Error()+")"), sure || all[i].sure
		}
		untried = untried || errors.Is(err, trial.ErrUntried)
	}
	switch {
	case len(lacking) > 0:
		return failedIf(sure, "the kernel refuses "+strings.Join(lacking, ", "),
			modulesRemedy+" Remove any ban in /etc/modprobe.d. A kernel that was built without them must be replaced.")
	case untried:
		return passed("the kernel refuses nothing that could be tried here")
	}
	return passed("the kernel has the namespaces, links and packet rules that pods need")
}
