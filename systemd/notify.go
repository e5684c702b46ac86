// Package systemd holds the unit files, stops and inspects units, reads the journal, and tells systemd how a run is going.
package systemd

import (
	"context"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/nodegate/nodegate/internal/retry"
)

// A notification that cannot be sent is no reason to stop a join.
func notify(message string) { _, _ = daemon.SdNotify(false, message) }

// Ready ends the unit's start. It is sent as soon as the config is loaded, so that a join never holds up boot.
func Ready() { notify(daemon.SdNotifyReady) }

// Status sets the line that "systemctl status" shows.
func Status(text string) {
	// A new line would start another assignment.
	notify("STATUS=" + strings.Join(strings.Fields(text), " "))
}

// Watchdog feeds systemd's watchdog for as long as ctx lasts and alive returns true.
func Watchdog(ctx context.Context, alive func() bool) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	for {
		if alive() {
			notify(daemon.SdNotifyWatchdog)
		}
		if retry.Sleep(ctx, limit/3) != nil {
			return
		}
	}
}

// Supervised reports whether this process is a unit's.
func Supervised() bool { return os.Getenv("NOTIFY_SOCKET") != "" }
