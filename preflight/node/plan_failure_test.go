package node

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestLastFailure(t *testing.T) {
	const (
		start  = "[Applyinator] Applying one-time instructions for plan with checksum "
		failed = "error executing instruction 0: exit status 1"
		noPull = "error executing instruction 0: GET https://registry.example.test/v2/: UNAUTHORIZED"
	)
	noise := slices.Repeat([]string{"error while appending ca cert to pool for probe kube-apiserver"}, 10000)
	for name, c := range map[string]struct {
		log  []string
		want string
	}{
		"both streams, behind an hour of probe errors": {
			append([]string{start + "aa", `[aa_0:stdout]: a "quoted" word`, noise[0], "[aa_0:stderr]: no space", failed}, noise...),
			"a \"quoted\" word\nno space\n" + failed,
		},
		"an image that cannot be pulled prints nothing": {[]string{start + "aa", noPull}, noPull},
		"only the last attempt": {
			[]string{start + "aa", "[aa_0:stdout]: first", failed, start + "aa", "[aa_0:stdout]: second", failed}, "second\n" + failed,
		},
		"not the attempt that is running": {
			[]string{start + "aa", "[aa_0:stdout]: first", failed, start + "aa", "[aa_0:stdout]: second"}, "first\n" + failed,
		},
		"an earlier cluster's failure": {[]string{start + "bb", "[bb_0:stdout]: Node password rejected", failed, start + "aa"}, ""},
		"output that looks like the agent's own": {
			[]string{start + "aa", "[aa_0:stdout]: " + start + "bb", failed}, start + "bb\n" + failed,
		},
		"an empty journal": {},
	} {
		var journal strings.Builder
		for _, message := range slices.Backward(c.log) {
			fmt.Fprintf(&journal, "time=\"2026-12-25T16:25:23Z\" level=info msg=%q\n", message)
		}
		if got := lastFailure(strings.NewReader(journal.String()), "aa"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
