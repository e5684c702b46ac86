package test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/manual"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestManualLinks(t *testing.T) {
	t.Parallel()
	manual.CheckLinks(t, "..")
}

// nodegateCall matches a call of nodegate in a script, and captures its arguments up to a comment or a shell operator.
var nodegateCall = regexp.MustCompile(`(?m)(?:^|sudo |&& )nodegate ([^#&|<>\n]+)`)

// callsIn returns the arguments of each call of nodegate in a page's shell blocks.
func callsIn(page manual.Page) (calls [][]string) {
	for _, block := range page.Blocks["sh"] {
		for _, match := range nodegateCall.FindAllStringSubmatch(strings.ReplaceAll(block, "\\\n", " "), -1) {
			calls = append(calls, strings.Fields(match[1]))
		}
	}
	return calls
}

// With --help, a command parses its flags and does nothing else. Its help must also list each flag, or it might only tolerate it.
func TestManualUsesRealCommandsAndFlags(t *testing.T) {
	t.Parallel()
	h, count := newHost(t, "reader"), 0
	isReal := func(args ...string) bool {
		r := h.Start(append(args, "--help")...).Wait()
		unlisted := func(arg string) bool {
			name, _, _ := strings.Cut(arg, "=")
			return strings.HasPrefix(name, "--") && !strings.Contains(r.Stdout, " "+name+" ")
		}
		return r.Code == 0 && strings.Contains(r.Stdout, "nodegate "+args[0]) && !slices.ContainsFunc(args, unlisted)
	}
	for file, page := range manual.Read(t, "..") {
		for _, args := range callsIn(page) {
			count++
			if !isReal(args...) {
				t.Errorf("%s: the help does not bear out: nodegate %v", file, args)
			}
		}
	}
	if isReal("status", "--command-file", "join.txt") {
		t.Error("a flag that status does not read passes for one of its own")
	}
	if count < 30 {
		t.Errorf("only %d commands were found in the manual", count)
	}
}

func TestFirstJoinGuide(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "first"), newServer(t, sim.Options{Dialect: sim.V211}).NewDistribution("prod", rke2Version)
	kit.Write(t, h.path("join.txt"), cluster.Command(""))
	for _, args := range callsIn(manual.Read(t, "..")["../docs/first-join.md"]) {
		if i := slices.Index(args, "join.txt"); i >= 0 {
			args[i] = h.path("join.txt")
		}
		if args[0] == "health" {
			// This host is only a folder, in which no unit can be seen to run.
			kit.Contains(t, h.run(6, args...).Stdout, "0 fail", "not --root")
			continue
		}
		h.run(0, args...)
	}
	if !cluster.Healthy("first") {
		t.Errorf("after the guide, the Machines are %+v", cluster.Machines())
	}
}
