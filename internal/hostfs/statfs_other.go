//go:build !linux

package hostfs

// touch does nothing, since only a host's mounts are ever probed.
func touch(string) {}
