package stock

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Installer stands in for Rancher's script. Like that, it holds an interlock while it works and uses the cattle-id
// in its file. It notes how it was run, and a test steers it with STANDIN_BEFORE_START, a shell command.
const Installer = `set -e
config=${CATTLE_AGENT_CONFIG_DIR:-/etc/rancher/agent} var=${CATTLE_AGENT_VAR_DIR:-/var/lib/rancher/agent}
mkdir -p "$var/interlock"
: >"$var/interlock/restart-pending"
test -s "$config/cattle-id"
echo "[INFO] Using the token $CATTLE_TOKEN"
echo "$*" >>"$var/installer-arguments"
env >"$var/installer-environment"
eval "${STANDIN_BEFORE_START:-}"
root=${config%/etc/rancher/agent}
echo "connectionInfoFile: ${var#"$root"}/rancher2_connection_info.json" >"$config/config.yaml"
rm "$var/interlock/restart-pending"
`

// FailureFile makes the install instruction on a host print the file's text and fail.
const FailureFile = "standin-failure"

// AgentName is the stand-in system agent's User-Agent.
const AgentName = "standin-system-agent"

// Agent stands in for rancher-system-agent. It applies each plan that its Machine gets, and reports in the plan Secret.
type Agent struct {
	// Root is where the agent sees the host's files.
	Root string
	// Hostname is the name that the node gets if its plan gives none. By default it is that of the running system.
	Hostname string
	// Log gets the lines that the real agent writes to its journal. It may be nil.
	Log io.Writer
	// Install carries out the install instruction, after the plan's files are written. What it writes to output goes to
	// Log only, and an error fails the plan. If Install is nil, the agent only leaves a file in the data directory.
	Install func(ctx context.Context, instruction Instruction, output io.Writer) error
	// Addresses redirects probes from one host:port to another, for hosts that share a network namespace.
	Addresses map[string]string
	// Kubelet is the host:port at which a stand-in kubelet answers once a plan is applied. It is used only if Install is nil.
	Kubelet string

	// kubeconfig is the path of that kubelet's credentials, once it has any.
	kubeconfig *atomic.Pointer[string]
}

// SystemAgent runs an Agent that has no log and installs nothing.
func SystemAgent(ctx context.Context, root string) { Agent{Root: root}.Run(ctx) }

// How often the agent looks at its files, and at a plan Secret that it has not applied. The real agent uses a watch.
const pollTime = 100 * time.Millisecond

// Run works until ctx ends. The agent counts as stopped while the installer's config is missing or its interlock is held.
func (a Agent) Run(ctx context.Context) {
	hostname, _ := os.Hostname()
	a.Root, a.Hostname = cmp.Or(a.Root, "/"), cmp.Or(a.Hostname, hostname)
	a.kubeconfig = new(atomic.Pointer[string])
	if a.Install == nil && a.Kubelet != "" {
		go a.runKubelet(ctx)
	}
	for sleep(ctx, pollTime) {
		file := a.connectionFile()
		secrets, err := newSecretClient(file)
		if err != nil {
			continue
		}
		run := agentRun{Agent: a, secrets: secrets}
		for pause := time.Duration(0); sleep(ctx, pause) && a.connectionFile() == file; {
			pause = run.step(ctx)
		}
		secrets.client.CloseIdleConnections()
	}
}

func (a Agent) path(name string) string { return filepath.Join(a.Root, name) }

func (a Agent) logf(level, format string, args ...any) {
	if a.Log != nil {
		Process{Log: a.Log}.logf(level, format, args...)
	}
}

// connectionFile returns the content of the file that the config names, or nothing if the agent would not be running.
func (a Agent) connectionFile() string {
	config, _ := os.ReadFile(a.path("etc/rancher/agent/config.yaml"))
	_, name, _ := strings.Cut(string(config), "connectionInfoFile: ")
	name, _, _ = strings.Cut(name, "\n")
	if _, err := os.Stat(a.path(filepath.Dir(name) + "/interlock/restart-pending")); err == nil || name == "" {
		return ""
	}
	content, _ := os.ReadFile(a.path(name))
	return string(content)
}

// secretClient reads and writes one plan Secret.
type secretClient struct {
	client *http.Client
	url    string
}

func newSecretClient(connectionFile string) (*secretClient, error) {
	var c connection
	if err := json.Unmarshal([]byte(connectionFile), &c); err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(c.KubeConfig))
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	return &secretClient{client, config.Host + "/api/v1/namespaces/" + c.Namespace + "/secrets/" + c.SecretName}, err
}

// exchange sends the Secret, unless it is nil, and returns the Secret that the server then has.
func (c *secretClient) exchange(ctx context.Context, update *Secret) (secret Secret, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	method, body := http.MethodGet, []byte(nil)
	if update != nil {
		method = http.MethodPut
		body, _ = json.Marshal(update)
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url, bytes.NewReader(body))
	if err != nil {
		return secret, err
	}
	req.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {AgentName}}
	resp, err := c.client.Do(req)
	if err != nil {
		return secret, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return secret, fmt.Errorf("%s %s: %s", method, c.url, resp.Status)
	}
	err = errors.Join(err, json.Unmarshal(answer, &secret))
	return secret, err
}
