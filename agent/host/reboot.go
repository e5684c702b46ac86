package host

import (
	"context"
	"strings"

	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/cleanup"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// rebootFor returns the mark to save for a host that has just been cleaned, or nil if it needs no reboot.
func rebootFor(ctx context.Context, host *inventory.Host) (*state.Reboot, error) {
	left, err := cleanup.UntilReboot(ctx, host)
	if len(left) == 0 {
		return nil, err
	}
	return &state.Reboot{BootID: status.BootID(), Left: left}, nil
}

// RebootDue returns an error from a cleanup that needs a reboot until that reboot. It goes by the boot id and not by
// another look, because a BPF program whose pin somebody has deleted still runs.
func (h *Host) RebootDue() error {
	reboot := h.Ledger.Reboot()
	if reboot == nil || reboot.BootID != status.BootID() {
		return nil
	}
	left := strings.Join(reboot.Left[:min(len(reboot.Left), 3)], "; ")
	return fault.Refused.New("reboot-needed", "the cleanup is done but for what only a reboot takes out of the kernel: %s", left).
		Fix("Reboot the host. An enabled nodegate.service then goes on by itself, and so does this command if you run it again.")
}
