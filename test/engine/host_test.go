// Package engine runs the real binary as root, on hosts that each have namespaces and a real Docker engine of their own.
package engine

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/guest"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

const gateway = guest.Gateway

var nodegate, standIn string

func TestMain(m *testing.M) {
	logrus.SetOutput(io.Discard)
	// Building may need the network, so it happens before the sandbox.
	const variable = "TEST_BINARIES"
	dir, cleanup := os.Getenv(variable), func() {}
	if dir == "" {
		var err error
		if dir, err = os.MkdirTemp("", "ng"); err == nil {
			_, err = fleet.BuildNodegate(dir)
		}
		if err == nil {
			_, err = fleet.BuildStandIn(dir)
		}
		if err == nil {
			err = buildPackages(dir)
		}
		if err != nil || os.Setenv(variable, dir) != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		cleanup = func() { _ = os.RemoveAll(dir) }
	}
	nodegate, standIn = filepath.Join(dir, "nodegate"), filepath.Join(dir, "standin")
	code := kit.Sandbox(m.Run)
	cleanup()
	os.Exit(code)
}

func shell(t testing.TB, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func needHosts(t testing.TB) {
	t.Helper()
	kit.NeedSandbox(t)
	kit.Program(t, "dockerd")
	kit.Must(t, guest.Network())
}

func newServer(t testing.TB, o sim.Options) *sim.Server {
	t.Helper()
	needHosts(t)
	o.IP = gateway
	server, err := sim.Start(o)
	kit.Must(t, err)
	t.Cleanup(server.Close)
	return server
}

// commandOf is Rancher's command without --privileged, which needs a capability that some build machines lack.
func commandOf(c *sim.Cluster) string {
	return strings.Replace(c.Command("-e "+stock.RetryVariable+"=500ms"), "--privileged", "", 1)
}

type host struct {
	t             testing.TB
	name, address string
	pid           int
	cgroup        string
	docker        *client.Client
}

// boot gives the host a writable /etc and empty state directories. The rest is the machine's, read-only.
const boot = `
mount -t proc proc /proc
mount -t tmpfs tmpfs "$1"
mkdir "$1/etc" "$1/work"
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$1/etc,workdir=$1/work" /etc
for dir in /var/lib /var/log /run /opt /mnt /root; do mount -t tmpfs -o mode=755 tmpfs $dir; done
mount --bind /usr /usr
mount -o remount,bind,ro /usr
mount --make-rshared /
rm -rf /etc/docker /etc/kubernetes /etc/nodegate /etc/cni /etc/rancher /etc/systemd/system /etc/machine-id
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
hostname "$2"
# Modules are the machine's, so a test host only notes what it would load.
mkdir /opt/bin
printf '#!/bin/sh\necho "$@" >>/run/modprobe.log\n' >/opt/bin/modprobe
chmod +x /opt/bin/modprobe
echo "nameserver 198.18.0.1" >/run/resolv.conf
ln -sf /run/resolv.conf /etc/resolv.conf
ip link set lo up
touch /run/booted
while :; do sleep 3600 & wait; done
`

// newHost boots a host with Docker running and the stand-in images pre-pulled.
func newHost(t testing.TB, name string) *host {
	t.Helper()
	needHosts(t)
	address, n := guest.NewAddress()
	h := &host{t: t, name: name, address: address, cgroup: "nodegate-test-" + strings.ToLower(rand.Text()[:8])}
	first := exec.Command("sh", "-ec", boot, "boot", t.TempDir(), name)
	first.Stderr = os.Stderr
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Unshareflags: unix.CLONE_NEWNS}
	kit.Must(t, first.Start())
	h.pid = first.Process.Pid
	t.Cleanup(func() {
		if log, _ := os.ReadFile(h.path("/var/log/dockerd.log")); t.Failed() {
			t.Logf("the end of dockerd's log on %s:\n%s", name, log[max(0, len(log)-1500):])
		}
		// Every process of the host goes with its first.
		_ = first.Process.Kill()
		_ = first.Wait()
		h.removeCgroups()
	})
	kit.Eventually(t, name+" to boot", func() bool { return kit.Exists(h.path("/run/booted")) })
	shell(t, fmt.Sprintf("ip link add veth%d type veth peer name eth0 netns %d; ip link set veth%[1]d master br0 up", n, h.pid))
	h.sh("ip addr add " + h.address + "/24 dev eth0; ip link set eth0 up; ip route add default via " + gateway)

	var err error
	h.docker, err = client.NewClientWithOpts(client.WithHost("unix://"+h.path("/run/docker.sock")), client.WithAPIVersionNegotiation())
	kit.Must(t, err)
	h.startDocker()
	for _, name := range []string{stock.AgentImage, stock.KubeletImage, stock.EtcdImage} {
		h.importImage(name)
	}
	return h
}

