//go:build !linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/nodegate/nodegate/agent"
)

// This file stands in, on macOS and Windows, for all that acts on the machine itself.

var (
	joinVerb, checkVerb, netcheckVerb = needsLinux("join"), needsLinux("check"), needsLinux("netcheck")
	statusVerb, waitVerb, healthVerb  = needsLinux("status"), needsLinux("wait"), needsLinux("health")
	leaveVerb, moveVerb, cleanVerb    = needsLinux("leave"), needsLinux("move"), needsLinux("clean")
	pullVerb, sealVerb                = needsLinux("pull"), needsLinux("seal")

	// This machine is no node, so doctor with no name means the cluster.
	doctorHere = doctorFromOutside
)

// needsLinux defines a verb that takes any flag, so that the user is told of the system and not of a flag.
func needsLinux(name string) func(*verb) {
	return func(v *verb) {
		v.Use, v.Short = name, "Needs Linux"
		v.Args, v.FParseErrWhitelist.UnknownFlags = cobra.ArbitraryArgs, true
		v.RunE = func(*cobra.Command, []string) error { return agent.NeedsLinux(name) }
	}
}

func prepareProcess() {}
