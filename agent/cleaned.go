package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/host"
	"github.com/nodegate/nodegate/agent/state"
)

// wipeAndReport carries out the cleanup of clean or seal. Once that has begun, the host's metrics and report say that
// it has left, even if the cleanup then fails.
func (s *session) wipeAndReport(ctx context.Context, t cluster.Target, reportTo *config.Settings, order host.Order) (quarantine string, err error) {
	// The cleanup forgets the saved join, which has the names that the report needs. A clone's are its original's.
	before := state.LedgerInMemory("", nil)
	if !s.ledger.Cloned() {
		before = state.LedgerInMemory("", s.ledger.Join())
	}
	host := order.Inquiry.Host
	mayHaveReported := s.ledger.Join() != nil || s.ledger.LastRun().Phase != "" || s.ledger.Cleanup() != nil || host.Active() || host.Connection != nil
	quarantine, err = s.wiper(t).Run(ctx, order)
	if mayHaveReported && (err == nil || s.ledger.Committed() && s.ledger.Cleanup() != nil) {
		fleet.Cleaned(reportTo, s.options.Version, before, s.log)
	}
	return quarantine, err
}
