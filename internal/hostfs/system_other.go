//go:build !linux

package hostfs

import "errors"

// touch does nothing, since only a host's mounts are ever probed.
func touch(string) {}

// openPlainly cannot tell, so every path under a root is walked element by element.
func openPlainly(string) error { return errors.ErrUnsupported }
