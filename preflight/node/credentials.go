package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// credentials are what a kubelet logs in to its API server with.
type credentials struct {
	config *rest.Config
	// nodeName is the Node that the client certificate was issued for, if it names one.
	nodeName string
	// outOfDate is set if the client certificate is not valid now. RKE2 and K3s renew it when they next start.
	outOfDate bool
}

var errNoKubeconfig = errors.New("there is no usable kubeconfig")

// presenceWithout tells a host that has no credentials from one whose credentials could not be read.
func presenceWithout(err error) Presence {
	if errors.Is(err, errNoKubeconfig) {
		return NoCredentials
	}
	return NoAnswer
}

// readCredentials loads a kubeconfig and the files that it names, all from below root. It takes only certificates and
// a token, so that a kubeconfig in a mounted image cannot make nodegate run a credential plugin.
func readCredentials(root hostfs.Root, kubeconfig string) (credentials, error) {
	raw, err := root.ReadFile(kubeconfig)
	if errors.Is(err, fs.ErrNotExist) {
		return credentials{}, fmt.Errorf("%w at %s", errNoKubeconfig, kubeconfig)
	}
	if err != nil {
		return credentials{}, err
	}
	file, err := clientcmd.Load(raw)
	if err != nil || file.Contexts[file.CurrentContext] == nil || file.Clusters[file.Contexts[file.CurrentContext].Cluster] == nil {
		return credentials{}, fmt.Errorf("%w at %s", errNoKubeconfig, kubeconfig)
	}
	current := file.Contexts[file.CurrentContext]
	cluster := file.Clusters[current.Cluster]

	var unread error
	content := func(inline []byte, name string) []byte {
		if len(inline) > 0 || name == "" {
			return inline
		}
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(kubeconfig), name)
		}
		data, err := root.ReadFile(name)
		unread = errors.Join(unread, err)
		return data
	}
	config := &rest.Config{
		Host: strings.TrimSuffix(cluster.Server, "/"),
		// The way to a node's API server does not go through the proxy that nodegate uses for Rancher.
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
	}
	config.CAData = content(cluster.CertificateAuthorityData, cluster.CertificateAuthority)
	config.ServerName, config.Insecure = cluster.TLSServerName, cluster.InsecureSkipTLSVerify
	if user := file.AuthInfos[current.AuthInfo]; user != nil {
		config.BearerToken = user.Token
		config.CertData, config.KeyData = content(user.ClientCertificateData, user.ClientCertificate), content(user.ClientKeyData, user.ClientKey)
	}
	login := credentials{config: config}
	certificate := config.CertData
	if len(certificate) == 0 {
		// RKE2 and K3s keep the certificate beside the kubeconfig. If it is missing too, the caller's name is used.
		certificate, _ = root.ReadFile(path.Join(path.Dir(kubeconfig), "client-kubelet.crt"))
	}
	if chain, err := cert.ParseCertsPEM(certificate); err == nil {
		if name, isNode := strings.CutPrefix(chain[0].Subject.CommonName, "system:node:"); isNode {
			login.nodeName = name
		}
		login.outOfDate = time.Now().After(chain[0].NotAfter) || time.Now().Before(chain[0].NotBefore)
	}
	return login, unread
}

// CertifiedName returns the name of the Node that the kubelet's certificate was issued for, or "" if there is none.
func CertifiedName(root hostfs.Root, kubeconfig string) string {
	// Credentials that cannot be read name no Node.
	login, _ := readCredentials(root, kubeconfig)
	return login.nodeName
}
