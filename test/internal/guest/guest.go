// Package guest boots throw-away Debian systems under systemd-nspawn. Each has its own namespaces and cgroups, an address
// on a private bridge, and a disk in memory. The machine's sysctls are read-only in a guest.
package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
)

// Image returns the Debian tree that "make parts" builds, or nothing if there is none.
func Image() string {
	if _, err := os.Stat(os.Getenv("TEST_GUEST")); err != nil {
		return ""
	}
	return os.Getenv("TEST_GUEST")
}

// Guest is one such system. Its methods are for one goroutine, except for those that run commands in it.
type Guest struct {
	// Name is its host name, and Address its address on the bridge.
	Name, Address string
	// Root is its file tree, which can be read and written from outside whether or not it runs.
	Root string
	// Options are added to systemd-nspawn's at each boot.
	Options []string

	dir, network string
	cgroups      cgroups
	nspawn       *fleet.Process
	// initPID is the id of the guest's systemd, as this process sees it.
	initPID int
}

// cloneScript makes the guest's disk and its link to the bridge. Only /usr is an overlay on the image. The rest is a
// copy, because containerd cannot put its own overlays on an overlay.
const cloneScript = `dir=$1 image=$2 network=$3 bridge=$4 address=$5 gateway=$6
mount -t tmpfs -o mode=755 tmpfs "$dir"
cd "$dir"
mkdir root root/usr upper work
tar -C "$image" --exclude=./usr --exclude='./var/lib/apt/lists/*' --exclude='./var/cache/apt/*.bin' -c . | tar -C root -xp
mount -t overlay overlay -o "lowerdir=$image/usr,upperdir=upper,workdir=work" root/usr
ip netns add "$network"
ip link add "$network" type veth peer name eth0 netns "$network"
ip link set "$network" master "$bridge" up
ip -n "$network" addr add "$address/24" dev eth0
ip -n "$network" link set lo up
ip -n "$network" link set eth0 up
ip -n "$network" route add default via "$gateway"`

// New clones an image, which is Image or another guest's Root. The clone is switched off, and Close removes it.
func New(name, image string) (*Guest, error) {
	if err := Network(); err != nil {
		return nil, err
	}
	// /run is private to this process, so nothing stays on the machine even if the process is killed.
	dir, err := os.MkdirTemp("/run", "guest")
	if err != nil {
		return nil, err
	}
	address, number := NewAddress()
	g := &Guest{Name: name, Address: address, Root: dir + "/root", dir: dir, network: fmt.Sprint("guest", number)}
	err = shell(cloneScript, dir, image, g.network, Bridge, address, Gateway)
	if err == nil {
		err = g.prepare()
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Write makes a file in the guest, and the directories above it.
func (g *Guest) Write(name, content string) error {
	if err := os.MkdirAll(filepath.Dir(g.Root+name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(g.Root+name, []byte(content), 0o644)
}

// CopyIn copies a file of the machine into the guest, and makes it executable.
func (g *Guest) CopyIn(source, name string) error {
	return shell(`install -D -m 755 "$1" "$2"`, source, g.Root+name)
}

// launchScript moves itself into the cgroups that precede "--", and then becomes the command that follows.
const launchScript = `while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"`

// Boot returns once systemd has started every unit that it can.
func (g *Guest) Boot(ctx context.Context) (err error) {
	if g.cgroups, err = newCgroups(); err != nil {
		return err
	}
	cmd := exec.Command("sh", slices.Concat([]string{"-ec", launchScript, "sh"}, g.cgroups.paths(), []string{
		"--", "systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off", "--console=read-only",
		// Root may change the guest's own network, as on any host. A cleanup that cannot read the firewall asks for a reboot.
		"--capability=CAP_NET_ADMIN",
		// A node needs /dev/kmsg, and must not see the machine's.
		"--bind=/dev/null:/dev/kmsg",
		"--machine=" + g.Name, "--network-namespace-path=/run/netns/" + g.network, "--directory=" + g.Root,
	}, g.Options)...)
	// In a session of its own, the guest does not get a terminal's Ctrl-C.
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	g.nspawn = fleet.Launch(cmd)
	if cmd.Process == nil {
		return fmt.Errorf("starting systemd-nspawn: %s", g.nspawn.Wait())
	}
	return retry.Policy{First: 50 * time.Millisecond, Max: 200 * time.Millisecond, Within: 2 * time.Minute}.Do(ctx, func() error {
		g.initPID = g.findInit()
		r := g.Try("systemctl is-system-running")
		if state := strings.TrimSpace(r.Stdout); state != "running" && state != "degraded" {
			return fmt.Errorf("%s did not boot: %s\n%s", g.Name, r, g.nspawn.Log())
		}
		return nil
	})
}

// findInit returns the id of nspawn's child once that has become systemd, and 0 before. Until then its root is the machine's.
func (g *Guest) findInit() int {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", g.nspawn.PID()))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(children)))
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "systemd\n" {
		return 0
	}
	return pid
}

// Running reports whether the guest has been booted and not switched off since.
func (g *Guest) Running() bool { return g.initPID != 0 }

// Command returns a command that runs a program of the guest as its root user. It fails if the guest is switched off.
func (g *Guest) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{
		"--target", fmt.Sprint(g.initPID), "--mount", "--pid", "--uts", "--ipc", "--net", "--root", "--wd", "--",
	}, args...)...)
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root"}
	if !g.Running() {
		cmd.Err = fmt.Errorf("the guest %s is not up", g.Name)
	}
	return cmd
}

// Start runs a shell script in the guest without waiting for it. The script ends at the first command that fails.
func (g *Guest) Start(script string) *fleet.Process {
	return fleet.Launch(g.Command("/bin/sh", "-ec", script))
}

// Try runs a shell script in the guest, and returns how it ended.
func (g *Guest) Try(script string) fleet.Result { return g.Start(script).Wait() }

// Run is Try for a script that must succeed. It returns the standard output.
func (g *Guest) Run(script string) (string, error) {
	r := g.Try(script)
	if r.Code != 0 {
		return r.Stdout, fmt.Errorf("%s: %s: %s", g.Name, script, r)
	}
	return r.Stdout, nil
}

// PowerOff shuts the guest down in order. It can be booted again.
func (g *Guest) PowerOff() error {
	// nspawn turns this signal into a shutdown.
	return g.stop(unix.SIGTERM)
}

// CutPower ends every process of the guest at once. It can be booted again.
func (g *Guest) CutPower() error {
	if !g.Running() {
		return g.stop(unix.SIGKILL)
	}
	// The kernel kills a PID namespace with its first process. nspawn then exits by itself, so it gets the null signal.
	_ = unix.Kill(g.initPID, unix.SIGKILL)
	return g.stop(0)
}

func (g *Guest) stop(signal unix.Signal) error {
	if g.nspawn != nil {
		g.nspawn.Stop(signal)
	}
	err := g.cgroups.remove()
	g.nspawn, g.initPID, g.cgroups = nil, 0, nil
	return err
}

// Close cuts the power, and removes the guest's disk, network and cgroups.
func (g *Guest) Close() error {
	return errors.Join(g.CutPower(), shell(`[ ! -e "/run/netns/$1" ] || ip netns delete "$1"; umount --lazy "$2"; rmdir "$2"`, g.network, g.dir))
}
