// Package netcheck runs the real binary in network namespaces that are joined by a router with a real firewall.
package netcheck

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/preflight/netcheck"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/kit"
)

var nodegate string

func TestMain(m *testing.M) {
	// Building may need the network, so it happens before the sandbox.
	const variable = "TEST_NETCHECK_BINARIES"
	dir, cleanup := os.Getenv(variable), func() {}
	if dir == "" {
		var err error
		if dir, err = os.MkdirTemp("", "ng"); err == nil {
			_, err = fleet.BuildNodegate(dir)
		}
		if err != nil || os.Setenv(variable, dir) != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		cleanup = func() { _ = os.RemoveAll(dir) }
	}
	nodegate = filepath.Join(dir, "nodegate")
	code := kit.Sandbox(m.Run)
	cleanup()
	os.Exit(code)
}

// The addresses of the three hosts. Each is on a network of its own, so every packet crosses the router.
const a, b, c = "198.18.1.2", "198.18.2.2", "198.18.3.2"

// router stands for the router's namespace where a host's address is expected.
const router = "router"

// lab is three hosts and their router.
type lab struct {
	t      *testing.T
	prefix string
}

var (
	labCount atomic.Int32
	// privateRun gives the sandbox an empty /run, where the namespaces' names are kept.
	privateRun = sync.OnceValue(func() error { return unix.Mount("tmpfs", "/run", "tmpfs", 0, "") })
)

func newLab(t *testing.T) *lab {
	t.Parallel()
	kit.NeedSandbox(t)
	kit.Program(t, "iptables")
	kit.Must(t, privateRun())
	l := &lab{t, fmt.Sprint("lab", labCount.Add(1), "-")}
	l.must(exec.Command("sh", "-ec", `router=${0}router; ip netns add $router
		ip netns exec $router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding'
		for n in 1 2 3; do
			host=${0}198.18.$n.2; ip netns add $host
			ip -n $router link add to$n type veth peer name eth0 netns $host
			ip -n $router addr add 198.18.$n.1/24 dev to$n; ip -n $router addr add fd00:$n::1/64 dev to$n nodad; ip -n $router link set to$n up
			ip -n $host addr add 198.18.$n.2/24 dev eth0; ip -n $host addr add fd00:$n::2/64 dev eth0 nodad
			ip -n $host link set eth0 up; ip -n $host link set lo up
			ip -n $host route add default via 198.18.$n.1; ip -n $host route add default via fd00:$n::1
		done`, l.prefix))
	return l
}

func (l *lab) must(cmd *exec.Cmd) string {
	l.t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

func (l *lab) command(host string, args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", l.prefix + host}, args...)...)
}

func (l *lab) sh(host, script string) string {
	l.t.Helper()
	return l.must(l.command(host, "sh", "-ec", script))
}

// start runs netcheck on a host with an empty disk, unless the arguments give another --root.
func (l *lab) start(host string, args ...string) *fleet.Process {
	return fleet.Launch(l.command(host, append([]string{nodegate, "netcheck", "--root", l.t.TempDir(), "-o", "json"}, args...)...))
}

// report waits for a run, which must end with that exit code.
func (l *lab) report(p *fleet.Process, code int) *netcheck.Report {
	l.t.Helper()
	var report netcheck.Report
	if r := p.Wait(); r.Code != code || json.Unmarshal([]byte(r.Stdout), &report) != nil || report.Self == "" {
		l.t.Fatalf("want exit %d and a report, got %s", code, r)
	}
	return &report
}

// wantGaps requires exactly these gaps, each as "reason from>to port".
func wantGaps(t *testing.T, r *netcheck.Report, want ...string) {
	t.Helper()
	var got []string
	for _, gap := range r.Gaps {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s>%s %s", gap.Reason, strings.Join(gap.From, ","), gap.To, gap.Port)))
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("%s found the gaps:\n%s\nwant:\n%s\n%+v", r.Self, strings.Join(got, "\n"), strings.Join(want, "\n"), r)
	}
}

// pathOf describes one path as its ports' states and its MTU.
func pathOf(r *netcheck.Report, from, to string) string {
	for _, path := range r.Paths {
		if path.From == from && path.To == to {
			var parts []string
			for _, port := range path.Ports {
				parts = append(parts, fmt.Sprintf("%s %s", port.Port, port.State))
			}
			return fmt.Sprintf("%s; MTU %d", strings.Join(parts, ", "), path.MTU)
		}
	}
	return "unknown"
}

func wantPath(t *testing.T, r *netcheck.Report, from, to, want string) {
	t.Helper()
	if got := pathOf(r, from, to); got != want {
		t.Errorf("%s says of the path from %s to %s:\n%s\nwant:\n%s", r.Self, from, to, got, want)
	}
}
