package podnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

// pinMap pins a new BPF map, which no program uses, and which goes with the mount.
func pinMap(t *testing.T, path string) {
	t.Helper()
	kit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	create := struct{ kind, keySize, valueSize, entries uint32 }{unix.BPF_MAP_TYPE_ARRAY, 4, 4, 1}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_MAP_CREATE, uintptr(unsafe.Pointer(&create)), unsafe.Sizeof(create))
	if errno != 0 {
		kit.Missing(t, "the right to make a BPF map: "+errno.Error())
	}
	defer unix.Close(int(fd))
	name, err := unix.BytePtrFromString(path)
	kit.Must(t, err)
	pin := struct {
		path      *byte
		fd, flags uint32
	}{path: name, fd: uint32(fd)}
	if _, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_OBJ_PIN, uintptr(unsafe.Pointer(&pin)), unsafe.Sizeof(pin)); errno != 0 {
		t.Fatal(errno)
	}
}

func TestWhichPinsNeedAReboot(t *testing.T) {
	kit.NeedSandbox(t)
	for pin, want := range map[string]bool{
		"cilium/socketlb/links/cgroup/cil_sock4_connect": true,
		"tc/globals/cilium_lb4_services_v2":              true,
		"tc/globals/cali_v4_nat_fe3":                     true,
		"calico/xdp/prefilter_v1_eth0":                   true,
		"calico/calico_failsafe_ports_v1":                false,
		"tc/globals/operators_counters":                  false,
	} {
		mount := t.TempDir()
		kit.Must(t, unix.Mount("bpf", mount, "bpf", 0, ""))
		t.Cleanup(func() { kit.Must(t, unix.Unmount(mount, 0)) })
		kit.Must(t, os.MkdirAll(mount+"/cilium/devices", 0o700))
		pinMap(t, mount+"/"+pin)
		if items := bpfItems([]string{mount}, nil); (len(items) == 1 && items[0].NeedsReboot) != want || len(items) > 1 {
			t.Errorf("%s: want a reboot: %t, got %+v", pin, want, items)
		}
		for _, item := range bpfItems([]string{mount}, map[inventory.Plugin]string{inventory.Cilium: "alone", inventory.Calico: "alone"}) {
			if item.NeedsReboot {
				t.Errorf("%s: a reboot is asked for a plugin that is not the cluster's", pin)
			}
		}
	}
}

const card = "ip link add eth0 type veth peer name far; ip link set far up; ip link set eth0 up; ip addr add 192.0.2.10/24 dev eth0\n"

func TestFlannelsRoutesOverTheHostsCardGo(t *testing.T) {
	newNetwork(t)
	kit.Shell(t, card+`ip route add 10.42.0.0/16 via 192.0.2.1; ip route add 10.42.9.0/24 via 192.0.2.1 proto static; ip route add 10.50.1.0/24 via 192.0.2.1`)
	want := kit.Shell(t, "ip route")
	kit.Shell(t, "ip route add 10.42.1.0/24 via 192.0.2.11")
	hints := inventory.Hints{FlannelRanges: []inventory.FlannelRange{{Network: netip.MustParsePrefix("10.42.0.0/16"), NodeBits: 24}}}
	kit.Contains(t, clean(t, inventory.NetworkUsers{Hints: hints, Plugins: map[inventory.Plugin]string{inventory.Flannel: "alone"}}), "keep the route to 10.42.1.0/24")
	if clean(t, inventory.NetworkUsers{Hints: hints}); kit.Shell(t, "ip route") != want {
		t.Errorf("want:\n%s\ngot:\n%s", want, kit.Shell(t, "ip route"))
	}
}

// tunl0 is a bridge here, because not every kernel has IPIP.
func TestWhatCalicosBIRDLeaves(t *testing.T) {
	newNetwork(t)
	kit.Shell(t, card+`ip link add tunl0 type bridge; ip link set tunl0 up; ip addr add 10.42.7.1/32 dev tunl0; ip addr add 203.0.113.5/32 dev tunl0
		ip route add blackhole 10.42.7.0/26 proto bird; ip route add 10.42.8.0/26 dev tunl0 proto bird; ip route add 10.42.9.0/26 via 192.0.2.11 proto bird`)
	calico := inventory.Hints{Calico: true}
	if plan := clean(t, inventory.NetworkUsers{Hints: calico, OwnBIRD: true}); plan !=
		"remove the route to 10.42.7.0/26\nremove the route to 10.42.8.0/26\nremove the address 10.42.7.1 of tunl0\n" {
		t.Error(plan)
	}
	kit.Contains(t, kit.Shell(t, "ip addr show tunl0"), "203.0.113.5")
	kit.Contains(t, clean(t, inventory.NetworkUsers{Hints: calico}), "reboot for the route to 10.42.9.0/26")
}

func TestHostPortsInNftablesNeedAReboot(t *testing.T) {
	newNetwork(t)
	kit.Program(t, "nft")
	kit.Shell(t, "nft add table ip cni_hostport; nft add chain ip cni_hostport hostports")
	if plan := clean(t, inventory.NetworkUsers{}); plan != "" {
		t.Errorf("with no port forwarded: %s", plan)
	}
	kit.Shell(t, "nft add rule ip cni_hostport hostports tcp dport 443 dnat to 10.42.0.7:443")
	kit.Contains(t, clean(t, inventory.NetworkUsers{}), "reboot for the host ports")
}
