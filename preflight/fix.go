package preflight

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file holds what the checks' fixes share.

// runLive runs a program that changes the running system. Under --root it does nothing, since only files are in reach there.
func runLive(ctx context.Context, root hostfs.Root, program string, args ...string) error {
	if !root.Live() {
		return nil
	}
	if out, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w %s", program, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// persist adds lines to a file of nodegate's own, so that a fix survives a reboot. It returns a description of the fix.
func persist(root hostfs.Root, file string, lines []string) (string, error) {
	if len(lines) == 0 {
		return "", nil
	}
	all := slices.DeleteFunc(strings.Split(root.Text(file), "\n"), func(line string) bool { return line == "" || slices.Contains(lines, line) })
	if err := root.WriteFile(file, []byte(strings.Join(append(all, lines...), "\n")+"\n"), 0o644); err != nil {
		return "", err
	}
	if !root.Live() {
		return "added " + strings.Join(lines, ", ") + " to " + file, nil
	}
	return "applied " + strings.Join(lines, ", ") + " and saved that in " + file, nil
}

// askForFix ends the remedy of a check whose fix is optional.
func askForFix(id string) string {
	return "nodegate does that on \"check --fix\", or in a join if the config has \"fixes: [" + id + "]\"."
}
