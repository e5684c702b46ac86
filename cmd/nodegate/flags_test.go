package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/test/kit"
)

// verbs returns every command by its path below "nodegate".
func verbs(root *cobra.Command) map[string]*cobra.Command {
	all := map[string]*cobra.Command{}
	for _, cmd := range root.Commands() {
		all[cmd.Name()] = cmd
		for name, child := range verbs(cmd) {
			all[cmd.Name()+" "+name] = child
		}
	}
	return all
}

func TestHelpShowsOnlyTheFlagsThatAVerbReads(t *testing.T) {
	all := verbs(newApp().rootCommand())
	for verb, flags := range map[string]struct{ shown, hidden string }{
		"join":          {"--jitter --roles --force --rejoin --output", "--archive"},
		"status":        {"--root --output", "--config --command --force --timeout"},
		"seal":          {"--config --force --verify", "--roles --command --jitter"},
		"version":       {"--output", "--root --config"},
		"lease release": {"--cluster --kubeconfig --all", "--roles --force"},
	} {
		help := all[verb].UsageString()
		kit.Contains(t, help, strings.Fields(flags.shown)...)
		for flag := range strings.FieldsSeq(flags.hidden) {
			if strings.Contains(help, flag) {
				t.Errorf("the help of %s shows %s", verb, flag)
			}
		}
	}
}

func TestFlagTablesNameRealVerbsAndFlags(t *testing.T) {
	root := newApp().rootCommand()
	all := verbs(root)
	for verb, cmd := range all {
		if _, listed := flagsRead[verb]; !listed && !cmd.HasSubCommands() && !cmd.Hidden && verb != "version" {
			t.Errorf("flagsRead lacks %s", verb)
		}
	}
	for verb, names := range flagsRead {
		for _, name := range names {
			if all[verb] == nil || name != everyFlag && root.PersistentFlags().Lookup(name) == nil {
				t.Errorf("flagsRead has %s --%s, which does not exist", verb, name)
			}
		}
	}
	for entry := range ownUsage {
		verb, name, _ := strings.Cut(entry, " --")
		if !slices.Contains(flagsRead[verb], name) && !slices.Contains(flagsRead[verb], everyFlag) {
			t.Errorf("ownUsage has %s, which is not shown", entry)
		}
	}
}

func TestSharedFlagsWorkOnEitherSideOfTheVerb(t *testing.T) {
	for _, line := range []string{"--root /a --force --jitter 3s seal", "seal --root /a --force --jitter 3s", "--root /a lease --force status --jitter 3s"} {
		a := newApp()
		cmd, rest, err := a.rootCommand().Find(strings.Fields(line))
		kit.Must(t, err)
		kit.Must(t, cmd.ParseFlags(rest))
		if a.rootDir != "/a" || !a.force || !cmd.Flag("jitter").Changed {
			t.Errorf("%q gave the root %q and force %v", line, a.rootDir, a.force)
		}
	}
}
