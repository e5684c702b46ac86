package systemd

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// Service is what systemd knows of a service's process.
type Service struct {
	// State is as UnitState returns it, or empty if it is unknown.
	State string
	// Restarts counts the times that systemd has restarted the service since it was last started by hand or at boot.
	// It is always zero before systemd 235.
	Restarts int
	// Uptime is how long the main process has run. It is zero if there is none.
	Uptime time.Duration
}

// InspectService asks systemd about a service. What cannot be found out is left at zero.
func InspectService(ctx context.Context, unit string) Service {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	state, _ := UnitState(ctx, unit)
	shown, _ := systemctl(ctx, "show", "--property=NRestarts,MainPID,ExecMainStartTimestampMonotonic", unit)
	numbers := map[string]int64{}
	for line := range strings.FieldsSeq(shown) {
		name, value, _ := strings.Cut(line, "=")
		numbers[name], _ = strconv.ParseInt(value, 10, 64)
	}
	service := Service{State: state, Restarts: int(numbers["NRestarts"])}
	if now, err := monotonicClock(); err == nil && numbers["MainPID"] != 0 {
		service.Uptime = max(1, now-time.Duration(numbers["ExecMainStartTimestampMonotonic"])*time.Microsecond)
	}
	return service
}
