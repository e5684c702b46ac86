package main

import (
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// prepareProcess runs before anything else.
func prepareProcess() {
	hideJoinCommand(os.Args)
	crashBySignal()
	// Give directories the modes that Rancher's installer gives them under root's usual umask, whatever the caller's is, since
	// programs that do not run as root must pass through them. Files that hold a secret are made with modes of their own.
	unix.Umask(0o022)
}

// crashBySignal makes a panic, or the watchdog's SIGABRT, end the process by that signal and with no core file.
// Go would otherwise exit 2, which scripts and the units take for a bad config, and do not try again.
func crashBySignal() {
	debug.SetTraceback("crash")
	// A core file would hold the tokens. The kernel ignores the limit where it pipes cores to a program, and ignores the
	// flag where fs.suid_dumpable is set, so both are needed. Neither call can fail with these arguments.
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
