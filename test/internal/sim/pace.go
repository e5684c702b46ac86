package sim

import "time"

// The delays that were measured on Rancher 2.11.3. Options.Pace scales them.
const (
	// A registration was held for this long while controllers made its Machine, and for up to burstHold in a burst.
	shortestHold, longestHold, burstHold = 300 * time.Millisecond, 6 * time.Second, 30 * time.Second
	// The handler gives up on a Machine that no controller makes.
	machineTimeout = 120 * time.Second
	// In a new cluster, a worker waited this long for the cluster agent.
	clusterAgentTime = 133 * time.Second
	// A deleted Machine's plan Secret was missing for this long before its account went too.
	planMissingTime = 3 * time.Second
	// A deleted cluster answered as if alive for this long.
	lingerTime = 20 * time.Second
)

func (s *Server) paced(measured time.Duration) time.Duration {
	return time.Duration(float64(measured) * s.options.Pace)
}
