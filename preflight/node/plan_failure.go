package node

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/systemd"
)

// The most of a failed plan's output that is quoted.
const (
	quotedLines = 15
	quotedBytes = 3000
)

// NoOutput is what to say of a failed plan whose output was not found.
const NoOutput = "its output was not found; see journalctl -u rancher-system-agent"

// FailureOutput returns the end of what the failed plan printed, with the plan's secrets and the given ones masked, or "".
// It reads the agent's journal, because Rancher's install instruction does not ask the agent to save its output in the Secret.
func (s *Secret) FailureOutput(ctx context.Context, root hostfs.Root, secrets ...secret.Value) string {
	text := s.savedOutput()
	if text == "" {
		// A fixed number of lines would not do: while a plan is failing, the agent logs some 160 probe errors a minute.
		systemd.ReadJournalBackwards(ctx, root, inventory.AgentUnit, func(journal io.Reader) { text = lastFailure(journal, s.checksum()) })
	}
	// The whole text is redacted before it is cut, so that a cut cannot leave half of a secret.
	lines := strings.Split(strings.TrimSpace(secret.Redact(text, append(s.Plan.Secrets(), secrets...)...)), "\n")
	text = strings.Join(lines[max(0, len(lines)-quotedLines):], "\n")
	return strings.ToValidUTF8(text[max(0, len(text)-quotedBytes):], "")
}

// savedOutput returns what the failed plan's instructions printed, if they asked for that to be saved.
func (s *Secret) savedOutput() string {
	var outputs map[string][]byte
	if unzipped, err := gzip.NewReader(bytes.NewReader(s.data["failed-output"])); err == nil {
		_ = json.NewDecoder(io.LimitReader(unzipped, 8<<20)).Decode(&outputs)
	}
	var text string
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		text += string(outputs[name])
	}
	return text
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
		message := LogMessage(scanner.Text())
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
