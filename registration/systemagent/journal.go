package systemagent

import (
	"bufio"
	"context"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/inventory"
)

// The most of a failed plan's output that is quoted.
const (
	quotedLines = 15
	quotedBytes = 3000
)

// planFailure is the output of one failed attempt at a plan, kept so that the journal is read once for each attempt.
type planFailure struct{ attempt, output string }

// failureOutput returns the end of what the failed plan printed, with its secrets masked. It reads the agent's journal,
// because Rancher's install instruction does not ask the agent to save its output in the plan Secret.
func (j *Join) failureOutput(ctx context.Context, p *planSecret) string {
	attempt := p.checksum() + " " + p.text("failure-count") + " " + p.text("last-apply-time")
	if j.failure.attempt == attempt {
		return j.failure.output
	}
	text := p.savedOutput()
	if text == "" {
		text = j.journalOutput(ctx, p.checksum())
	}
	// The whole text is redacted before it is cut, so that a cut cannot leave half of a secret.
	lines := strings.Split(strings.TrimSpace(p.redact(text, j.Token)), "\n")
	if text = strings.Join(lines[max(0, len(lines)-quotedLines):], "\n"); text == "" {
		// This is not kept, since the journal may only be behind the Secret.
		return "its output was not found; see journalctl -u rancher-system-agent"
	}
	j.failure = planFailure{attempt, strings.ToValidUTF8(text[max(0, len(text)-quotedBytes):], "")}
	return j.failure.output
}

// journalOutput reads the agent's journal from its end, for as far back as the last failure. A fixed number of lines would
// not do: while a plan is failing, the agent logs some 160 probe errors a minute.
func (j *Join) journalOutput(ctx context.Context, checksum string) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	args := []string{"--unit", inventory.AgentUnit, "--reverse", "--output", "cat", "--no-pager"}
	if !j.Root.Live() {
		args = append(args, "--root", j.Root.Literal("/"))
	}
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	journal, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return ""
	}
	output := lastFailure(journal, checksum)
	cancel()
	_ = cmd.Wait()
	return output
}

// The agent's messages, from rancher/system-agent v0.2.13 to v0.15.0, pkg/applyinator/applyinator.go.
var (
	attemptStart  = regexp.MustCompile(`Applying (?:one-time instructions for )?plan with checksum (\w+)`)
	attemptOutput = regexp.MustCompile(`^\[(\w+)_\d+:std(?:out|err)\]: (.*)`)
	attemptError  = regexp.MustCompile(`error executing instruction \d+: `)
)

// lastFailure returns the output and the error of the last failed attempt at the plan with this checksum, or nothing.
// It is given the agent's log with the newest line first, and stops reading at the start of that attempt.
func lastFailure(newestFirst io.Reader, checksum string) string {
	var lines []string
	scanner := bufio.NewScanner(newestFirst)
	scanner.Buffer(nil, 1<<20)
	for scanner.Scan() {
		message := logMessage(scanner.Text())
		if output := attemptOutput.FindStringSubmatch(message); output != nil {
			// Output that is newer than the error belongs to an attempt that is still running.
			if len(lines) > 0 && len(lines) < 10*quotedLines && output[1] == checksum {
				lines = append(lines, output[2])
			}
			continue
		}
		if start := attemptStart.FindStringSubmatch(message); start != nil && len(lines) > 0 {
			if start[1] != checksum {
				return ""
			}
			break
		}
		if len(lines) == 0 && attemptError.MatchString(message) {
			lines = append(lines, message)
		}
	}
	slices.Reverse(lines)
	return strings.Join(lines, "\n")
}

// logMessage returns the message of a line in logrus's text format, or any other line as it is.
func logMessage(line string) string {
	_, rest, _ := strings.Cut(line, " msg=")
	quoted, _ := strconv.QuotedPrefix(rest)
	if message, err := strconv.Unquote(quoted); err == nil {
		return message
	}
	return line
}
