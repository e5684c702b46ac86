package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"
)

// journalHook sends log entries to the journal with their fields, so that "journalctl NODEGATE_REASON=clock" finds them.
type journalHook struct {
	format *logFormat
	// unit is the service that this process runs in, if it is known.
	unit string
}

var serviceInCgroup = regexp.MustCompile(`(?m)/([^/\n]+\.service)$`)

// logToJournal makes log write to the journal's own socket in place of standard error.
func logToJournal(log *logrus.Logger, format *logFormat) {
	hook := journalHook{format: format}
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	if m := serviceInCgroup.FindSubmatch(cgroups); m != nil {
		hook.unit = string(m[1])
	}
	log.AddHook(hook)
	log.SetOutput(io.Discard)
}

// Levels implements logrus.Hook.
func (journalHook) Levels() []logrus.Level { return logrus.AllLevels }

// Fire implements logrus.Hook. An entry that the journal does not take goes to standard error, which leads there too.
func (h journalHook) Fire(entry *logrus.Entry) error {
	clean := h.format.redacted(entry)
	// An old journald cannot tell the unit of a process that has ended, and "journalctl -u" would then miss the last error.
	// That command also matches OBJECT_SYSTEMD_UNIT.
	fields := map[string]string{"SYSLOG_IDENTIFIER": "nodegate", "OBJECT_SYSTEMD_UNIT": h.unit}
	for key, value := range clean.Data {
		fields["NODEGATE_"+strings.ToUpper(key)] = fmt.Sprint(value)
	}
	if journal.Send(entryText(clean), priorities[entry.Level], fields) == nil {
		return nil
	}
	line, err := h.format.Format(entry)
	if err == nil {
		_, err = os.Stderr.Write(line)
	}
	return err
}
