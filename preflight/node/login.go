package node

import (
	"cmp"
	"crypto/tls"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Login is all that it takes to act as a host's kubelet at its API server.
type Login struct {
	NodeName, Server string
	TLS              *tls.Config
	// Token is empty unless the kubeconfig has one, and verifies its server.
	Token secret.Value
}

// ReadLogin loads a kubelet's kubeconfig. name is used if the kubelet's certificate names no Node, as on RKE1.
func ReadLogin(root hostfs.Root, kubeconfig, name string) (login Login, err error) {
	found, err := readCredentials(root, kubeconfig)
	if err != nil {
		return login, err
	}
	login.NodeName, login.Server = cmp.Or(found.nodeName, strings.ToLower(name)), found.config.Host
	if !found.config.Insecure && strings.HasPrefix(login.Server, "https://") {
		login.Token = secret.Value(found.config.BearerToken)
	}
	login.TLS, err = rest.TLSConfigFor(found.config)
	return login, err
}
