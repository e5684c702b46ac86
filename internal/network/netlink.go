package network

import (
	"context"
	"errors"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/nodegate/nodegate/internal/retry"
)

var whileChanging = retry.Policy{First: time.Millisecond, Max: 100 * time.Millisecond, Within: 10 * time.Second}

// WholeDump repeats a netlink listing until the kernel has sent it without interruption. The kernel interrupts a listing
// when an entry is added or removed meanwhile, as happens whenever a container starts or stops.
func WholeDump[T any](list func() (T, error)) (result T, err error) {
	_ = whileChanging.Do(context.Background(), func() error {
		result, err = list()
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		return nil
	})
	return result, err
}
