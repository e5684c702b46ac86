package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/term"
)

// typedByPerson reports whether a person is at the terminal and typed this command. A terminal alone does not show that:
// a script that is started from one, or by Terraform's remote-exec, has a terminal too, and must not stop at a question.
func typedByPerson() bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return false
	}
	// A few steps are enough to get past wrappers such as sudo, which can appear twice.
	for pid, steps := os.Getppid(), 0; pid > 0 && steps < 5; steps++ {
		commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		words := strings.Split(strings.TrimRight(string(commandLine), "\x00"), "\x00")
		if !slices.Contains([]string{"sudo", "doas", "timeout"}, filepath.Base(words[0])) {
			return !runsScriptFile(words)
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, parent, _ := strings.Cut(string(status), "\nPPid:")
		if _, err := fmt.Sscan(parent, &pid); err != nil {
			break
		}
	}
	return true
}

// runsScriptFile reports whether a command line is that of a shell which reads its commands from a file.
func runsScriptFile(words []string) bool {
	if !slices.Contains([]string{"sh", "bash", "dash", "ash", "ksh", "zsh"}, filepath.Base(words[0])) {
		return false
	}
	for _, word := range words[1:] {
		switch {
		case !strings.HasPrefix(word, "-"):
			return true
		case word == "--rcfile", word == "--init-file", !strings.HasPrefix(word, "--") && strings.ContainsAny(word, "cis"):
			return false
		}
	}
	return false
}
