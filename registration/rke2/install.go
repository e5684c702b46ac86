package rke2

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
)

// installTimeout bounds the installer, which would otherwise retry each step for six hours. It leaves room for the 5 minutes
// that the installer may wait for its interlock (rancher/system-agent v0.3.12, install.sh).
const installTimeout = 10 * time.Minute

// CheckInstaller refuses to run a script under --root if the script would change the running system, as Rancher's real one does.
func CheckInstaller(root hostfs.Root, script string) error {
	if !root.Live() && (strings.Contains(script, "systemctl") || strings.Contains(script, "/etc/systemd")) {
		return fault.Usage.New("installer-under-root", "Rancher's installer changes the running system, so it cannot run under --root").
			Fix("Run join on the host itself.")
	}
	return nil
}

// HandOver waits for a plan, and only then installs Rancher's agent.
func (j *Join) HandOver(ctx context.Context) error {
	p, err := j.awaitPlan(ctx)
	if err != nil {
		return err
	}
	if p.Plan.InstallerImage != "" && j.Planned != nil {
		j.Planned(p.Plan.InstallerImage)
	}
	// Restarting a running agent could interrupt the plan that it is applying.
	if !j.agentStarted(ctx) {
		err = j.startAgent(ctx, p)
	}
	// Remove the interlock file that an installer leaves if it is cut off. The agent would hold plans back for 5 minutes.
	return errors.Join(err, j.Root.Remove(j.interlock()))
}

// startAgent prepares the host, waits for its turn and runs the installer. Preparing comes first, so that a host which turns
// out to be unfit never holds the etcd slot.
func (j *Join) startAgent(ctx context.Context, p *node.Secret) error {
	plan := p.Plan.OnHost(j.Root)
	if err := j.prepare(ctx, plan); err != nil {
		return err
	}
	if err := j.Admit(ctx, p.Label("cluster-name")); err != nil {
		return err
	}
	if err := j.keepRegistries(plan); err != nil {
		return err
	}
	return j.install(ctx)
}

func (j *Join) interlock() string { return j.varDir() + "/interlock/restart-pending" }

func (j *Join) agentStarted(ctx context.Context) bool {
	if !j.Root.Live() {
		return j.Root.Exists(j.configDir()+"/config.yaml") && !j.Root.Exists(j.interlock())
	}
	return unitState(ctx, inventory.AgentUnit) == "active"
}

// arguments returns the installer's flags. The settings go as flags because those override the values that Rancher puts in
// the script. The token goes in the environment, where other users cannot read it.
func (j *Join) arguments() []string {
	n := j.node
	args := []string{"--server", j.Trust.URL}
	optional := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, flag, value)
			}
		}
	}
	optional("--node-name", j.requestedName())
	optional("--ca-checksum", j.Trust.CAChecksum)
	optional("--address", n.Address)
	optional("--internal-address", n.InternalAddress)
	optional("--label", j.labels()...)
	optional("--taints", n.Taints...)
	for _, role := range n.Roles {
		args = append(args, "--"+role)
	}
	return args
}

// installerPath returns our own PATH, followed by those of the usual directories that it lacks. The installer may save it in
// the agent's unit, so relative entries are left out.
func installerPath(own string) string {
	var dirs []string
	for _, dir := range filepath.SplitList(own + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

// environment returns the installer's variables. As under sudo, it inherits none of ours but PATH and the proxy settings.
func (j *Join) environment() (pairs []string) {
	env := map[string]string{"PATH": installerPath(os.Getenv("PATH")), "HOME": "/root"}
	if j.Trust.CAFile != "" && j.Trust.CAChecksum == "" {
		env["CURL_CA_BUNDLE"] = j.Trust.CAFile
	}
	maps.Copy(env, j.Trust.Env)
	// DEBUG would make the installer print the token. CATTLE_ID has been written to its file, where later runs find it too.
	delete(env, "DEBUG")
	delete(env, "CATTLE_ID")
	env["CATTLE_TOKEN"] = string(j.Token)
	if !j.Root.Live() {
		env["CATTLE_AGENT_CONFIG_DIR"], env["CATTLE_AGENT_VAR_DIR"] = j.Root.Literal(j.configDir()), j.Root.Literal(j.varDir())
	}
	// If nodegate reaches the server without the proxy, add the server's own name to NO_PROXY. curl, the script and Go differ
	// on patterns such as a CIDR, but all of them match a literal host.
	if server, err := url.Parse(j.Trust.URL); err == nil && network.ProxyVariable(env, "HTTPS_PROXY") != "" && network.ProxyFor(env, j.Trust.URL) == nil {
		direct := strings.Trim(server.Hostname()+","+network.ProxyVariable(env, "NO_PROXY"), ",")
		env["NO_PROXY"], env["no_proxy"] = direct, direct
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

func (j *Join) install(ctx context.Context) error {
	retry.Say(ctx, "installer-running", "Rancher's installer")
	script := j.varDir() + "/nodegate-install.sh"
	if err := j.Root.WriteFile(script, []byte(j.server.Installer), 0o600); err != nil {
		return err
	}
	path, err := j.Root.Path(script)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()

	limited, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	cmd := exec.CommandContext(limited, "sh", append([]string{"-c", launcher, path}, j.arguments()...)...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = j.environment(), filepath.Dir(path), input, input
	// The installer gets a process group of its own, so that its curl and sleep end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// Pdeathsig follows the thread that started the installer, not the process, so that thread must not end before it does.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = cmd.Start()
	_ = input.Close()
	if err != nil {
		return err
	}
	lastLine := make(chan string)
	go func() { lastLine <- j.relay(output) }()
	err = cmd.Wait()
	// A program that the installer started may still hold the pipe open, so the reading gets a deadline.
	_ = output.SetReadDeadline(time.Now().Add(time.Second))
	switch last := <-lastLine; {
	case err == nil:
		return nil
	case limited.Err() != nil:
		return fault.Timeout.New("installer-stalled", "Rancher's installer did not finish; it last said: %s", last).
			Fix("Run join again; it resumes here.")
	default:
		return fault.Check.New("installer-failed", "Rancher's installer failed (%w): %s", err, last).
			Fix("Mend what it names, and run join again; it resumes here.")
	}
}

// relay logs the installer's output, and returns its last line.
func (j *Join) relay(output io.Reader) (last string) {
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		if line := strings.TrimSpace(secret.Redact(lines.Text(), j.Token, j.connection.Token)); line != "" {
			last = line
			j.Log.Info("installer: " + line)
		}
	}
	// Keep reading after a line that was too long for the scanner, or the installer would block on a full pipe.
	_, _ = io.Copy(io.Discard, output)
	return last
}
