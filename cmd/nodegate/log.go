package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// The fields of the log entry that reports a command's failure.
const (
	reasonField = "reason"
	remedyField = "remedy"
)

// logFormat formats log lines. Every line passes through it, so this is where secrets and control characters are removed.
type logFormat struct {
	style   string
	secrets []secret.Value
}

// chooseLogFormat applies --log-format.
func (a *app) chooseLogFormat() error {
	f, style := a.format, a.logFormat
	switch style {
	case "auto":
		if yes, _ := journal.StderrIsJournalStream(); yes {
			f.style = "journal"
			logToJournal(a.log, f)
		}
	case "text", "json", "journal":
		f.style = style
	default:
		return fault.Usage.New("bad-usage", "--log-format %s is not auto, text, json or journal", secret.Quote(style))
	}
	return nil
}

var priorities = map[logrus.Level]journal.Priority{
	logrus.ErrorLevel: journal.PriErr, logrus.WarnLevel: journal.PriWarning, logrus.InfoLevel: journal.PriInfo, logrus.DebugLevel: journal.PriDebug,
}

// Format implements logrus.Formatter. It indents the later lines of a message, so that none can pass for an entry of its own.
func (f *logFormat) Format(entry *logrus.Entry) ([]byte, error) {
	clean := f.redacted(entry)
	if f.style == "json" {
		return new(logrus.JSONFormatter).Format(clean)
	}

	prefix := fmt.Sprintf("%s %-7s ", entry.Time.Format(time.TimeOnly), entry.Level)
	indent := strings.Repeat(" ", len(prefix))
	if f.style == "journal" {
		// The journal adds the time, and reads the level from this prefix.
		prefix = fmt.Sprintf("<%d>", priorities[entry.Level])
		indent = prefix
	}
	return []byte(prefix + strings.ReplaceAll(entryText(clean), "\n", "\n"+indent) + "\n"), nil
}

// redacted returns a copy of an entry without its secrets, control characters and empty fields.
func (f *logFormat) redacted(entry *logrus.Entry) *logrus.Entry {
	clean := entry.Dup()
	clean.Level, clean.Message = entry.Level, secret.Redact(entry.Message, f.secrets...)
	for key, value := range clean.Data {
		text := secret.Redact(fmt.Sprint(value), f.secrets...)
		clean.Data[key] = text
		if text == "" {
			delete(clean.Data, key)
		}
	}
	return clean
}

// entryText returns an entry's message, followed by its error and its remedy if it has them.
func entryText(entry *logrus.Entry) string {
	text := entry.Message
	if cause, ok := entry.Data[logrus.ErrorKey]; ok {
		text += fmt.Sprint(": ", cause)
	}
	if remedy, ok := entry.Data[remedyField]; ok {
		text += fmt.Sprint("\n", remedy)
	}
	return strings.TrimSpace(text)
}

// report logs the error that ended a command, with its remedy. Outside JSON, the reason id also follows the message,
// since that is what a reader looks up in the manual.
func (a *app) report(err error) {
	reason := fault.ReasonOf(err)
	entry := a.log.WithFields(a.lastFields.get()).WithFields(logrus.Fields{reasonField: string(reason), remedyField: fault.RemedyOf(err)})
	if a.format.style == "json" {
		entry.Error(err)
		return
	}
	entry.Errorf("%v [%s]", err, reason)
}

// logWaits returns a function that logs what the run is waiting for, whenever that changes.
func (a *app) logWaits() func(what string) {
	var last string
	return func(what string) {
		if what != last {
			a.log.Info("waiting for " + what)
		}
		last = what
	}
}

// lastFields is a logrus hook that remembers the node, the cluster and the phase of the latest entry that had them.
// The error that ends a command is logged after the run has ended, and gets those fields from here.
type lastFields struct{ fields atomic.Pointer[logrus.Fields] }

// Levels implements logrus.Hook.
func (*lastFields) Levels() []logrus.Level { return logrus.AllLevels }

// Fire implements logrus.Hook.
func (l *lastFields) Fire(entry *logrus.Entry) error {
	if phase, ok := entry.Data["phase"]; ok {
		l.fields.Store(&logrus.Fields{"node": entry.Data["node"], "cluster": entry.Data["cluster"], "phase": phase})
	}
	return nil
}

func (l *lastFields) get() logrus.Fields {
	if fields := l.fields.Load(); fields != nil {
		return *fields
	}
	return nil
}
