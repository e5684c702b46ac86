package main

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nodegate/nodegate/agent/config"
)

// setting is a flag that sets a config key. The config package parses its value.
type setting struct{ name, key, usage string }

// meaning returns the flag with a description that is particular to one verb.
func (s setting) meaning(usage string) setting { return setting{s.name, s.key, usage} }

var (
	timeoutFlag  = setting{"timeout", "timeout", "give up after `DURATION` (default 30m)"}
	apiTokenFlag = setting{"api-token-file", "apiTokenFile", "read a Rancher API token from `FILE`"}
	caFlag       = setting{"ca-file", "caFile", "also trust the CAs in `FILE`"}
	rolesFlag    = setting{"roles", "roles", "`LIST` of etcd, controlplane and worker, replacing the command's"}
	versionFlag  = setting{"kubernetes-version", "kubernetesVersion", "the cluster's `VERSION`, such as v1.30.4+rke2r1, for checks and images"}

	commandFlags = []setting{
		{"command", "joinCommand", "the join command as `TEXT`; your shell's history and sudo keep it, so prefer --command-file"},
		{"command-file", "joinCommandFile", "read the join command from `FILE`, or from standard input with -"},
	}
	// serverFlags say which server to reach, and how to trust it.
	serverFlags = slices.Concat(commandFlags, []setting{{"server", "server", "Rancher's `URL`, in place of the command's"}, caFlag})
	// clusterFlags also say which of its clusters is meant.
	clusterFlags = slices.Concat(serverFlags, []setting{{"cluster", "cluster", "the cluster's `NAME` or id, for use with an API token"}, apiTokenFlag})
	// nodeFlags say which node this host is.
	nodeFlags = []setting{
		{"node-name", "nodeName", "short, fqdn, a `NAME`, or a template such as web-{ip}"},
		{"address", "address", "an IP `ADDRESS`, an interface, a CIDR or a cloud keyword"},
		{"internal-address", "internalAddress", "the same, for the `ADDRESS` used between nodes"},
	}
	// leaseFlags name the hosts' lease store without a config file.
	leaseFlags = []setting{
		{"lease-kubeconfig", "lease.kubeconfig", "the lease store is the cluster of this kubeconfig `FILE`"},
		{"lease-token-file", "lease.tokenFile", "the lease store is Rancher's own cluster, with the token in `FILE`"},
		{"lease-namespace", "lease.namespace", "the lease store's `NAMESPACE` (default nodegate)"},
	}
)

// takes gives the verb a group of flags and any more. A verb that takes a setting also takes --config.
func (v *verb) takes(group []setting, more ...setting) {
	if v.Flags().Lookup("config") == nil {
		v.Flags().StringVar(&v.configFile, "config", "", "read settings from `FILE` (default /etc/nodegate/config.yaml)")
	}
	for _, s := range slices.Concat(group, more) {
		v.Flags().String(s.name, "", s.usage)
		v.settings = append(v.settings, s)
	}
}

// takesList gives the verb a setting that may be repeated.
func (v *verb) takesList(s setting) {
	v.Flags().StringArray(s.name, nil, s.usage)
	v.settings = append(v.settings, s)
}

// takesCheckFlags gives the verb all that the checks read.
func (v *verb) takesCheckFlags(timeout setting) {
	v.takes(slices.Concat(clusterFlags, nodeFlags), rolesFlag, versionFlag, timeout)
	v.takesList(setting{"ignore-check", "ignoreChecks", "go on although the check `ID` fails; repeatable, or all"})
	v.takesList(setting{"extra-check", "extraChecks", "also run the `SET` of checks: cis or longhorn; repeatable"})
	v.Flags().Bool("strict", false, "fail on a check's warning too")
	v.settings = append(v.settings, setting{name: "strict", key: "strict"})
}

// takesJoinFlags gives the verb all that a join reads, which needs a join command.
func (v *verb) takesJoinFlags() {
	v.needsCommand = true
	v.takesCheckFlags(timeoutFlag)
	v.takes([]setting{
		{"jitter", "jitter", "wait a random time up to `DURATION` before registering (default: by the server's load)"},
		{"wait", "wait", "return once the node is `STATE`: joined, or ready (default joined)"},
	})
}

// takesRemovalFlags gives the verb the flags for taking a node out of its cluster.
func (v *verb) takesRemovalFlags(dryRun string) {
	v.takes(leaseFlags)
	// Only the flag counts, and not "cleanup: force" in the config.
	v.Flags().BoolVar(&v.options.ForceLeave, "force", false, "take a risk that a refusal has named, such as going from two etcd members to one")
	v.Flags().BoolVar(&v.options.AbandonVolumes, "abandon-volumes", false, "let a node go although it holds the only copy of a bound volume")
	v.takesDryRun(dryRun)
	v.takesYes()
}

func (v *verb) takesForce(usage string) { v.Flags().BoolVar(&v.options.Force, "force", false, usage) }

func (v *verb) takesDryRun(usage string) {
	v.Flags().BoolVar(&v.options.DryRun, "dry-run", false, usage)
}

func (v *verb) takesYes() { v.Flags().BoolVarP(&v.yes, "yes", "y", false, "do not ask") }

// typedSettings returns the settings that the command line gives.
func (v *verb) typedSettings() (typed []config.Flag) {
	for _, s := range v.settings {
		flag := v.Flag(s.name)
		text := flag.Value.String()
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			text = strings.Join(list.GetSlice(), ",")
		}
		if flag.Changed {
			typed = append(typed, config.Flag{Name: s.name, Key: s.key, Value: text})
		}
	}
	if v.options.Force || v.options.ForceLeave {
		typed = append(typed, config.Flag{Name: "force", Key: "cleanup", Value: config.CleanupForce})
	}
	return typed
}
