package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

const introduction = `
Rancher and the RKE2 cluster "demo" are simulated. Each host is a folder, whose /etc/nodegate holds the join command and an
API token. nodegate is the real program, and the indented lines are its own. A join that works is cut to one line.
`

// hostConfig is nodegate's config on every host. The version names no distribution, so no image is fetched from a registry.
const hostConfig = `joinCommandFile: join.txt
apiTokenFile: api.token
kubernetesVersion: v1.34.3
jitter: 0s
settleTime: 2s
timeout: 3m
`

// command is a run of nodegate on one host, and the exit code that the demo expects of it.
type command struct {
	host, line string
	code       int
}

// scene is a set of commands that run at the same moment.
type scene struct {
	title    string
	commands []command
}

// brokenHost has the memory controller switched off, as Raspberry Pi OS has by default. A kubelet would not start on it.
const brokenHost = "worker-3"

var scenes = []scene{
	{"Six hosts join at once. One of them has no memory cgroup.", []command{
		{"server-1", "join --roles etcd,controlplane", 0},
		{"server-2", "join --roles etcd,controlplane", 0},
		{"server-3", "join --roles etcd,controlplane", 0},
		{"worker-1", "join --roles worker", 0},
		{"worker-2", "join --roles worker", 0},
		{brokenHost, "join --roles worker", 3},
	}},
	{"A server is removed, from another machine.", []command{{"laptop", "remove server-3 --yes", 0}}},
	{"The cluster cannot spare a second one.", []command{{"laptop", "remove server-2 --yes", 4}}},
}

// stage is the simulated cluster and its hosts.
type stage struct {
	out     io.Writer
	cluster *sim.Cluster
	hosts   map[string]*fleet.Host
}

// showMembership plays the scenes. It fails if a command does not end as expected.
func showMembership(ctx context.Context, out io.Writer, binary, dir string) error {
	// The simulator has a real server's delays, fifty times as fast.
	server, err := sim.Start(sim.Options{Dialect: sim.V215, Pace: 0.02, Installer: stock.InstallerWithUnit})
	if err != nil {
		return err
	}
	defer server.Close()
	s := stage{out, server.NewDistribution("demo", "v1.34.3+rke2r1"), map[string]*fleet.Host{}}
	defer func() {
		for _, h := range s.hosts {
			h.Close()
		}
	}()
	fmt.Fprint(out, introduction)
	for i, scene := range scenes {
		fmt.Fprintf(out, "\n== %d. %s\n", i+1, scene.title)
		for _, c := range scene.commands {
			if err := s.addHost(binary, dir, c.host); err != nil {
				return err
			}
		}
		if err := s.play(ctx, scene.commands); err != nil {
			return err
		}
	}
	return s.listNodes()
}

// addHost makes and configures a host, unless an earlier scene has.
func (s stage) addHost(binary, dir, name string) error {
	if s.hosts[name] != nil {
		return nil
	}
	h, err := fleet.NewHost(binary, dir, name)
	if err != nil {
		return err
	}
	s.hosts[name] = h
	files := map[string]string{
		"etc/nodegate/config.yaml": hostConfig, "etc/nodegate/join.txt": s.cluster.Command(""), "etc/nodegate/api.token": sim.APIToken,
	}
	if name == brokenHost {
		files["sys/fs/cgroup/cgroup.controllers"] = "cpuset cpu io pids"
	}
	for file, text := range files {
		path := filepath.Join(h.Root, file)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
	return err
}

// play starts the commands together, and shows each one as it ends.
func (s stage) play(ctx context.Context, commands []command) (err error) {
	var running sync.WaitGroup
	var showing sync.Mutex
	for _, c := range commands {
		p := s.hosts[c.host].Start(strings.Fields(c.line)...)
		running.Go(func() {
			defer context.AfterFunc(ctx, func() { p.Signal(syscall.SIGTERM) })()
			result := p.Wait()
			showing.Lock()
			defer showing.Unlock()
			if s.show(c, result); result.Code != c.code {
				err = errors.Join(err, fmt.Errorf("%s: %q should have exited %d: %s", c.host, c.line, c.code, result))
			}
		})
	}
	running.Wait()
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

// show prints a command and its output. Of a join that worked it prints one line, since the rest is much the same on each host.
func (s stage) show(c command, result fleet.Result) {
	joined := result.Code == 0 && strings.HasPrefix(c.line, "join")
	fmt.Fprintf(s.out, "\n%s$ nodegate %s\n", c.host, c.line)
	for line := range strings.Lines(result.Stderr + result.Stdout) {
		if !joined || strings.HasPrefix(line, "Kubelet healthy:") {
			fmt.Fprint(s.out, "    ", line)
		}
	}
	fmt.Fprintf(s.out, "exit %d\n", result.Code)
}

// listNodes prints the cluster as the simulator has it, which owes nothing to nodegate's own account.
func (s stage) listNodes() error {
	table := tabwriter.NewWriter(s.out, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\n== Rancher now lists these nodes.\n\n")
	states := s.cluster.NodeStates()
	for _, name := range slices.Sorted(maps.Keys(states)) {
		fmt.Fprintf(table, "%s\t%s\n", name, states[name])
	}
	fmt.Fprint(table, "\nTo type the commands yourself, run: make sandbox\n")
	return table.Flush()
}
