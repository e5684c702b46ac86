package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodegate/nodegate/internal/fault"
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

// parse finds the verb in a command line, and parses its flags.
func parse(line string) (*cobra.Command, error) {
	cmd, rest, err := newApp().rootCommand().Find(strings.Fields(line))
	if err != nil {
		return nil, err
	}
	return cmd, cmd.ParseFlags(rest)
}

func TestAVerbRefusesAFlagThatItDoesNotRead(t *testing.T) {
	defer func(original []string) { os.Args = original }(os.Args)
	for _, line := range []string{
		"seal --verify --timeout nonsense", "status --command-file /nope", "--command-file /nope status", "--force status",
		"wait --config /nope", "version --roles worker", "lease status --force", "remove db-1 --node-name db-2",
	} {
		os.Args = append([]string{"nodegate", "--root", t.TempDir()}, strings.Fields(line)...)
		if err := newApp().execute(t.Context()); fault.KindOf(err) != fault.Usage || fault.ReasonOf(err) != "bad-usage" {
			t.Errorf("%q ends with %v", line, err)
		}
	}
}

func TestHelpShowsEveryFlagThatAVerbTakes(t *testing.T) {
	for name, cmd := range verbs(newApp().rootCommand()) {
		help := cmd.UsageString()
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !strings.Contains(help, "--"+f.Name) {
				t.Errorf("%s takes --%s, and its help does not say so", name, f.Name)
			}
		})
	}
}

func TestFlagsWorkOnEitherSideOfTheVerb(t *testing.T) {
	for line, want := range map[string]string{
		"--root /a --force --timeout 3s join":         "join",
		"--timeout=3s --root /a --force clean --yes":  "clean",
		"leave --root /a --force --timeout 3s":        "leave",
		"--root /a lease --timeout 3s release db-1":   "release",
		"--root /a --timeout 3s remove --force clean": "remove",
	} {
		cmd, err := parse(line)
		kit.Must(t, err)
		if cmd.Name() != want || cmd.Flag("root").Value.String() != "/a" || cmd.Flag("timeout").Value.String() != "3s" {
			t.Errorf("%q gave the verb %s, or lost a value", line, cmd.Name())
		}
		if cmd.Flags().Changed("force") != strings.Contains(line, "--force") {
			t.Errorf("%q lost --force", line)
		}
	}
}

func TestLeaveAndMovePassOnTheSettingsOfTheirSteps(t *testing.T) {
	const lease = "--lease-kubeconfig k --lease-token-file f --lease-namespace n"
	leaseKeys := []string{"lease.kubeconfig=k", "lease.tokenFile=f", "lease.namespace=n"}
	for line, c := range map[string]struct {
		define func(*verb)
		want   []string
	}{
		lease:                            {leaveVerb, leaseKeys},
		lease + " --wait ready --strict": {moveVerb, append([]string{"strict=true", "wait=ready"}, leaseKeys...)},
	} {
		v := &verb{Command: &cobra.Command{}}
		c.define(v)
		kit.Must(t, v.ParseFlags(strings.Fields(line)))
		var got []string
		for _, flag := range v.typedSettings() {
			got = append(got, flag.Key+"="+flag.Value)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s %s sets %v", v.Name(), line, got)
		}
	}
}
