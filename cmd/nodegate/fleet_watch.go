package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/nodegate/nodegate/agent/fleet"
)

// fleetScreen shows each reading of "fleet --watch". On a terminal it redraws the screen. Into a pipe, or with JSON,
// it prints the whole result again whenever that has changed.
type fleetScreen struct {
	app *app
	// last is the latest reading that worked, and printed is what was last sent into a pipe.
	last    *fleet.View
	printed string
}

func (s *fleetScreen) show(view *fleet.View, failure error) {
	if view != nil {
		s.last = view
	}
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err == nil && s.app.output == "text" {
		err = s.app.print(s.frame(failure, width, height))
	} else {
		err = s.printIfChanged(view, failure)
	}
	if err != nil {
		// Nobody reads the output any more. SIGPIPE is ignored for the sake of joins, so the watch would otherwise never end.
		s.app.log.Error(err)
		os.Exit(1)
	}
}

func (s *fleetScreen) printIfChanged(view *fleet.View, failure error) error {
	content, err := json.Marshal(view)
	now := fmt.Sprint(string(content), failure)
	if err != nil || now == s.printed {
		return err
	}
	s.printed = now
	if failure != nil {
		s.app.log.Warn(failure)
		return nil
	}
	return show(s.app, view, func(t *table) { t.fleet(view, false) })
}

// frame returns the text that replaces the screen. If the table is too long, the first rows go, which are the well hosts.
func (s *fleetScreen) frame(failure error, width, height int) string {
	var t table
	if s.last != nil {
		t.fleet(s.last, false)
	}
	if failure != nil {
		t.row("Not up to date: " + failure.Error())
	} else {
		t.row("As of " + time.Now().Format(time.TimeOnly))
	}
	var text strings.Builder
	_ = t.write(&text) // A strings.Builder never fails.
	lines := strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
	if extra := len(lines) - (height - 1); extra > 0 && height > 6 {
		lines = append([]string{lines[0], fmt.Sprintf("(%d more above)", extra+1)}, lines[extra+2:]...)
	}
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	frame := home
	for _, line := range lines {
		if width > 0 {
			line = shorten(line, width-1)
		}
		frame += line + clearLine + "\n"
	}
	return frame + clearBelow
}
