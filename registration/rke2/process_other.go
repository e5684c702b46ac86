//go:build !linux

package rke2

import "os/exec"

// endWithCaller does nothing, since the installer runs only on Linux.
func endWithCaller(*exec.Cmd) {}
