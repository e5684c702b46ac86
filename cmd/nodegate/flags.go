package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
)

// settingFlags are the shared flags that set a config key.
var settingFlags = []struct{ name, key, usage string }{
	{"command", "joinCommand", "the join command as `TEXT`; your shell's history and sudo keep it, so prefer --command-file"},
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
	{"jitter", "jitter", "wait a random time up to `DURATION` before registering (default: by the server's load)"},
	{"timeout", "timeout", "give up after `DURATION` (default 30m)"},
}

// These groups of shared flags are read by several verbs.
var (
	// serverFlags say which server to reach, and how to trust it.
	serverFlags = []string{"config", "root", "command", "command-file", "server", "ca-file", "timeout"}
	// clusterFlags also say which of its clusters is meant.
	clusterFlags = slices.Concat(serverFlags, []string{"cluster", "api-token-file"})
	// nodeFlags also say which node this host is.
	nodeFlags = slices.Concat(clusterFlags, []string{"node-name", "address", "force"})
)

// everyFlag stands for all the shared flags in flagsRead.
const everyFlag = "*"

// flagsRead lists the shared flags that each verb reads. Only those are in its help, its man page and its completions.
// Every verb still accepts the others, so that a script can give the same flags to all.
var flagsRead = map[string][]string{
	"join":          {everyFlag},
	"config":        {everyFlag},
	"move":          {everyFlag},
	"health":        {"config", "root", "ca-file", "timeout"},
	"remove":        slices.Concat(clusterFlags, []string{"force"}),
	"check":         slices.Concat(nodeFlags, []string{"roles", "internal-address", "kubernetes-version", "ignore-check"}),
	"netcheck":      slices.Concat(clusterFlags, []string{"roles", "kubernetes-version", "force"}),
	"clean":         nodeFlags,
	"leave":         nodeFlags,
	"pull":          slices.Concat(clusterFlags, []string{"roles", "kubernetes-version"}),
	"seal":          {"config", "root", "force"},
	"doctor":        clusterFlags,
	"repair":        clusterFlags,
	"status":        {"root"},
	"wait":          {"root", "timeout"},
	"fleet":         slices.Concat(serverFlags, []string{"api-token-file"}),
	"lease init":    serverFlags,
	"lease status":  slices.Concat(serverFlags, []string{"api-token-file"}),
	"lease release": slices.Concat(serverFlags, []string{"api-token-file"}),
}

// ownUsage replaces a shared flag's description where it means something particular to a verb.
var ownUsage = map[string]string{
	"config --force":                 "show the settings as with cleanup: force",
	"check --force":                  "judge the host as a join with --force would",
	"netcheck --force":               "listen on the cluster's ports although this host is or was a node",
	"netcheck --roles":               "`LIST` of this host's roles, against a running cluster that it has not joined (default worker)",
	"netcheck --timeout":             "wait up to `DURATION` for netcheck to be started on the peers (default 2m)",
	"health --timeout":               "ask again for up to `DURATION` while a check gets no answer (default 5s)",
	"doctor --timeout":               "ask again for up to `DURATION` while the host or Rancher gives no answer (default 5s)",
	"fleet --timeout":                "ask a silent source again for up to `DURATION` (default 5s), or with --wait, wait that long (default 30m)",
	"leave --force":                  "take a risk that a refusal has named, such as going from two etcd members to one",
	"leave --node-name":              "the `NAME` that this host joined with, if the config does not give it",
	"move --force":                   "take a risk that a refusal to leave has named, such as going from two etcd members to one",
	"remove --force":                 "take a risk that a refusal has named, such as going from two etcd members to one",
	"seal --config":                  "also take the tokens and logins out of the config `FILE`",
	"seal --force":                   "delete etcd data for good; with --root, also seal the copy of a member",
	"lease release --api-token-file": "read a Rancher API token from `FILE`, to reach the cluster's own lock",
}

// addSharedFlags defines the flags that every command accepts, before or after its name.
func (a *app) addSharedFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.configFile, "config", "", "read settings from `FILE` (default /etc/nodegate/config.yaml)")
	for _, f := range settingFlags {
		settingFlag(flags, f.name, f.key, f.usage)
	}
	listFlag(flags, "ignore-check", "ignoreChecks", "go on although the check `ID` fails; repeatable, or all")
	flags.BoolVar(&a.force, "force", false, "clean a host that is, or may be, a member of a cluster")
	flags.StringVar(&a.rootDir, "root", "", "confine every file and mount operation to `DIR`")
	// revealFlags shows each of the above on the verbs that read it. Every verb reads the ones below.
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = true })

	flags.StringVarP(&a.output, "output", "o", "text", "print results as `FORMAT`: text or json")
	flags.StringVar(&a.logFormat, "log-format", "auto", "log as `FORMAT`: auto, text, json or journal")
	flags.BoolVar(&a.debug, "debug", false, "log more")
}

// revealFlags gives cmd, and each command below it, a visible copy of every shared flag that it reads.
// The copy has the same value as the hidden flag, and takes its place.
func revealFlags(cmd *cobra.Command) {
	verb := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
	cmd.Root().PersistentFlags().VisitAll(func(shared *pflag.Flag) {
		if !shared.Hidden || !slices.Contains(flagsRead[verb], shared.Name) && !slices.Contains(flagsRead[verb], everyFlag) {
			return
		}
		visible := *shared
		visible.Hidden = false
		if usage, ok := ownUsage[verb+" --"+shared.Name]; ok {
			visible.Usage = usage
		}
		cmd.Flags().AddFlag(&visible)
	})
	for _, child := range cmd.Commands() {
		revealFlags(child)
	}
}

// typedTimeout returns the value of --timeout, or zero if that flag was not given.
func typedTimeout(cmd *cobra.Command, s *config.Settings) time.Duration {
	if cmd.Flag("timeout").Changed {
		return s.Timeout
	}
	return 0
}

// keyAnnotation names the annotation in which a flag carries its config key.
const keyAnnotation = "key"

// settingFlag defines a flag that sets a config key. The config package parses its value.
func settingFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.String(name, "", usage)
	flags.Lookup(name).Annotations = map[string][]string{keyAnnotation: {key}}
}

// addCheckFlags defines the flags of the verbs that run the checks.
func addCheckFlags(flags *pflag.FlagSet) {
	listFlag(flags, "extra-check", "extraChecks", "also run the `SET` of checks: cis or longhorn; repeatable")
	flags.Bool("strict", false, "fail on a check's warning too")
	flags.Lookup("strict").Annotations = map[string][]string{keyAnnotation: {"strict"}}
}

// addRemovalFlags defines the flags of the verbs that take a node out of its cluster.
func addRemovalFlags(flags *pflag.FlagSet, o *agent.Options, yes *bool) {
	flags.BoolVar(&o.AbandonVolumes, "abandon-volumes", false, "let a node go although it holds the only copy of a bound volume")
	flags.BoolVarP(yes, "yes", "y", false, "do not ask")
}

// listFlag is like settingFlag, for a flag that may be repeated.
func listFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.StringArray(name, nil, usage)
	flags.Lookup(name).Annotations = map[string][]string{keyAnnotation: {key}}
}
