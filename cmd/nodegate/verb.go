package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
)

// verb is one command. A function such as joinVerb fills it in: its help, its flags, and what it runs.
type verb struct {
	*cobra.Command
	app *app
	// options is what the verb passes to package agent. Flags and the loaded settings fill it in.
	options    agent.Options
	settings   []setting
	configFile string
	yes        bool
	// needsCommand makes loading fail without a join command.
	needsCommand bool
	// ownSettings keeps runs from loading the settings, for a verb that does without them or handles their failure.
	ownSettings bool
}

// command returns the command that define describes. It takes no arguments unless define says so.
func (a *app) command(define func(*verb)) *cobra.Command {
	v := &verb{Command: &cobra.Command{Args: noArguments}, app: a, options: agent.Options{Log: a.log}}
	v.options.Version = buildVersion()
	define(v)
	if v.Long != "" {
		v.Long = v.Short + ".\n" + v.Long
	}
	return v.Command
}

// noArguments rejects any argument. Unlike cobra.NoArgs it does not quote it, since it is often a join command with its token.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fault.Usage.New("bad-usage", "%s takes no arguments", cmd.CommandPath()).
			Fix("Give a join command with --command-file, or in quotes after --command.")
	}
	return nil
}

// load reads the settings into the options, and logs their warnings.
func (v *verb) load() error {
	s, err := config.Load(config.Sources{
		Root: v.app.root, File: v.configFile, Environ: os.Environ(), Stdin: v.InOrStdin(), Flags: v.typedSettings(), CommandOptional: !v.needsCommand,
	})
	if err != nil {
		return err
	}
	v.options.Settings, v.app.format.secrets = s, s.Secrets()
	if v.Flags().Changed("timeout") {
		v.options.Patience = s.Timeout
	}
	for _, warning := range s.Warnings {
		v.app.log.Warn(warning)
	}
	return nil
}

// outcome is what a verb saw, together with what it was asked.
type outcome interface {
	// Unmet returns nil only if all that was asked was seen to be true. Otherwise it names what is false or could not be seen.
	Unmet() error
}

// errExcused ends with exit 0 a run in which the user has asked for no verdict, such as a watch that a person interrupts.
var errExcused = errors.New("no verdict was asked for")

// runs gives a verb its work. The verb loads the settings, calls run, and prints the result if there is one, even after a failure.
// It exits 0 only if that result holds against what was asked.
func runs[T outcome](v *verb, run func(context.Context, agent.Options) (T, error), asText func(*table, T)) {
	v.RunE = func(*cobra.Command, []string) error {
		if !v.ownSettings {
			if err := v.load(); err != nil {
				return err
			}
		}
		result, err := run(v.Context(), v.options)
		if errors.Is(err, errExcused) {
			return nil
		}
		if reflect.ValueOf(result).IsNil() {
			return cmp.Or[error](err, fault.Unexpected.New("unexpected", "%s ended without a result", v.CommandPath()))
		}
		if err == nil {
			err = result.Unmet()
		}
		return showFailure(v.app, result, err, func(t *table) { asText(t, result) })
	}
}
