// Package seal finds what a machine image must not carry into its clones, and removes what it safely can.
//
// There are three kinds of residue: identities that each clone needs for itself, what a node keeps from its time in a
// cluster, and tokens and logins. Only nodegate's own files, a cluster's identity and the registry logins of container
// runtimes are ever changed. Everything else is reported with what to do about it, and so is a file that could not
// be searched.
package seal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// Residue is one thing that a template must not carry.
type Residue struct {
	What string
	// Advice says why seal leaves the residue, and what to do. It is empty if seal removes it.
	Advice string
	// remove is nil if the cleanup removes the residue, or if nothing may.
	remove  func(context.Context) error
	isLogin bool
}

// Search looks at one host, before and after its cleanup. It remembers what the cleanup and the removal erase,
// such as a custom data directory, so that the last look is as thorough as the first.
type Search struct {
	// ConfigFile is the config that --config names, if any.
	ConfigFile string
	// KeepTokens accepts the tokens with which clones are meant to join.
	KeepTokens bool
	// KeepLogins accepts the logins to registries, proxies and webhooks.
	KeepLogins bool

	finder                          *finder
	wasNode                         bool
	dataDirs, prefixes, kubeletDirs []string
	// failures holds the error of each removal that failed, by Residue.What.
	failures map[string]error
}

// Find lists the residue on a host. It changes nothing.
func (s *Search) Find(host *inventory.Host) ([]Residue, error) {
	found := slices.Concat(clusterParts(host), identities(host.Root), hostKeys(host.Root), quarantines(host.Root), s.findTraces(host))
	secrets, err := s.findSecrets(host.Root)
	if err != nil {
		return nil, err
	}
	found = append(found, secrets...)
	for i, r := range found {
		if err := s.failures[r.What]; err != nil {
			found[i].Advice = fmt.Sprintf("It could not be removed: %v.", err)
		}
	}
	return found, nil
}

// Remove removes all the residue that it may. A removal that fails does not stop the others,
// and the next Find reports that residue with the reason.
func (s *Search) Remove(ctx context.Context, host *inventory.Host) error {
	s.failures = map[string]error{}
	// Logins have a round of their own, since a file may hold a token too, and its second change must start from the first.
	for _, logins := range []bool{false, true} {
		found, err := s.Find(host)
		if err != nil {
			return err
		}
		for _, r := range found {
			if r.remove != nil && r.isLogin == logins && ctx.Err() == nil {
				s.failures[r.What] = errors.Join(s.failures[r.What], r.remove(ctx))
			}
		}
	}
	return ctx.Err()
}

// Names lists the residue in found that is not also in except. The list is never nil, so that JSON shows [].
func Names(found, except []Residue) []string {
	names := []string{}
	for _, r := range found {
		if !slices.Contains(names, r.What) && !slices.ContainsFunc(except, func(other Residue) bool { return other.What == r.What }) {
			names = append(names, r.What)
		}
	}
	return names
}

// Unsafe returns the error for a template that still carries residue, or nil if there is none.
func Unsafe(left []Residue) error {
	if len(left) == 0 {
		return nil
	}
	var advice []string
	for _, r := range left {
		if r.Advice != "" {
			advice = append(advice, fmt.Sprintf("For %s: %s", r.What, r.Advice))
		}
	}
	advice = append(advice, "Run nodegate seal as the last step of the build.")
	return fault.Check.New("template-unsealed", "the template still carries %s", strings.Join(Names(left, nil), ", ")).
		Fix(strings.Join(advice, "\n"))
}
