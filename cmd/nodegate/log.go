package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

const remedyField = "remedy"

// logFormat formats log lines. Every line passes through it, so this is where secrets and control characters are removed.
type logFormat struct {
	style   string
	secrets []secret.Value
}

func (f *logFormat) choose(style string) error {
	switch style {
	case "auto":
		if yes, _ := journal.StderrIsJournalStream(); yes {
			f.style = "journal"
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
	clean := entry.Dup()
	clean.Level, clean.Message = entry.Level, secret.Redact(entry.Message, f.secrets...)
	for key, value := range clean.Data {
		clean.Data[key] = secret.Redact(fmt.Sprint(value), f.secrets...)
	}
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
	text := clean.Message
	if cause, ok := clean.Data[logrus.ErrorKey]; ok {
		text += fmt.Sprint(": ", cause)
	}
	if remedy, ok := clean.Data[remedyField]; ok {
		text += fmt.Sprint("\n", remedy)
	}
	return []byte(prefix + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n"+indent) + "\n"), nil
}

// report logs the error that ended a command, with its remedy.
func (a *app) report(err error) {
	entry := logrus.NewEntry(a.log)
	if remedy := fault.RemedyOf(err); remedy != "" {
		entry = entry.WithField(remedyField, remedy)
	}
	entry.Error(err)
}
