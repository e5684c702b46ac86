package rke2

import (
	"os/exec"
	"syscall"
)

// endWithCaller makes a program end when nodegate dies or cancels it. The program gets a process group of its own,
// so that its children, such as the installer's curl and sleep, are cancelled with it.
func endWithCaller(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
