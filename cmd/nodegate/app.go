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

type app struct {
	log *logrus.Logger
	// format knows the secrets once the settings are loaded.
	format *logFormat

	configFile, rootDir, output, logFormat string
	debug, force                           bool
	root                                   hostfs.Root
	// started tells a usage error from a command's own.
	started bool
}

func newApp() *app {
	a := &app{log: logrus.New(), format: &logFormat{}}
	a.log.SetFormatter(a.format)
	// The tunnel library reports every closed connection to the standard logger.
	logrus.SetFormatter(a.format)
	logrus.SetLevel(logrus.FatalLevel)
	return a
}

// settingFlags are the flags that set a config key.
var settingFlags = []struct{ name, key, usage string }{
	{"command", "joinCommand", "the join command as `TEXT`; other users can see it in the process list"},
	{"command-file", "joinCommandFile", "read the join command from `FILE`, or from standard input with -"},
	{"roles", "roles", "`LIST` of etcd, controlplane and worker, replacing the command's"},
	{"node-name", "nodeName", "short, fqdn, a `NAME`, or a template such as web-{ip}"},
	{"address", "address", "an IP `ADDRESS`, an interface, a CIDR or a cloud keyword"},
	{"internal-address", "internalAddress", "the same, for the `ADDRESS` used between nodes"},
	{"server", "server", "Rancher's `URL`, in place of the command's"},
	{"cluster", "cluster", "the cluster's `NAME` or id, for use with an API token"},
	{"api-token-file", "apiTokenFile", "read a Rancher API token from `FILE`"},
	{"ca-file", "caFile", "also trust the CAs in `FILE`"},
	{"kubernetes-version", "kubernetesVersion", "the cluster's `VERSION`, such as v1.30.4+rke2r1, for checks and images"},
	{"jitter", "jitter", "wait a random time up to `DURATION` before registering (default 10s)"},
	{"timeout", "timeout", "give up after `DURATION` (default 30m)"},
}

const keyAnnotation = "key"

func settingFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.String(name, "", usage)
	flags.Lookup(name).Annotations = map[string][]string{keyAnnotation: {key}}
}

func listFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.StringArray(name, nil, usage)
	flags.Lookup(name).Annotations = map[string][]string{keyAnnotation: {key}}
}

var verbForm = regexp.MustCompile(`^[a-z-]{1,20}$`)

// showHelp serves a command that only has others under it. It repeats a stray word only if that cannot be a secret.
func showHelp(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	remedy := "See: " + cmd.CommandPath() + " --help"
	if !verbForm.MatchString(args[0]) {
		return fault.New(fault.Usage, "unknown command").Fix(remedy)
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		remedy = "Did you mean " + near[0] + "?"
	}
	return fault.New(fault.Usage, "unknown command %q", args[0]).Fix(remedy)
}

func (a *app) execute(ctx context.Context) error {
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
	flags.StringVar(&a.configFile, "config", "", "read settings from `FILE` (default /etc/nodegate/config.yaml)")
	for _, f := range settingFlags {
		settingFlag(flags, f.name, f.key, f.usage)
	}
	listFlag(flags, "ignore-check", "ignoreChecks", "go on although the check `ID` fails; repeatable, or all")
	flags.BoolVar(&a.force, "force", false, "clean a host that may belong to another cluster; for leave, take a risk that it names")
	flags.StringVar(&a.rootDir, "root", "", "confine every file and mount operation to `DIR`")
	flags.StringVarP(&a.output, "output", "o", "text", "print results as `FORMAT`: text or json")
	flags.StringVar(&a.logFormat, "log-format", "auto", "log as `FORMAT`: auto, text, json or journal")
	flags.BoolVar(&a.debug, "debug", false, "log more")
	root.AddCommand(a.joinCommand(), a.configCommand(), a.checkCommand(), a.cleanCommand(), a.pullCommand(), a.sealCommand(),
		a.leaveCommand(), a.doctorCommand(), a.repairCommand(),
		a.statusCommand(), a.waitCommand(), a.leaseCommand(), a.versionCommand())
	root.AddCommand(buildCommands()...)

	err := root.ExecuteContext(ctx)
	if err != nil && !a.started && !fault.Known(err) {
		return fault.New(fault.Usage, "%w", err).Fix("See: nodegate --help")
	}
	return err
}

func (a *app) prepare() (err error) {
	if !slices.Contains([]string{"text", "json"}, a.output) {
		return fault.New(fault.Usage, "--output %s is neither text nor json", secret.Quote(a.output))
	}
	if err := a.format.choose(a.logFormat); err != nil {
		return err
	}
	if a.debug {
		a.log.SetLevel(logrus.DebugLevel)
		logrus.SetLevel(logrus.InfoLevel)
	}
	if a.root, err = hostfs.At(a.rootDir); err != nil {
		return fault.New(fault.Usage, "--root: %w", err)
	}
	a.started = true
	return nil
}

// noArguments does not repeat what it was given, which is often a join command with its token.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fault.New(fault.Usage, "%s takes no arguments", cmd.CommandPath()).
			Fix("Give a join command with --command-file, or in quotes after --command.")
	}
	return nil
}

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

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			result := struct {
				Version string `json:"version"`
			}{buildVersion()}
			return show(a, result, func(t *table) { t.row("nodegate " + result.Version) })
		},
	}
}
