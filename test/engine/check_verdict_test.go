package engine

import (
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// newPlannedHost returns a host, and an RKE2 cluster with these settings whose installer only leaves a mark.
func newPlannedHost(t *testing.T, settings map[string]string) (*host, *sim.Cluster) {
	server := newServer(t, sim.Options{Dialect: sim.V215, Installer: "#!/bin/sh\ntouch /run/installed\n"})
	cluster, h := server.NewDistribution("prod", rke2Version), newHost(t, "node")
	cluster.Configure(sim.Spec{Config: settings})
	h.sh("mkdir -p /run/systemd/system")
	return h, cluster
}

// stopsUninstalled runs a join that must end with that code before Rancher's installer has run, and returns what it said.
func (h *host) stopsUninstalled(code int, cluster *sim.Cluster, args ...string) string {
	h.t.Helper()
	// What the waived checks look at belongs to the machine that runs the test.
	join := []string{"join", "--roles", "all", "--command", cluster.Command(""), "--ignore-check", "cgroups,cgroup-controllers,snapshotter,disk"}
	said := h.run(code, append(join, args...)...).Stderr
	h.sh("test ! -e /run/installed")
	return said
}

func TestHostInsideTheClustersRangesIsNeverInstalled(t *testing.T) {
	h, cluster := newPlannedHost(t, map[string]string{"cluster-cidr": gateway + "/16"})
	kit.Contains(t, h.stopsUninstalled(3, cluster), "address-clash", h.address+" on eth0")

	// A server's plan that names no range has the default ones.
	cluster.Configure(sim.Spec{})
	h.sh("echo nameserver 10.42.0.2 >/run/resolv.conf")
	kit.Contains(t, h.stopsUninstalled(3, cluster), "address-clash", "10.42.0.2 (a name server) is in 10.42.0.0/16")

	// Without a plan the ranges are a guess, unless an API token shows them.
	with := []string{"--roles", "worker", "--command", cluster.Command("")}
	h.finds(`warn +address-clash +10.42.0.2`, with...)
	kit.Write(t, h.path("/run/api.token"), sim.APIToken)
	with = append(with, "--cluster", "prod", "--api-token-file", "/run/api.token")
	h.finds(`fail +address-clash +10.42.0.2`, with...)

	// The node needs neither a second card nor one name server of two.
	h.sh("echo nameserver " + gateway + " >>/run/resolv.conf; ip link add eth1 type veth peer name eth1p; ip addr add 10.42.9.9/24 dev eth1")
	h.finds(`warn +address-clash +10.42.9.9`, with...)
}

func TestNothingIsInstalledWhileThePlansServerCannotBeReached(t *testing.T) {
	h, cluster := newPlannedHost(t, map[string]string{"server": "https://" + gateway + ":9"})
	kit.Contains(t, h.stopsUninstalled(6, cluster, "--timeout", "15s"), "server-port-blocked", gateway+":9")
}

func TestNodeWithoutAnAddressOfEachFamilyIsNeverInstalled(t *testing.T) {
	h, cluster := newPlannedHost(t, map[string]string{"cluster-cidr": "10.42.0.0/16,fd00:42::/56"})
	kit.Contains(t, h.stopsUninstalled(3, cluster), "address: the cluster's pods have IPv6 addresses")
}

func TestCheckThatRunsOutOfTimeIsTriedAgainAndNeverPassed(t *testing.T) {
	h, cluster := newPlannedHost(t, nil)
	site := func(script string) {
		kit.Write(t, h.path("/etc/nodegate/checks.d/slow"), "#!/bin/sh\n"+script+"\n")
		h.sh("chmod 755 /etc/nodegate/checks.d/slow")
	}
	site("sleep 600")
	kit.Contains(t, h.stopsUninstalled(6, cluster, "--timeout", "8s"), "checks-unfinished", "site-slow")
	kit.Contains(t, h.run(6, "check", "--timeout", "5s").Stderr, "checks-unfinished", "site-slow")

	site("[ -e /run/tried ] || { touch /run/tried; sleep 600; }; echo the second try answers; exit 1")
	kit.Contains(t, h.stopsUninstalled(3, cluster), "site-slow: the second try answers")
	if machines := cluster.Machines(); len(machines) > 0 {
		t.Fatalf("the host registered: %+v", machines)
	}
}

func TestCheckThatCannotLookIsNoPass(t *testing.T) {
	h := newHost(t, "node")
	h.sh("mount --bind /dev/null /proc/sys/kernel/osrelease")
	r := h.run(3, "check")
	kit.Contains(t, r.Stdout, "unknown  kernel")
	kit.Contains(t, r.Stderr, "checks-unknown")
	h.run(0, "check", "--ignore-check", "kernel")

	h.sh("echo 0 >/proc/sys/net/ipv4/ip_forward; mount --bind -o ro /proc/sys/net /proc/sys/net")
	h.finds(`fail +sysctls +net.ipv4.ip_forward is off and /proc/sys is read-only`)
}
