package systemd

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

const (
	// readTimeout bounds a question to systemd or to its journal.
	readTimeout = 10 * time.Second
	// maxJournal is the most bytes of a journal that are returned.
	maxJournal = 1 << 20
)

// Journal returns the messages of a unit's last lines that are no older than age.
func Journal(ctx context.Context, unit string, lines int, age time.Duration) (string, error) {
	return journal(ctx, unit, lines, age, "cat")
}

// DatedJournal is like Journal, with the time and the sender before each message.
func DatedJournal(ctx context.Context, unit string, lines int, age time.Duration) (string, error) {
	return journal(ctx, unit, lines, age, "short-iso")
}

func journal(ctx context.Context, unit string, lines int, age time.Duration, format string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// systemd 219 takes no absolute time in UTC, so the time is relative.
	out, err := exec.CommandContext(ctx, "journalctl", "--unit", unit, "--lines", strconv.Itoa(lines), "--output", format,
		"--no-pager", "--quiet", "--since", fmt.Sprintf("-%ds", int(age.Seconds())+1)).Output()
	return WholeLines(out, maxJournal), err
}

// WholeLines returns the end of a log, up to size bytes. It cuts between lines, so that it cannot leave half of a secret.
func WholeLines(log []byte, size int) string {
	start := max(0, len(log)-size)
	for start > 0 && start < len(log) && log[start-1] != '\n' {
		start++
	}
	return string(log[start:])
}

// ReadJournalBackwards gives read a unit's messages, newest first. read may stop early. It is not called if there is no journalctl.
func ReadJournalBackwards(ctx context.Context, root hostfs.Root, unit string, read func(io.Reader)) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	args := []string{"--unit", unit, "--reverse", "--output", "cat", "--no-pager"}
	if !root.Live() {
		args = append(args, "--root", root.Literal("/"))
	}
	cmd := exec.CommandContext(ctx, "journalctl", args...)
	messages, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return
	}
	read(messages)
	cancel()
	_ = cmd.Wait()
}
