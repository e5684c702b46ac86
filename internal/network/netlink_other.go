//go:build !linux

package network

import (
	"errors"
	"net/netip"
)

// Addresses fails, since only a Linux host can be a node.
func Addresses() ([]Address, error) { return nil, errors.ErrUnsupported }

// RouteTo fails, so the message for a failed connection names no route.
func RouteTo(netip.Addr) (Route, error) { return Route{}, errors.ErrUnsupported }
