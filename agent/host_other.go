//go:build !linux

package agent

import (
	"context"

	"github.com/nodegate/nodegate/agent/cluster"
)

func maintainHost(context.Context, Options, MaintainOptions) (*cluster.Maintenance, error) {
	return nil, NeedsLinux("maintain with no NODE")
}
