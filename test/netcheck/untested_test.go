package netcheck

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/kit"
)

func TestNetcheckFailsOnEveryHostIfAPortCouldNotBeTested(t *testing.T) {
	l := newLab(t)
	// An earlier cluster's link holds the pod network's port, so netcheck cannot show that the firewall drops it.
	l.sh(b, "ip link add flannel.1 type vxlan id 1 dstport 8472; ip link set flannel.1 up; iptables -A INPUT -p udp --dport 8472 -j DROP")
	for _, p := range []*fleet.Process{l.start(a, a, b), l.start(b, a, b)} {
		r := l.report(p, 3)
		wantGaps(t, r)
		kit.Contains(t, strings.Join(r.NotTested, "\n"), "8472/udp to "+b)
		kit.Contains(t, p.Log(), "netcheck-untested")
	}
	for _, p := range []*fleet.Process{l.start(a, a, b, "--allow-untested"), l.start(b, a, b, "--allow-untested")} {
		l.report(p, 0)
	}
}

func TestNetcheckAssumesCalicoAsRancherDoes(t *testing.T) {
	l := newLab(t)
	// The way between a and b is right for Calico, and the way between a and c is right for Canal.
	l.sh(router, "iptables -A FORWARD -d "+b+" -p udp --dport 8472 -j DROP; iptables -A FORWARD -d "+c+" -p udp --dport 4789 -j DROP")
	for _, p := range []*fleet.Process{l.start(a, a, b), l.start(b, a, b)} {
		kit.Contains(t, strings.Join(l.report(p, 0).Notes, "\n"), "those of Calico", "8472/udp to "+b+" is blocked")
	}
	for _, p := range []*fleet.Process{l.start(a, a, c), l.start(c, a, c)} {
		wantGaps(t, l.report(p, 3), "netcheck-port-blocked "+a+">"+c+" 4789/udp")
	}
}

func TestNetcheckFailsIfThePodNetworkIsNotKnown(t *testing.T) {
	l := newLab(t)
	for code, args := range map[int][]string{3: {a, b, "--cni", "none"}, 0: {a, b, "--cni", "none", "--port", "6081/udp"}} {
		for _, p := range []*fleet.Process{l.start(a, args...), l.start(b, args...)} {
			wantGaps(t, l.report(p, code))
		}
	}
}
