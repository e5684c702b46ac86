//go:build !linux

package health

// hostEvidence is empty, since only a Linux host can be a node.
type hostEvidence struct{}
