package podnet

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cloudflare/ipvs"
	"github.com/cloudflare/ipvs/netmask"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

// The main thread stays with the main goroutine, so that no test moves PID 1 into another network namespace.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) { os.Exit(kit.Sandbox(m.Run)) }

// newNetwork gives the test an empty network namespace. The thread is never unlocked, so it ends with the test.
// /proc/net shows the main thread's namespace, so only the nft backend of iptables can be used here.
func newNetwork(t *testing.T) {
	kit.NeedSandbox(t)
	runtime.LockOSThread()
	kit.Must(t, unix.Unshare(unix.CLONE_NEWNET))
}

// clean removes what Find lists, checks that nothing is left to remove, and returns the plan as text.
func clean(t *testing.T, users inventory.NetworkUsers) string {
	t.Helper()
	items, err := Find(t.Context(), users)
	kit.Must(t, err)
	var plan strings.Builder
	for _, item := range items {
		if item.NeedsReboot {
			fmt.Fprintf(&plan, "reboot for %s: %s\n", item.Name, item.Note)
			continue
		}
		if item.Remove == nil {
			fmt.Fprintf(&plan, "keep %s: %s\n", item.Name, item.Note)
			continue
		}
		fmt.Fprintf(&plan, "remove %s\n", item.Name)
		kit.Must(t, item.Remove(t.Context()))
	}
	items, err = Find(t.Context(), users)
	kit.Must(t, err)
	if i := slices.IndexFunc(items, func(item Item) bool { return item.Remove != nil }); i >= 0 {
		t.Fatalf("%s is left after:\n%s", items[i].Name, &plan)
	}
	return plan.String()
}

func wantNames(t *testing.T, got []string, want ...string) {
	t.Helper()
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("want %q to be left, got %q", want, got)
	}
}

func TestLinksThatOthersUseStay(t *testing.T) {
	const bridge, vxlan = "ip link add cni0 type bridge; ", "ip link add flannel.1 type vxlan id 1 dstport 8472; "
	containerd := []inventory.BridgeUser{{Bridge: "cni0", File: "10-containerd.conflist", Subnets: []netip.Prefix{netip.MustParsePrefix("10.88.0.0/16")}}}
	for name, c := range map[string]struct {
		script, want string
		users        inventory.NetworkUsers
	}{
		"a port that is no veth": {
			script: bridge + "ip link add vm0 master cni0 type vxlan id 5 dstport 4789", want: "keep the link cni0: its port vm0",
		},
		"a veth to another bridge": {
			script: bridge + "ip link add br1 type bridge; ip link add name a master cni0 type veth peer name far; ip link set far master br1",
			want:   "keep the link cni0: its port a leads to the host's link far",
		},
		"a port of another bridge": {
			script: vxlan + "ip link add br1 type bridge; ip link set flannel.1 master br1", want: "keep the link flannel.1: it is a port of br1",
		},
		"a link built on it": {script: bridge + "ip link add mac0 link cni0 type macvlan", want: "keep the link cni0: the link mac0"},
		"the default route":  {script: vxlan + "ip link set flannel.1 up; ip route add default dev flannel.1", want: "keep the link flannel.1"},
		"a standalone plugin": {
			script: vxlan, users: inventory.NetworkUsers{Plugins: map[inventory.Plugin]string{inventory.Flannel: "it runs alone"}},
			want: "keep the link flannel.1: it runs alone",
		},
		"another network's address": {
			script: bridge + "ip addr add 10.88.0.1/16 dev cni0", users: inventory.NetworkUsers{Bridges: containerd},
			want: "keep the link cni0: it belongs to the network in 10-containerd.conflist",
		},
		"another network's unused config": {
			script: bridge + "ip addr add 10.42.0.1/24 dev cni0", users: inventory.NetworkUsers{Bridges: containerd}, want: "remove the link cni0",
		},
		"a namespace whose users are unknown": {
			script: bridge + "ip link add name a master cni0 type veth peer name unknown netns 1", users: inventory.NetworkUsers{Unknown: "no access"},
			want: "keep the link cni0: its port a leads to a namespace whose users are unknown (no access)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			newNetwork(t)
			kit.Shell(t, c.script)
			before := kit.Shell(t, "ip -br link")
			kit.Contains(t, clean(t, c.users), c.want)
			if after := kit.Shell(t, "ip -br link"); (after == before) != strings.HasPrefix(c.want, "keep") {
				t.Errorf("the links were:\n%s\nand are:\n%s", before, after)
			}
		})
	}
}

