package fleet

import (
	"errors"
	"os"
	"path/filepath"
)

// journalctl stands in for the real program under --root. It prints the agent's log, which lies beside the host's root,
// with the newest line first. It knows no other unit.
const journalctl = `#!/bin/sh
case "$*" in *rancher-system-agent*--reverse*) exec tac "$(dirname "$0")/journal" ;; esac
`

// openJournal makes the log of a host's system agent in dir, with a journalctl that reads it.
func openJournal(dir string) (*os.File, error) {
	journal, err := os.Create(filepath.Join(dir, "journal"))
	return journal, errors.Join(err, os.WriteFile(filepath.Join(dir, "journalctl"), []byte(journalctl), 0o755))
}
