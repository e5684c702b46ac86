package joincmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

var assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// wrappers maps each program that only starts another one to its short options that take a value.
var wrappers = map[string]string{"sudo": "ugphCDRTU", "doas": "uC", "env": "uC", "exec": "a", "nohup": "", "command": ""}

// unwrap removes wrappers such as sudo from the front of a call, and keeps the variables that they set.
func unwrap(c call) call {
	for len(c.args) > 0 {
		if assignment.MatchString(c.args[0]) {
			name, value, _ := strings.Cut(c.args[0], "=")
			c.env[name], c.args = value, c.args[1:]
			continue
		}
		valued, ok := wrappers[c.program()]
		if !ok {
			break
		}
		c.args = skipOptions(c.args[1:], valued)
	}
	return c
}

func skipOptions(args []string, valued string) []string {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		option := args[0]
		args = args[1:]
		if option == "--" {
			break
		}
		// The value is the next word, unless it is attached, as in -p22.
		short := !strings.HasPrefix(option, "--") && strings.IndexAny(option, valued) == len(option)-1
		if len(args) > 0 && (short || option == "--user" || option == "--group") {
			args = args[1:]
		}
	}
	return args
}

func (c call) program() string {
	if len(c.args) == 0 {
		return ""
	}
	return path.Base(c.args[0])
}

func (c call) isShell() bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "zsh"}, c.program())
}

func (c call) is(words ...string) bool {
	return len(c.args) >= len(words) && c.program() == words[0] && slices.Equal(c.args[1:len(words)], words[1:])
}

var inlineOption = regexp.MustCompile(`^-[a-z]*c$`)

// inner returns the command line that this call would hand to another shell.
func (c call) inner() (string, bool) {
	switch {
	case len(c.args) == 1 && strings.ContainsAny(c.args[0], " \t"):
		return c.args[0], true
	case c.is("eval"):
		return strings.Join(c.args[1:], " "), true
	case c.is("ssh"):
		const valued = "BbcDEeFIiJLlmOopQRSWw"
		if rest := skipOptions(c.args[1:], valued); len(rest) > 1 {
			return strings.Join(skipOptions(rest[1:], valued), " "), true
		}
	case c.isShell() || c.is("su"):
		// Only the shell's own options count: after "-s -", -c is the installer's checksum.
		for i, arg := range c.args[:len(c.args)-1] {
			if inlineOption.MatchString(arg) {
				return c.args[i+1], true
			}
			if c.isShell() && i > 0 && (arg == "-" || arg == "--" || arg == "-s" || !strings.HasPrefix(arg, "-")) {
				break
			}
		}
	}
	return "", false
}

// recognize reads one pipeline. It accepts the join command, and the harmless commands that often come with one,
// such as "docker login". Anything else is an error.
func (s *script) recognize(calls []call) error {
	if first := calls[0]; len(calls) == 1 && s.depth == 1 && !first.redirected && (first.is("echo") || first.is("printf")) {
		// A script's progress message changes nothing. Within "sh -c", the outer command may send it to a file.
		return nil
	}
	if last := len(calls) - 1; last > 0 && calls[last].is("tee") {
		calls = calls[:last]
	}
	if len(calls) == 2 && calls[0].is("echo") && calls[1].is("docker", "login") {
		return s.login(calls[1].args[2:], strings.Join(skipOptions(calls[0].args[1:], ""), " "))
	}
	first := calls[0]
	if d := parseDownload(first); d != nil {
		s.download = d
		if len(calls) == 1 {
			return nil
		}
		if len(calls) == 2 && calls[1].isShell() {
			s.refuseQuotedPlaceholders(first)
			return s.acceptInstaller(calls[1])
		}
	}
	if len(calls) > 1 {
		return s.extraCommand(calls)
	}
	if text, ok := first.inner(); ok {
		maps.Copy(s.exported, first.env)
		s.read(text)
		return nil
	}
	switch {
	case len(first.args) == 0, first.is("set"):
		return nil
	case first.is("docker", "login"):
		return s.login(first.args[2:], "")
	case first.is("docker", "run"):
		return s.acceptDockerRun(first, first.args[2:])
	case first.is("docker", "container", "run"):
		return s.acceptDockerRun(first, first.args[3:])
	case s.download.isRunBy(first):
		return s.acceptInstaller(first)
	case s.download != nil && first.is("chmod") && s.download.savedAs(first.args[len(first.args)-1]):
		return nil
	case strings.HasPrefix(first.args[0], "-") && s.found != nil:
		return fmt.Errorf("the line that starts with %s is cut off from the command; end the line before it with a backslash", secret.Quote(first.args[0]))
	case strings.HasPrefix(first.args[0], "-"):
		return errors.New("it holds only flags; the command itself is empty")
	}
	return s.extraCommand(calls)
}

// extraCommand returns the error for a pipeline that is no join command, or nil if it has been refused in other words.
func (s *script) extraCommand(calls []call) error {
	first := calls[0]
	if (first.is("curl") || first.is("wget")) && slices.Contains(first.args, unfilled) {
		// The word that was refused may be the installer's address.
		return nil
	}
	var programs []string
	for _, c := range calls {
		if s.refuseOtherKind(strings.Join(c.args, " ")) {
			return nil
		}
		programs = append(programs, c.program())
	}
	return fmt.Errorf("it holds the command %s, which is not a Rancher join command; nodegate runs no other", secret.Quote(strings.Join(programs, " | ")))
}

func (s *script) acceptInstaller(run call) error {
	s.refuseQuotedPlaceholders(run)
	return s.accept(parseInstaller(s.download, run))
}

func (s *script) acceptDockerRun(run call, args []string) error {
	if _, rest, _ := splitDockerOptions(args); len(rest) > 0 && s.refuseOtherKind(rest[0]) {
		return nil
	}
	s.refuseQuotedPlaceholders(run)
	return s.accept(parseDockerRun(args, run.env))
}

// accept keeps a join command, even one of which a part is refused. c is nil if the command could not be made out.
func (s *script) accept(c *Command, err error) error {
	if c != nil && s.found != nil {
		return fault.List(errors.New("it holds more than one join command"), err)
	}
	s.found = cmp.Or(s.found, c)
	return err
}