func TestOnlyTheClustersNftablesTablesGo(t *testing.T) {
	newNetwork(t)
	conn, err := nftables.New()
	kit.Must(t, err)
	for _, table := range []*nftables.Table{
		{Family: nftables.TableFamilyIPv4, Name: "kube-proxy"}, {Family: nftables.TableFamilyIPv6, Name: "kube-proxy"},
		{Family: nftables.TableFamilyIPv4, Name: "flannel-ipv4"}, {Family: nftables.TableFamilyIPv4, Name: "calico"},
		{Family: nftables.TableFamilyIPv4, Name: "kube-proxy-audit"}, {Family: nftables.TableFamilyINet, Name: "kube-proxy"},
	} {
		conn.AddChain(&nftables.Chain{Table: conn.AddTable(table), Name: "services"})
	}
	kit.Must(t, conn.Flush())
	plan := clean(t, inventory.NetworkUsers{Plugins: map[inventory.Plugin]string{inventory.Calico: "it runs alone"}})
	kit.Contains(t, plan, "remove the chain services in the nftables table ip6 kube-proxy", "keep the nftables table ip calico")
	var left []string
	for _, table := range readNftables().tables {
		left = append(left, familyNames[table.Family]+"/"+table.Name)
	}
	wantNames(t, left, "ip/calico", "ip/kube-proxy-audit", "/kube-proxy")
}

func TestOnlyTheClustersUnusedIPSetsGo(t *testing.T) {
	newNetwork(t)
	kit.Program(t, "iptables-nft")
	for _, name := range []string{
		"KUBE-CLUSTER-IP", "KUBE-6-LOAD-BALANCER-SOURCE-CID", "KUBE-SRC-ABCDEFGH234567AB", "cali40all-ipam-pools",
		"cali40masq-ipam-pools", "KUBE-ADMINS", "california",
	} {
		kit.Must(t, netlink.IpsetCreate(name, "hash:ip", netlink.IpsetCreateOptions{}))
	}
	// This set is too large for one netlink message.
	for i := range 5000 {
		kit.Must(t, netlink.IpsetAdd("KUBE-CLUSTER-IP", &netlink.IPSetEntry{IP: []byte{10, 43, byte(i >> 8), byte(i)}}))
	}
	kit.Shell(t, `iptables-nft -N KUBE-SERVICES; iptables-nft -A KUBE-SERVICES -m set --match-set KUBE-CLUSTER-IP dst -j ACCEPT
		iptables-nft -A INPUT -m set --match-set cali40all-ipam-pools src -j ACCEPT`)
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "keep the ipset cali40all-ipam-pools: a rule")
	sets, err := readIPSets()
	kit.Must(t, err)
	var left []string
	for _, set := range sets {
		left = append(left, set.SetName)
	}
	wantNames(t, left, "cali40all-ipam-pools", "KUBE-ADMINS", "california")
}

func TestRulesThatCannotBeReadStayAndAreReported(t *testing.T) {
	newNetwork(t)
	save := kit.Program(t, "iptables-nft-save")
	kit.Shell(t, "iptables-nft -t nat -N KUBE-SERVICES")
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "reboot for the cluster's chains in iptables-nft, table nat: the host has no iptables-nft-save")
	kit.Must(t, os.WriteFile(filepath.Join(dir, "iptables-nft-save"), []byte("#!/bin/sh\necho Parsing failed >&2; exit 1"), 0o755))
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "reboot for any rules of the cluster in iptables-nft: they cannot be read", "Parsing failed")
	out, err := exec.Command(save).Output()
	kit.Must(t, err)
	kit.Contains(t, string(out), ":KUBE-SERVICES")
}

// ipvsServices maps each service that arrangeIPVSMode describes to whether it is kube-proxy's.
var ipvsServices = map[string]bool{
	"TCP 10.43.0.1:443":     true,  // a cluster IP
	"TCP [fd43::1]:443":     true,  // an IPv6 cluster IP
	"TCP 192.0.2.10:30080":  true,  // a node port
	"TCP 192.0.2.10:8443":   true,  // an external IP that is the host's own address
	"UDP 192.0.2.10:30080":  false, // a node port's number, with another protocol
	"TCP 192.0.2.10:80":     false, // another port of the host's address
	"TCP 192.0.2.200:30080": false, // keepalived's virtual address, while another host holds it
}

