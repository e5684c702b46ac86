package rke1

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodegate/nodegate/test/kit"
)

func TestOnlyProvisioningKeepsTheTunnelInUse(t *testing.T) {
	const afterClose, whileOpen = 3 * time.Second, time.Minute
	for _, c := range []struct {
		network, address string
		counts           bool
	}{{"unix", dockerSocket, true}, {"tcp", "192.0.2.1:2379", true}, {"tcp", "127.0.0.1:6443", false}, {"tcp", "[2001:db8::1]:6443", false}} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, theirs) }()
			var u usage
			conn, err := u.track(c.network, c.address, func() (net.Conn, error) { return ours, nil })
			kit.Must(t, err)
			wantIdle := func(want bool, when string) {
				if u.idle(afterClose, whileOpen) != want {
					t.Errorf("%s, %s: want idle to be %t", c.address, when, want)
				}
			}
			time.Sleep(2 * whileOpen)
			wantIdle(true, "open and silent")
			_, err = conn.Write([]byte("data"))
			kit.Must(t, err)
			time.Sleep(2 * afterClose)
			wantIdle(!c.counts, "open with recent data")
			kit.Must(t, conn.Close())
			wantIdle(!c.counts, "just closed")
			time.Sleep(2 * afterClose)
			wantIdle(true, "closed for a while")
			if !u.wasDialled() {
				t.Errorf("%s: the dial was not noted", c.address)
			}
		})
	}
}
