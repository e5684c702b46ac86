package inventory

import (
	"encoding/json"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/internal/secret"
)

// Where Rancher's system agent, RKE2 and K3s keep the host's identity.
const (
	AgentConfigDir = "/etc/rancher/agent"
	AgentVarDir    = "/var/lib/rancher/agent"
	ConnectionFile = "rancher2_connection_info.json"
	NodePassword   = "/etc/rancher/node/password"
)

// Connection is the server, the credentials and the Secret from which a system agent reads its plan.
type Connection struct {
	Server                string
	Token                 secret.Value
	Namespace, SecretName string
	// CA holds, as PEM, the certificates that the agent trusts for Server. It is empty if the agent uses the system's.
	CA string
	// File is where the host keeps the connection. It is empty for one that was not found by a scan.
	File string
}

// ParseConnection reads a connection file, or Rancher's answer to a registration, which has the same form.
func ParseConnection(raw []byte) (*Connection, bool) {
	var file struct{ KubeConfig, Namespace, SecretName string }
	if json.Unmarshal(raw, &file) != nil || file.Namespace == "" || file.SecretName == "" {
		return nil, false
	}
	config, err := clientcmd.Load([]byte(file.KubeConfig))
	if err != nil {
		return nil, false
	}
	c := &Connection{Namespace: file.Namespace, SecretName: file.SecretName}
	for _, cluster := range config.Clusters {
		c.Server, c.CA = cluster.Server, string(cluster.CertificateAuthorityData)
	}
	for _, user := range config.AuthInfos {
		c.Token = secret.Value(user.Token)
	}
	return c, c.Server != "" && c.Token != ""
}
