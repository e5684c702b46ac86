package rke2

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// installTimeout bounds the installer, which would otherwise retry each step for six hours. It leaves room for the 5 minutes
// that the installer may wait for its interlock (rancher/system-agent v0.3.12, install.sh).
const installTimeout = 10 * time.Minute

// installer runs Rancher's install script, which sets up the system agent.
type installer struct {
	root  hostfs.Root
	trust rancher.Trust
	token secret.Value
	log   logrus.FieldLogger
	// node is what Rancher is told. It has no name unless one was asked for.
	node node.Spec
}

func newInstaller(o registration.Options) installer {
	if o.Unnamed {
		o.Node.Name = ""
	}
	return installer{root: o.Root, trust: o.Link.Trust(), token: o.Token, log: o.Log, node: o.Node}
}

func (i installer) configDir() string {
	return cmp.Or(i.trust.Env["CATTLE_AGENT_CONFIG_DIR"], inventory.AgentConfigDir)
}

func (i installer) varDir() string {
	return cmp.Or(i.trust.Env["CATTLE_AGENT_VAR_DIR"], inventory.AgentVarDir)
}

func (i installer) interlock() string { return i.varDir() + "/interlock/restart-pending" }

func (i installer) agentStarted(ctx context.Context) bool {
	if !i.root.Live() {
		return i.root.Exists(i.configDir()+"/config.yaml") && !i.root.Exists(i.interlock())
	}
	return unitState(ctx, inventory.AgentUnit) == "active"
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
func (i installer) environment() (pairs []string) {
	env := map[string]string{"PATH": installerPath(os.Getenv("PATH")), "HOME": "/root"}
	if i.trust.CAFile != "" && i.trust.CAChecksum == "" {
		env["CURL_CA_BUNDLE"] = i.trust.CAFile
	}
	maps.Copy(env, i.trust.Env)
	// DEBUG would make the installer print the token. CATTLE_ID has been written to its file, where later runs find it too.
	delete(env, "DEBUG")
	delete(env, "CATTLE_ID")
	env["CATTLE_TOKEN"] = string(i.token)
	if !i.root.Live() {
		env["CATTLE_AGENT_CONFIG_DIR"], env["CATTLE_AGENT_VAR_DIR"] = i.root.Literal(i.configDir()), i.root.Literal(i.varDir())
	}
	// If nodegate reaches the server without the proxy, add the server's own name to NO_PROXY. curl, the script and Go differ
	// on patterns such as a CIDR, but all of them match a literal host.
	if server, err := url.Parse(i.trust.URL); err == nil && network.ProxyVariable(env, "HTTPS_PROXY") != "" && network.ProxyFor(env, i.trust.URL) == nil {
		direct := strings.Trim(server.Hostname()+","+network.ProxyVariable(env, "NO_PROXY"), ",")
		env["NO_PROXY"], env["no_proxy"] = direct, direct
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return pairs
}

// run runs the script. The settings go as flags because those override the values that Rancher puts in the script. The join
// token goes in the environment, where other users cannot read it. planToken is only masked in the output.
func (i installer) run(ctx context.Context, text string, planToken secret.Value) error {
	retry.Say(ctx, "installer-running", "Rancher's installer")
	script := i.varDir() + "/nodegate-install.sh"
	if err := i.root.WriteFile(script, []byte(text), 0o600); err != nil {
		return err
	}
	path, err := i.root.Path(script)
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
	cmd := exec.CommandContext(limited, "sh", append([]string{"-c", launcher, path}, registration.Flags(i.node, i.trust)...)...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = i.environment(), filepath.Dir(path), input, input
	endWithCaller(cmd)
	// The kernel ends the installer with the thread that started it, not the process, so that thread must outlast it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = cmd.Start()
	_ = input.Close()
	if err != nil {
		return err
	}
	lastLine := make(chan string)
	go func() { lastLine <- i.relay(output, planToken) }()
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
func (i installer) relay(output io.Reader, planToken secret.Value) (last string) {
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		if line := strings.TrimSpace(secret.Redact(lines.Text(), i.token, planToken)); line != "" {
			last = line
			i.log.Info("installer: " + line)
		}
	}
	// Keep reading after a line that was too long for the scanner, or the installer would block on a full pipe.
	_, _ = io.Copy(io.Discard, output)
	return last
}
