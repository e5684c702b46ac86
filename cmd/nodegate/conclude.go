package main

import (
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/internal/fault"
)

// outcome is what a verb saw, together with what it was asked.
type outcome interface {
	// Unmet returns nil only if all that was asked was seen to be true. Otherwise it names what is false or could not be seen.
	Unmet() error
}

// showsOnly lists the commands that are asked for nothing but their output, so that printing it is their success.
var showsOnly = []string{"nodegate config", "nodegate status", "nodegate version", "nodegate lease status"}

// conclude ends a verb, and is its only way to exit 0. It holds what the verb saw against what was asked, prints the
// result if there is one, and returns the failure. err is what stopped the verb early, if anything did.
func conclude[T outcome](a *app, result T, err error, asText func(*table)) error {
	if value := reflect.ValueOf(result); value.Kind() == reflect.Pointer && value.IsNil() {
		return err
	}
	if err == nil {
		err = result.Unmet()
	}
	a.concluded = true
	return showFailure(a, result, err, asText)
}

// excuse ends a run in which the user has asked for no verdict, such as a watch that a person interrupts.
func (a *app) excuse(err error) error {
	a.concluded = true
	return err
}

// requireConclusion makes cmd, and every verb below it, fail if it returns success without having passed through conclude.
func (a *app) requireConclusion(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		a.requireConclusion(child)
	}
	if cmd.HasSubCommands() || slices.Contains(showsOnly, cmd.CommandPath()) {
		return
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil || a.concluded {
			return err
		}
		return fault.Unexpected.New("unexpected", "%s ended without checking its result", cmd.CommandPath())
	}
}
