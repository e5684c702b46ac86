package netcheck

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/test/kit"
)

func TestPortsByDistributionAndRole(t *testing.T) {
	etcdOnly, control, agent := Host{Roles: []string{role.Etcd}}, Host{Roles: []string{role.ControlPlane}}, Host{Roles: []string{role.Worker}}
	for _, c := range []struct {
		network  Network
		from, to Host
		want     string
	}{
		{Network{Distribution: "rke2"}, agent, control, "[4789/udp 5473/tcp 6443/tcp 9345/tcp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "Multus, canal"}, agent, etcdOnly, "[8472/udp 9345/tcp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "canal"}, control, etcdOnly, "[2379/tcp 8472/udp 9345/tcp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "calico"}, agent, agent, "[4789/udp 5473/tcp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "cilium", WireGuard: true}, agent, agent, "[4240/tcp 8472/udp 10250/tcp 51871/udp]"},
		{Network{Distribution: "rke2", CNI: "flannel"}, agent, agent, "[4789/udp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "none", Extra: []string{"9345", "53/udp"}}, agent, agent, "[53/udp 9345/tcp 10250/tcp]"},
		{Network{Distribution: "rke2", CNI: "canal,calico"}, agent, agent, "[4789/udp 5473/tcp 8472/udp 10250/tcp]"},
		{Network{Distribution: "k3s", Backend: "host-gw"}, agent, agent, "[10250/tcp]"},
		{Network{Distribution: "rke1", CNI: "weave"}, agent, agent, "[6783/tcp 6783/udp 6784/udp 10250/tcp]"},
		{Network{Distribution: "k3s"}, agent, etcdOnly, "[6443/tcp 8472/udp 10250/tcp]"},
		{Network{Distribution: "rke1"}, etcdOnly, etcdOnly, "[2379/tcp 2380/tcp 8472/udp 10250/tcp]"},
	} {
		ports, err := c.network.Ports()
		kit.Must(t, err)
		if got := fmt.Sprint(slices.DeleteFunc(ports, func(p Port) bool { return !p.neededBetween(c.from, c.to) || p.forOtherPlugins })); got != c.want {
			t.Errorf("%+v from %v to %v: got %s, want %s", c.network, c.from.Roles, c.to.Roles, got, c.want)
		}
	}
}

// path returns a network that carries packets up to a size, and loses those for which lose is true.
func path(limit int, rounds *int, lose func() bool) func([]int) int {
	return func(sizes []int) (largest int) {
		*rounds++
		for _, size := range sizes {
			if size <= limit && !lose() {
				largest = max(largest, size)
			}
		}
		return largest
	}
}

func TestSearchFindsEveryLimitExactly(t *testing.T) {
	for limit := 548; limit <= 9000; limit++ {
		rounds := 0
		if got := searchLargest(548, 8972, path(limit, &rounds, func() bool { return false })); got != min(limit, 8972) || rounds > 8 {
			t.Fatalf("found %d for a limit of %d, in %d rounds", got, limit, rounds)
		}
	}
	if got := searchLargest(548, 1472, func([]int) int { return 0 }); got != 0 {
		t.Errorf("found %d on a path that carries nothing", got)
	}
}

func TestLostPacketsAreNotTakenForAHole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10000 {
		if got := searchLargest(548, 1472, path(1472, new(int), func() bool { return random.IntN(20) == 0 })); got != 1472 && got != 0 {
			t.Fatalf("with one packet in 20 lost, found a limit of %d", got)
		}
	}
}

func TestStatusFromAPeerIsChecked(t *testing.T) {
	s := &session{digest: "ours", hosts: make([]Host, 1), ports: make([]Port, 2)}
	encode := func(st status) string {
		raw, err := json.Marshal(st)
		kit.Must(t, err)
		return string(raw)
	}
	for text, valid := range map[string]bool{
		encode(status{Digest: "ours", Paths: []pathStatus{{Ports: []result{answered, dropped}}}}): true,
		encode(status{Digest: "another list"}):                                                    true,
		encode(status{Digest: "ours"}):                                                            false,
		encode(status{Digest: "ours", Paths: []pathStatus{{}}}):                                   false,
		encode(status{Digest: "ours", Paths: []pathStatus{{Ports: []result{answered, 200}}}}):     false,
		encode(status{Digest: strings.Repeat("x", maxStatus)}):                                    false,
		"GET / HTTP/1.1\r\n": false,
	} {
		if _, err := s.readStatus(strings.NewReader(text)); (err == nil) != valid {
			t.Errorf("%.80s: %v", text, err)
		}
	}
}

func TestLargestStatusFitsTheLimit(t *testing.T) {
	extra := make([]string, maxExtraPorts)
	for i := range extra {
		extra[i] = fmt.Sprint(30000 + i)
	}
	ports, err := Network{Distribution: "rke2", CNI: "cilium", WireGuard: true, Extra: extra}.Ports()
	kit.Must(t, err)
	full := pathStatus{Heard: true, Done: true, Received: 1<<len(ports) - 1, Ports: make([]result, len(ports)), MTU: pathMTU{largestMTU, largestMTU, largestMTU}}
	raw, err := json.Marshal(status{Digest: digestOf(nil, nil), Paths: slices.Repeat([]pathStatus{full}, MaxHosts)})
	if err != nil || len(raw) > maxStatus {
		t.Errorf("%d bytes: %v", len(raw), err)
	}
}

func TestReportOfNothingIsNoPass(t *testing.T) {
	if err := new(Report).Unmet(); fault.ReasonOf(err) != reasonUntested {
		t.Error(err)
	}
}
