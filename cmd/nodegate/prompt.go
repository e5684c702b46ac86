package main

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/nodegate/nodegate/internal/fault"
)

// confirm shows a plan on standard error and asks whether to carry it out. With --yes it does neither.
func (v *verb) confirm(plan func(*table)) error {
	if v.yes {
		return nil
	}
	var t table
	plan(&t)
	if err := t.write(os.Stderr); err != nil {
		return err
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fault.Usage.New("no-terminal", "there is no terminal to ask on, and nothing was changed").
			Fix("To carry out this plan, add --yes.")
	}
	fmt.Fprint(os.Stderr, "Carry out this plan? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case text := <-answer:
		if slices.Contains([]string{"y", "yes"}, text) {
			return nil
		}
	case <-v.Context().Done():
	}
	return fault.Refused.New("not-confirmed", "not confirmed, and nothing was changed")
}
