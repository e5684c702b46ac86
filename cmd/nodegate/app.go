package main

import (
	"context"
	"regexp"
	"runtime/debug"
	"slices"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// version is set by the Makefile.
var version string

// app is what every verb shares: the log, standard output, and the flags that say how to use them and where the host is.
type app struct {
	log *logrus.Logger
	// format redacts the log. Loading the settings tells it the secrets.
	format     *logFormat
	lastFields lastFields

	rootDir, output, logFormat string
	debug                      bool
	root                       hostfs.Root
	// started is set once the command line has been parsed. Any error before that is one of usage.
	started bool
	// printed is set once a result has been written to standard output.
	printed bool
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

// places groups the verbs in the help by where they run.
var places = []struct {
	title string
	verbs []func(*verb)
}{
	{"On a host:", []func(*verb){joinVerb, checkVerb, netcheckVerb, statusVerb, waitVerb, healthVerb, doctorVerb, leaveVerb, moveVerb, cleanVerb}},
	{"From anywhere:", []func(*verb){fleetVerb, removeVerb, maintainVerb, repairVerb, leaseVerb, configVerb}},
	{"In an image build:", []func(*verb){pullVerb, sealVerb}},
}

// rootCommand builds the tree of all commands.
func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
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
	flags := root.PersistentFlags()
	flags.StringVar(&a.rootDir, "root", "", "confine every file and mount operation to `DIR`")
	flags.StringVarP(&a.output, "output", "o", "text", "print results as `FORMAT`: text or json")
	flags.StringVar(&a.logFormat, "log-format", "auto", "log as `FORMAT`: auto, text, json or journal")
	flags.BoolVar(&a.debug, "debug", false, "log more")
	// While cobra looks for the verb, it skips the word after a flag that it does not know. This entry makes it find
	// the verb in "nodegate --force clean". No verb inherits the entry, so a verb without --force still refuses the flag.
	root.Flags().Bool("force", false, "")
	root.Flags().Lookup("force").Hidden = true

	for _, place := range places {
		root.AddGroup(&cobra.Group{ID: place.title, Title: place.title})
		for _, v := range place.verbs {
			cmd := a.command(v)
			cmd.GroupID = place.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.command(versionVerb))
	root.AddCommand(buildCommands()...)
	return root
}

func (a *app) execute(ctx context.Context) error {
	cmd, err := a.rootCommand().ExecuteContextC(ctx)
	if err != nil && !a.started && !fault.Known(err) {
		err = fault.Usage.New("bad-usage", "%w", err).Fix("See: " + cmd.CommandPath() + " --help")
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

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

type versionResult struct {
	Version string `json:"version"`
}

func versionVerb(v *verb) {
	v.Use, v.Short = "version", "Print the version"
	v.RunE = func(*cobra.Command, []string) error {
		result := versionResult{buildVersion()}
		return show(v.app, result, func(t *table) { t.row("nodegate " + result.Version) })
	}
}