func ipvsService(text string) ipvs.Service {
	protocol, rest, _ := strings.Cut(text, " ")
	at := netip.MustParseAddrPort(rest)
	s := ipvs.Service{Address: at.Addr(), Port: at.Port(), Protocol: ipvs.TCP, Family: ipvs.INET, Scheduler: "rr"}
	s.Netmask = netmask.MaskFrom(at.Addr().BitLen(), at.Addr().BitLen())
	if protocol == "UDP" {
		s.Protocol = ipvs.UDP
	}
	if at.Addr().Is6() {
		s.Family = ipvs.INET6
	}
	return s
}

// arrangeIPVSMode makes the link and the ipsets that kube-proxy keeps beside its services.
// kube-ipvs0 is a bridge here, because not every kernel has dummy links.
func arrangeIPVSMode(t *testing.T) {
	newNetwork(t)
	kit.Shell(t, `ip link add eth0 type bridge; ip addr add 192.0.2.10/24 dev eth0; ip link add kube-ipvs0 type bridge
		for address in 10.43.0.1/32 fd43::1/128 192.0.2.10/32; do ip addr add $address dev kube-ipvs0; done`)
	kit.Must(t, netlink.IpsetCreate("KUBE-NODE-PORT-TCP", "bitmap:port", netlink.IpsetCreateOptions{PortTo: 65535}))
	addPort(t, "KUBE-NODE-PORT-TCP", 30080)
	kit.Must(t, netlink.IpsetCreate("KUBE-EXTERNAL-IP", "hash:ip,port", netlink.IpsetCreateOptions{Revision: 1}))
	external := &netlink.IPSetEntry{IP: []byte{192, 0, 2, 10}, Protocol: new(uint8(unix.IPPROTO_TCP)), Port: new(uint16(8443))}
	kit.Must(t, netlink.IpsetAdd("KUBE-EXTERNAL-IP", external))
}

// addPort adds an entry to a set of type bitmap:port. netlink.IpsetAdd sends a protocol too, which such a set refuses.
func addPort(t *testing.T, set string, port uint16) {
	request := nl.NewNetlinkRequest(nl.IPSET_CMD_ADD|unix.NFNL_SUBSYS_IPSET<<8, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET})
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_PROTOCOL, nl.Uint8Attr(nl.IPSET_PROTOCOL)))
	request.AddData(nl.NewRtAttr(nl.IPSET_ATTR_SETNAME, nl.ZeroTerminated(set)))
	entry := nl.NewRtAttr(nl.IPSET_ATTR_DATA|int(nl.NLA_F_NESTED), nil)
	entry.AddRtAttr(nl.IPSET_ATTR_PORT|int(nl.NLA_F_NET_BYTEORDER), nl.BEUint16Attr(port))
	request.AddData(entry)
	_, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	kit.Must(t, err)
}

func TestWhichIPVSServicesAreKubeProxys(t *testing.T) {
	arrangeIPVSMode(t)
	links, err := readLinks()
	kit.Must(t, err)
	sets, err := readIPSets()
	kit.Must(t, err)
	for text, want := range ipvsServices {
		if got := newProxyRecord(links, sets).made(ipvsService(text)); got != want {
			t.Errorf("%s: want %t, got %t", text, want, got)
		}
	}
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "remove the link kube-ipvs0", "remove the ipset KUBE-NODE-PORT-TCP")
}

func TestOnlyKubeProxysIPVSServicesGo(t *testing.T) {
	if !kit.Exists("/proc/net/ip_vs") {
		t.Skip("needs a kernel with the modules ip_vs and ip_vs_rr loaded")
	}
	arrangeIPVSMode(t)
	var want, left []string
	for text, goes := range ipvsServices {
		kit.Must(t, withIPVS(func(client ipvs.Client) error { return client.CreateService(ipvsService(text)) }))
		if !goes {
			want = append(want, text)
		}
	}
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "remove the IPVS service TCP 192.0.2.10:30080")
	kit.Must(t, withIPVS(func(client ipvs.Client) error {
		services, err := client.Services()
		for _, s := range services {
			left = append(left, fmt.Sprint(s.Protocol, " ", netip.AddrPortFrom(s.Address, s.Port)))
		}
		return err
	}))
	wantNames(t, left, want...)
}
