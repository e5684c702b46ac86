package main

import (
	"context"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// version is set by the Makefile.
var version string

// app holds the values of the shared flags, and the log.
type app struct {
	log *logrus.Logger
	// format redacts the log. loadSettings tells it the secrets.
	format     *logFormat
	lastFields lastFields

	configFile, rootDir, output, logFormat string
	debug, force                           bool
	root                                   hostfs.Root
	// started is set once the command line has been parsed. Any error before that is one of usage.
	started bool
	// printed is set once a result has been written to standard output.
	printed bool
	// concluded is set once a verb's result has been held against what was asked.
	concluded bool
}

func newApp() *app {
	a := &app{log: logrus.New(), format: &logFormat{}}
	a.log.SetFormatter(a.format)
	a.log.AddHook(&a.lastFields)
	// Silence the standard logger, to which the tunnel library reports every closed connection. --debug turns it on.
	logrus.SetFormatter(a.format)
	logrus.SetLevel(logrus.FatalLevel)
	return a
}

var verbForm = regexp.MustCompile(`^[a-z-]{1,20}$`)

// showHelp runs for a command that only groups others. It prints the help, or rejects an unknown verb.
// The error quotes that word only if it has the form of a verb, since it could be a pasted token.
func showHelp(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	remedy := "See: " + cmd.CommandPath() + " --help"
	if !verbForm.MatchString(args[0]) {
		return fault.Usage.New("bad-usage", "unknown command").Fix(remedy)
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		remedy = "Did you mean " + near[0] + "?"
	}
	return fault.Usage.New("bad-usage", "unknown command %q", args[0]).Fix(remedy)
}

// rootCommand builds the tree of all commands.
func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:                        "nodegate",
		Short:                      "Join this host to a Rancher custom cluster, or say exactly why not",
		Version:                    buildVersion(),
		SilenceUsage:               true,
		SilenceErrors:              true,
		RunE:                       showHelp,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		PersistentPreRunE:          func(*cobra.Command, []string) error { return a.prepare() },
	}
	a.addSharedFlags(root.PersistentFlags())
	root.AddCommand(a.joinCommand(), a.configCommand(), a.checkCommand(), a.netcheckCommand(), a.cleanCommand(), a.pullCommand(), a.sealCommand(),
		a.leaveCommand(), a.removeCommand(), a.moveCommand(), a.healthCommand(), a.doctorCommand(), a.repairCommand(),
		a.statusCommand(), a.waitCommand(), a.fleetCommand(), a.leaseCommand(), a.versionCommand())
	a.requireConclusion(root)
	root.AddCommand(buildCommands()...)
	revealFlags(root)
	return root
}

func (a *app) execute(ctx context.Context) error {
	err := a.rootCommand().ExecuteContext(ctx)
	if err != nil && !a.started && !fault.Known(err) {
		err = fault.Usage.New("bad-usage", "%w", err).Fix("See: nodegate --help")
	}
	return a.showError(err)
}

// prepare checks and applies the flags that every command reads.
func (a *app) prepare() (err error) {
	if !slices.Contains([]string{"text", "json"}, a.output) {
		return fault.Usage.New("bad-usage", "--output %s is neither text nor json", secret.Quote(a.output))
	}
	if err := a.chooseLogFormat(); err != nil {
		return err
	}
	if a.debug {
		a.log.SetLevel(logrus.DebugLevel)
		logrus.SetLevel(logrus.InfoLevel)
	}
	if a.root, err = hostfs.At(a.rootDir); err != nil {
		return fault.Usage.New("bad-usage", "--root: %w", err)
	}
	a.started = true
	return nil
}

// noArguments rejects any argument. Unlike cobra.NoArgs it does not quote it, since it is often a join command with its token.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fault.Usage.New("bad-usage", "%s takes no arguments", cmd.CommandPath()).
			Fix("Give a join command with --command-file, or in quotes after --command.")
	}
	return nil
}

// loadSettings reads the config with the given flags on top of it, and logs its warnings.
func (a *app) loadSettings(cmd *cobra.Command, commandOptional bool) (*config.Settings, error) {
	src := config.Sources{Root: a.root, File: a.configFile, Environ: os.Environ(), Stdin: cmd.InOrStdin(), CommandOptional: commandOptional}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		text := f.Value.String()
		if list, ok := f.Value.(pflag.SliceValue); ok {
			text = strings.Join(list.GetSlice(), ",")
		}
		if key := f.Annotations[keyAnnotation]; key != nil {
			src.Flags = append(src.Flags, config.Flag{Name: f.Name, Key: key[0], Value: text})
		}
	})
	if a.force {
		src.Flags = append(src.Flags, config.Flag{Name: "force", Key: "cleanup", Value: config.CleanupForce})
	}
	s, err := config.Load(src)
	if err != nil {
		return nil, err
	}
	a.format.secrets = s.Secrets()
	for _, warning := range s.Warnings {
		a.log.Warn(warning)
	}
	return s, nil
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

type versionResult struct {
	Version string `json:"version"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			result := versionResult{buildVersion()}
			return show(a, result, func(t *table) { t.row("nodegate " + result.Version) })
		},
	}
}