func (h *host) removeCgroups() {
	roots, _ := filepath.Glob("/sys/fs/cgroup/*/" + h.cgroup)
	for _, root := range append(roots, "/sys/fs/cgroup/"+h.cgroup) {
		_ = guest.RemoveCgroup(root)
	}
}

func (h *host) startDocker() {
	h.t.Helper()
	h.sh("setsid dockerd --iptables=false --bridge=none --ip-forward=false --ip-masq=false --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent=/" + h.cgroup +
		" </dev/null >>/var/log/dockerd.log 2>&1 &")
	kit.Eventually(h.t, "Docker on "+h.name, func() bool {
		_, err := h.docker.Ping(h.t.Context())
		return err == nil
	})
}

// stopDocker stops the containers too, as a shutdown does.
func (h *host) stopDocker() {
	h.t.Helper()
	h.sh("kill $(cat /run/docker.pid)")
	kit.Eventually(h.t, "Docker to stop", func() bool { return !kit.Exists(h.path("/run/docker.pid")) })
}

func (h *host) importImage(name string) {
	h.t.Helper()
	program, err := os.ReadFile(standIn)
	kit.Must(h.t, err)
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	kit.Must(h.t, w.WriteHeader(&tar.Header{Name: "standin", Mode: 0o755, Size: int64(len(program))}))
	_, err = w.Write(program)
	kit.Must(h.t, err)
	kit.Must(h.t, w.Close())
	changes := []string{fmt.Sprintf(`ENTRYPOINT ["/standin", %q]`, name)}
	if name == stock.AgentImage {
		changes = append(changes, "LABEL io.cattle.agent=true")
	}
	progress, err := h.docker.ImageImport(h.t.Context(), image.ImportSource{Source: &layer, SourceName: "-"}, name, image.ImportOptions{Changes: changes})
	kit.Must(h.t, err)
	_, _ = io.Copy(io.Discard, progress)
	kit.Must(h.t, progress.Close())
}

// path is how the test reaches a file of the host.
func (h *host) path(name string) string { return fmt.Sprintf("/proc/%d/root%s", h.pid, name) }

func (h *host) command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--target", fmt.Sprint(h.pid), "--mount", "--net", "--pid", "--uts"}, args...)...)
	cmd.Env = append(fleet.BaseEnv(), "NODEGATE_SETTLE_TIME=1s", "NODEGATE_JITTER=200ms", "NODEGATE_TIMEOUT=3m", "PATH=/opt/bin:"+os.Getenv("PATH"))
	return cmd
}

func (h *host) sh(script string) string {
	h.t.Helper()
	return h.expect(0, fleet.Launch(h.command("sh", "-ec", script)).Wait()).Stdout
}

func (h *host) start(args ...string) *fleet.Process {
	return fleet.Launch(h.command(append([]string{nodegate}, args...)...))
}

func (h *host) expect(code int, r fleet.Result) fleet.Result {
	h.t.Helper()
	if r.Code != code {
		h.t.Fatalf("%s: want exit %d, got %s", h.name, code, r)
	}
	return r
}

func (h *host) run(code int, args ...string) fleet.Result {
	h.t.Helper()
	return h.expect(code, h.start(args...).Wait())
}

// containers describes each container so that a restart or a replacement shows.
func (h *host) containers() map[string]string {
	h.t.Helper()
	list, err := h.docker.ContainerList(h.t.Context(), container.ListOptions{All: true})
	kit.Must(h.t, err)
	described := map[string]string{}
	for _, c := range list {
		details, err := h.docker.ContainerInspect(h.t.Context(), c.ID)
		kit.Must(h.t, err)
		described[c.Names[0][1:]] = fmt.Sprint(c.ID, " ", details.State.StartedAt, " ", details.Config.Cmd)
	}
	return described
}

func (h *host) startContainer(name string, config container.Config, binds ...string) {
	h.t.Helper()
	_, err := h.docker.ContainerCreate(h.t.Context(), &config, &container.HostConfig{NetworkMode: "host", Binds: binds}, nil, nil, name)
	kit.Must(h.t, err)
	kit.Must(h.t, h.docker.ContainerStart(h.t.Context(), name, container.StartOptions{}))
}

// kubeletCluster is the cluster of the host's healthy kubelet, or nothing.
func (h *host) kubeletCluster() string {
	r := fleet.Launch(h.command("curl", "-sf", "--max-time", "5", "http://127.0.0.1:10248"+stock.ClusterPath)).Wait()
	return r.Stdout
}
