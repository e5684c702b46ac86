//go:build !linux

package state

import (
	"errors"
	"os"
)

// Only a Linux host has a state to lock.
func lockAlone(*os.File) error  { return errors.ErrUnsupported }
func lockShared(*os.File) error { return errors.ErrUnsupported }
