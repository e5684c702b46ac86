package network

import (
	"errors"
	"net"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/nodegate/nodegate/test/kit"
)

func TestListingThatTheKernelInterruptsIsRepeated(t *testing.T) {
	kit.NeedSandbox(t)
	loopback, err := netlink.LinkByName("lo")
	kit.Must(t, err)
	address := func(n int) *netlink.Addr {
		return &netlink.Addr{IPNet: &net.IPNet{IP: net.IPv4(198, 18, byte(n>>8), byte(n)), Mask: net.CIDRMask(32, 32)}}
	}
	// Only a listing that takes several messages can be interrupted.
	const count = 1500
	for n := range count {
		kit.Must(t, netlink.AddrAdd(loopback, address(n)))
		t.Cleanup(func() { kit.Must(t, netlink.AddrDel(loopback, address(n))) })
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				_ = errors.Join(netlink.AddrAdd(loopback, address(count)), netlink.AddrDel(loopback, address(count)))
			}
		}
	}()
	// The changes go on until they have interrupted one listing.
	interrupted := false
	kit.Eventually(t, "an interrupted listing", func() bool {
		all, err := WholeDump(func() ([]Address, error) {
			all, err := list()
			if errors.Is(err, netlink.ErrDumpInterrupted) && !interrupted {
				interrupted = true
				close(stop)
				<-stopped
			}
			return all, err
		})
		if err != nil || len(all) < count {
			t.Fatalf("got %d of %d addresses: %v", len(all), count, err)
		}
		return interrupted
	})
}
