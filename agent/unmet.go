package agent

import "github.com/nodegate/nodegate/internal/fault"

// unseen returns nil if seen is true, and otherwise the error of a verb that ended without having seen what it was asked for.
func unseen(seen bool, what string) error {
	if seen {
		return nil
	}
	return fault.Timeout.New("result-unseen", "the command ended without having seen that %s", what).Fix("Run it again.")
}
