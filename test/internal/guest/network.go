package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
)

// Gateway is this process's own address on the bridge that all guests are on. Servers for the guests listen there.
const Gateway = "198.18.0.1"

// Bridge is the name of that bridge.
const Bridge = "br0"

// Network makes the bridge on its first call, and gives the process an empty /run for the guests' network namespaces.
// It refuses to touch the machine itself: the process must be the first of private namespaces, as testkit.Sandbox makes it.
var Network = sync.OnceValue(func() error {
	if os.Getpid() != 1 {
		return errors.New("guests need private mount, network and PID namespaces, which take root")
	}
	// The bridge gets a MAC address of its own. Otherwise it takes the lowest of its ports', and each time that changes,
	// the running guests lose the gateway until their ARP entries expire.
	return shell(`mount -t tmpfs tmpfs /run; ip link add "$1" address 02:00:00:00:00:01 type bridge; ip addr add "$2/24" dev "$1"; ip link set "$1" up`, Bridge, Gateway)
})

var addressCount atomic.Int32

// NewAddress hands out an unused address on the bridge. The number is its last byte, from which links get their names.
func NewAddress() (address string, number int) {
	number = int(addressCount.Add(1)) + 1
	return fmt.Sprint("198.18.0.", number), number
}

// AddServerAddress gives this process one more address on the bridge, so that a server can listen on its usual ports.
func AddServerAddress() (string, error) {
	if err := Network(); err != nil {
		return "", err
	}
	address, _ := NewAddress()
	return address, shell(`ip addr add "$1/24" dev "$2"`, address, Bridge)
}

// shell runs a script outside any guest. The arguments are its $1, $2 and so on.
func shell(script string, args ...string) error {
	if out, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s, with %q: %w\n%s", script, args, err, out)
	}
	return nil
}
