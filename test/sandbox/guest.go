package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/guest"
	"github.com/nodegate/nodegate/test/internal/realnode"
	"github.com/nodegate/nodegate/test/internal/sim"
)

// insideVariable is set for the copy of this program that runs in private namespaces. It names the folder of built programs.
const insideVariable = "NODEGATE_SANDBOX_PROGRAMS"

const guestGuide = `
A simulated Rancher is at %s, on a network that only this sandbox is on.
API token: %s
The join command of the cluster rke2:
  %s

This is a root shell in a throw-away Debian system. Both of the above are in its /etc/nodegate. Try:

  nodegate check
  nodegate join --wait ready    # or: systemctl enable --now nodegate; nodegate wait
  nodegate status
  nodegate doctor
  nodegate leave

The kubelet, containerd and the control plane are real. Rancher, its agent and the rke2 program are stand-ins.
In the shell, Ctrl-C stops only the command that is running. "exit" or Ctrl-D removes everything.

`

func canRunGuest() error {
	if os.Geteuid() != 0 {
		return errors.New("a guest needs root; without -guest, the sandbox does not")
	}
	if missing := realnode.Missing(); missing != "" {
		return errors.New("a guest needs " + missing + `; "make sandbox GUEST=1" installs what it can`)
	}
	return nil
}

// runInNamespaces runs this program again as the first process of private mount, network and PID namespaces. When that
// process ends, the kernel removes every process, mount and link that it made.
func runInNamespaces(ctx context.Context, dir string) error {
	if _, err := fleet.BuildStandIn(dir); err != nil {
		return err
	}
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the source tree: %w", err)
	}
	if err := os.Symlink(filepath.Join(filepath.Dir(string(goMod)), "systemd"), dir+"/systemd"); err != nil {
		return err
	}
	// If this process is killed while the shell has the terminal in raw mode, nothing else would restore it.
	if state, err := term.GetState(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), state) }()
	}
	// Pdeathsig is sent when the thread that started the child ends, so that thread must stay.
	runtime.LockOSThread()
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Env, child.Stdin, child.Stdout, child.Stderr = append(os.Environ(), insideVariable+"="+dir), os.Stdin, os.Stdout, os.Stderr
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM,
	}
	return child.Run()
}

// runGuest starts a control plane and a guest, and returns when the shell in the guest ends.
func runGuest(ctx context.Context, dir string) (err error) {
	if os.Getpid() != 1 {
		return errors.New(insideVariable + " is for the sandbox's own use; unset it")
	}
	if err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), exec.Command("ip", "link", "set", "lo", "up").Run()); err != nil {
		return err
	}
	fmt.Println("Starting a control plane and a guest...")
	rancher, err := realnode.NewRancher(options)
	if err != nil {
		return err
	}
	defer rancher.Close()
	cluster, err := realnode.NewCluster(ctx, rancher, "rke2")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	// nodegate does not let a cluster's last worker leave.
	cluster.AddMachine("spare", "worker")
	node, err := realnode.NewNode("guest", dir+"/standin")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	if err := install(node, dir, cluster.Command("")); err != nil {
		return err
	}
	if err := node.Boot(ctx); err != nil {
		return err
	}

	fmt.Printf(guestGuide, rancher.URL, sim.APIToken, strings.TrimSpace(cluster.Command("")))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go watch(ctx, []*sim.Cluster{cluster.Cluster}, func(c change) {
		if c.node != node.Name {
			return
		}
		// The terminal may be in raw mode, where a new line does not return the cursor.
		fmt.Printf("\r[Rancher] %s\r\n", c)
	})
	return runShell(ctx, node)
}

// install puts nodegate, its units and its settings in the guest.
func install(node *guest.Guest, dir, command string) error {
	err := errors.Join(
		node.CopyIn(dir+"/nodegate", "/usr/local/bin/nodegate"),
		node.Write("/etc/nodegate/config.yaml", "joinCommandFile: join.txt\n"+hostConfig),
		node.Write("/etc/nodegate/join.txt", command+"\n"),
		node.Write("/etc/nodegate/api.token", sim.APIToken+"\n"),
		os.Chmod(node.Root+"/etc/nodegate/join.txt", 0o600),
		os.Chmod(node.Root+"/etc/nodegate/api.token", 0o600),
	)
	for _, unit := range []string{"nodegate.service", "nodegate-wait.service"} {
		text, readErr := os.ReadFile(dir + "/systemd/" + unit)
		err = errors.Join(err, readErr, node.Write("/usr/local/lib/systemd/system/"+unit, string(text)))
	}
	return err
}

// runShell gives our input and output to a shell in the guest, until that ends or ctx does. The shell's exit status is that
// of the person's last command, so it is not an error of the sandbox.
func runShell(ctx context.Context, node *guest.Guest) error {
	program := []string{"bash"}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		// script gives the shell a terminal that belongs to the guest, so that job control and Ctrl-C work.
		program = []string{"script", "--quiet", "--command", "bash --login", "/dev/null"}
	}
	// The process that enters the guest ignores the signals that end the sandbox, and the shell gets them as usual. If that
	// process died first, nothing would collect the shell's exit status, and the kernel would never let the guest end.
	enter := node.Command(append([]string{"env", "--default-signal"}, program...)...)
	shell := exec.Command("env", append([]string{"--ignore-signal=INT,HUP,TERM"}, enter.Args...)...)
	shell.Env, shell.Stdin, shell.Stdout, shell.Stderr = append(enter.Env, "TERM="+os.Getenv("TERM")), os.Stdin, os.Stdout, os.Stderr
	if err := shell.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		_ = shell.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
	return nil
}
