package stock

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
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
echo "connectionInfoFile: /var/lib/rancher/agent/rancher2_connection_info.json" >"$config/config.yaml"
rm "$var/interlock/restart-pending"
`

// Secret is a plan Secret.
type Secret struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name   string            `json:"name,omitempty"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// NodePlan is its key "plan".
type NodePlan struct {
	Files        []File              `json:"files"`
	Instructions []Instruction       `json:"instructions"`
	Probes       map[string]struct{} `json:"probes"`
}

// File is a file of a plan.
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
}

// Instruction is a step of a plan.
type Instruction struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

type connection struct {
	KubeConfig string `json:"kubeConfig"`
	Namespace  string `json:"namespace"`
	SecretName string `json:"secretName"`
}

// ConnectionFile is the answer of /v3/connect/agent.
func ConnectionFile(server, ca, token, namespace, secretName string) string {
	raw, _ := json.Marshal(connection{fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: agent
clusters: [{name: agent, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: agent, user: {token: %q}}]
contexts: [{name: agent, context: {cluster: agent, user: agent}}]
`, server, base64.StdEncoding.EncodeToString([]byte(ca)), token), namespace, secretName})
	return string(raw)
}

// FailureFile makes every plan on a host fail with its text.
const FailureFile = "standin-failure"

// SystemAgent applies plans to the host at root for as long as the installer's config is there.
func SystemAgent(ctx context.Context, root string) {
	var applied string
	for sleep(ctx, 100*time.Millisecond) {
		_, installed := os.Stat(filepath.Join(root, "etc/rancher/agent/config.yaml"))
		_, locked := os.Stat(filepath.Join(root, "var/lib/rancher/agent/interlock/restart-pending"))
		raw, err := os.ReadFile(filepath.Join(root, "var/lib/rancher/agent/rancher2_connection_info.json"))
		if installed == nil && locked != nil && err == nil && string(raw) != applied && applyNodePlan(ctx, root, raw) == nil {
			applied = string(raw)
		}
	}
}

func applyNodePlan(ctx context.Context, root string, connectionFile []byte) error {
	var c connection
	if err := json.Unmarshal(connectionFile, &c); err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(c.KubeConfig))
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	var secret Secret
	exchange := func(method string) error {
		body, _ := json.Marshal(secret)
		req, err := http.NewRequestWithContext(ctx, method, config.Host+"/api/v1/namespaces/"+c.Namespace+"/secrets/"+c.SecretName, bytes.NewReader(body))
		if err != nil {
			return err
		}
		req.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {AgentName}}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return json.NewDecoder(resp.Body).Decode(&secret)
	}
	var plan NodePlan
	if err := errors.Join(exchange(http.MethodGet), json.Unmarshal(secret.Data["plan"], &plan)); err != nil {
		return err
	}
	checksum, outcome := fmt.Appendf(nil, "%x", sha256.Sum256(secret.Data["plan"])), "succeeded"
	failure, passes := os.ReadFile(filepath.Join(root, FailureFile))
	if passes == nil {
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		err = errors.Join(errors.New("the plan failed"), json.NewEncoder(w).Encode(map[string][]byte{"install": failure}), w.Close())
		secret.Data["failed-checksum"], secret.Data["failed-output"], outcome = checksum, zipped.Bytes(), "failed"
	} else {
		for _, file := range plan.Files {
			path := filepath.Join(root, file.Path)
			err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, file.Content, 0o600))
		}
		secret.Data["applied-checksum"], secret.Data["failed-checksum"] = checksum, nil
	}
	if secret.Data["plan-state"] != nil {
		secret.Data["plan-state"] = []byte(outcome)
	}
	return errors.Join(err, exchange(http.MethodPut))
}

// AgentName is the stand-in system agent's User-Agent.
const AgentName = "standin-system-agent"
