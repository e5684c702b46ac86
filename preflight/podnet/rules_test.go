package podnet

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/preflight/inventory"
)

// Each case is one table of iptables-save. A line that starts with "x " must go, and every other line must stay.
var ruleCases = map[string]struct {
	table      string
	standalone inventory.Plugin
}{
	"kube-proxy": {table: `
		x :KUBE-SERVICES -
		x :KUBE-SVC-NPX46M4PTMTKRN6Y -
		x :KUBE-SEP-ORPHAN234567ABCD -
		x :KUBE-NEWER -
		x -A INPUT -m conntrack --ctstate NEW -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
		x -A KUBE-SERVICES -d 10.43.0.1/32 -j KUBE-SVC-NPX46M4PTMTKRN6Y
		x -A KUBE-SERVICES -j KUBE-NEWER`},
	"names that only start like a cluster's": {table: `
		:KUBE-API-ALLOW -
		:KUBE-SVC-ADMIN -
		:cali-office -
		:CILIUM_ADMINS -
		:FLANNEL-PEERS -
		:WEAVER -
		:CNI-0123456789abcdef01234567 -
		-A INPUT -j KUBE-API-ALLOW
		-A INPUT -j cali-office
		-A cali-office -j ACCEPT`},
	"comments that only sound like a cluster's": {table: `
		x :KUBE-FIREWALL -
		-A INPUT -p tcp -m comment --comment cilium-health -j ACCEPT
		-A INPUT -p udp -m comment --comment "flanneld vxlan" -j ACCEPT
		-A INPUT -m comment --comment "cali: allow BGP" -j ACCEPT
		-A INPUT -m comment --comment "kube-router metrics" -j ACCEPT
		-A INPUT -m comment --comment "allow -j KUBE-FIREWALL \"x\"" -j ACCEPT
		-A INPUT -j LOG --log-prefix "-j KUBE-FIREWALL"
		x -A INPUT -m comment --comment "flanneld forward" -j ACCEPT
		x -A INPUT -m comment --comment "cali:S93hcgKJrXEqnTfs" -m comment --comment "Policy explicitly accepted packet." -j ACCEPT`},
	"a cluster's chain that an operator jumps to": {table: `
		:MINE -
		:KUBE-FORWARD -
		:KUBE-MARK-DROP -
		:KUBE-MARK-MASQ -
		x :KUBE-FIREWALL -
		x -A INPUT -j KUBE-FORWARD
		-A INPUT -s 192.0.2.0/24 -j KUBE-MARK-MASQ
		-A MINE -j KUBE-FORWARD
		-A KUBE-FORWARD -j KUBE-MARK-DROP`},
	"an operator's chain that a cluster's jumps to": {table: `
		x :KUBE-FIREWALL -
		:KUBE-MINE -
		:AUDIT -
		-A INPUT -j KUBE-MINE
		x -A KUBE-FIREWALL -j KUBE-MINE
		x -A KUBE-FIREWALL -j AUDIT`},
	"Calico's signed chains": {table: `
		x :cali-pi-_hash -
		x :cali-empty -
		x -A cali-pi-_hash -m comment --comment "cali:Cz_u1IQiXIMmKD4c" -j cali-empty`},
	"a standalone flannel": {standalone: inventory.Flannel, table: `
		:FLANNEL-FWD -
		:CNI-0a -
		x :KUBE-FORWARD -
		-A INPUT -m comment --comment "flanneld forward" -j FLANNEL-FWD
		-A INPUT -s 10.5.0.2/32 -m comment --comment "name: \"cbr0\" id: \"1\"" -j CNI-0a`},
	"host ports of pods alone": {table: `
		x :CNI-HOSTPORT-DNAT -
		x :CNI-HOSTPORT-SETMARK -
		x :CNI-DN-0a -
		x -A INPUT -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
		x -A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"cbr0\" id: \"1\"" -j CNI-DN-0a
		x -A CNI-DN-0a -j CNI-HOSTPORT-SETMARK`},
	"host ports shared with Podman": {table: `
		:CNI-HOSTPORT-DNAT -
		:CNI-HOSTPORT-SETMARK -
		x :CNI-DN-0a -
		:CNI-DN-0b -
		-A INPUT -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT
		x -A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"cbr0\" id: \"1\"" -j CNI-DN-0a
		-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \"podman\" id: \"2\"" -j CNI-DN-0b`},
}

func TestWhichChainsAndRulesGo(t *testing.T) {
	for name, c := range ruleCases {
		saved := "*filter\n:INPUT ACCEPT [0:0]\n"
		var want, got []string
		for line := range strings.Lines(strings.TrimSpace(c.table)) {
			text, goes := strings.CutPrefix(strings.TrimSpace(line), "x ")
			saved += text + "\n"
			if goes {
				want = append(want, text)
			}
		}
		standalone := map[inventory.Plugin]string{}
		if c.standalone != "" {
			standalone[c.standalone] = "it runs alone"
		}
		r := parseSaved(saved + "COMMIT\n")[0].planRemoval(standalone)
		rules := r.rules
		for _, chain := range r.chains {
			got = append(got, ":"+chain+" -")
			rules = append(rules, r.table.rules[chain]...)
		}
		for _, rule := range rules {
			got = append(got, "-A "+rule.text)
		}
		slices.Sort(want)
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s: want these to go:\n%s\ngot:\n%s", name, strings.Join(want, "\n"), strings.Join(got, "\n"))
		}
	}
}
