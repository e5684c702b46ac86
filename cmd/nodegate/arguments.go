//go:build linux

package main

import (
	"strings"
	"unsafe"
)

// hideJoinCommand blanks the value of --command in the process list, and leaves a copy of it in args.
// args must be os.Args, whose strings point into the memory that the kernel shows as /proc/PID/cmdline.
func hideJoinCommand(args []string) {
	const flag = "--command"
	for i := 1; i < len(args); i++ {
		value, attached := strings.CutPrefix(args[i], flag+"=")
		if !attached && args[i-1] != flag {
			continue
		}
		args[i] = strings.Clone(args[i])
		clear(unsafe.Slice(unsafe.StringData(value), len(value)))
	}
}
