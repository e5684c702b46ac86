package test

import (
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/creack/pty"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/kit"
)

// terminalSession is a command that runs on a terminal of its own.
type terminalSession struct {
	host
	cmd      *exec.Cmd
	terminal *os.File
	screen   fleet.Output
	closed   chan struct{}
}

// onTerminal runs nodegate as if a person had typed the command.
func (h host) onTerminal(args ...string) *terminalSession {
	return h.startOnTerminal(exec.Command(binary, append([]string{"--root", h.Root}, args...)...))
}

func (h host) startOnTerminal(cmd *exec.Cmd) *terminalSession {
	h.t.Helper()
	cmd.Env = h.Environ()
	terminal, err := pty.Start(cmd)
	kit.Must(h.t, err)
	s := &terminalSession{host: h, cmd: cmd, terminal: terminal, closed: make(chan struct{})}
	h.t.Cleanup(func() { _ = terminal.Close() })
	go func() {
		defer close(s.closed)
		// Reading ends with an error when the command exits.
		_, _ = io.Copy(&s.screen, terminal)
	}()
	return s
}

func (s *terminalSession) awaitQuestion() {
	s.t.Helper()
	kit.Eventually(s.t, "the question", func() bool { return strings.Contains(s.screen.String(), "[y/N]") })
}

// reply types a line, expects the exit code, and returns all that was on the screen.
func (s *terminalSession) reply(line string, code int) string {
	s.t.Helper()
	_, err := io.WriteString(s.terminal, line+"\n")
	kit.Must(s.t, err)
	return s.end(code)
}

func (s *terminalSession) end(code int) string {
	s.t.Helper()
	_ = s.cmd.Wait()
	<-s.closed
	return s.expect(code, fleet.Result{Code: s.cmd.ProcessState.ExitCode(), Stdout: s.screen.String()}).Stdout
}
