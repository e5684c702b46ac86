package stock

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
)

// Secret is a Machine's plan Secret.
type Secret struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string            `json:"name,omitempty"`
		Namespace       string            `json:"namespace,omitempty"`
		ResourceVersion string            `json:"resourceVersion,omitempty"`
		Labels          map[string]string `json:"labels"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	// Data is left out until there is a plan.
	Data map[string][]byte `json:"data,omitempty"`
	Type string            `json:"type,omitempty"`
}

// InventedProbes is the annotation by which the simulator says that it writes a Secret's probe-statuses itself.
// A real server has no such annotation.
const InventedProbes = "simulator.test/invented-probes"

// APIServerNote is the annotation by which the simulator tells the stand-in agent the URL of the cluster's own API server.
const APIServerNote = "simulator.test/api-server"

// HostnameNote is the annotation by which the stand-in agent tells the simulator its host's name. A real server learns a
// name that was not sent from the cluster's Node.
const HostnameNote = "simulator.test/hostname"

// Checksum is the checksum by which Rancher and its agent know a plan.
func Checksum(plan []byte) string { return fmt.Sprintf("%x", sha256.Sum256(plan)) }

// NodePlan is the content of a plan Secret's key "plan".
type NodePlan struct {
	Files        []File           `json:"files"`
	Instructions []Instruction    `json:"instructions"`
	Probes       map[string]Probe `json:"probes,omitempty"`
}

// File is a file of a plan.
type File struct {
	Path    string `json:"path"`
	Content []byte `json:"content,omitempty"`
	Dynamic bool   `json:"dynamic,omitempty"`
	Minor   bool   `json:"minor,omitempty"`
}

// Instruction is a step of a plan.
type Instruction struct {
	Name    string   `json:"name"`
	Image   string   `json:"image"`
	Env     []string `json:"env"`
	Args    []string `json:"args"`
	Command string   `json:"command"`
}

// Getenv returns the value of one of the instruction's variables, or nothing.
func (i Instruction) Getenv(name string) string { return Process{Env: i.Env}.getenv(name) }

// DataDir returns the data directory that the instruction gives RKE2 or K3s.
func (i Instruction) DataDir() string {
	if strings.Contains(i.Image, "installer-k3s") {
		return i.Getenv("K3S_DATA_DIR")
	}
	return i.Getenv("RKE2_DATA_DIR")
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
