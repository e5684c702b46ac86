package lease

import (
	"errors"
	"net/http"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"

	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file reads and writes the Kubernetes Leases of one namespace. Slots and the hosts' reports are both kept there.

// Client talks to one API server about one namespace.
type Client struct {
	// URL is the API server's, with any path that leads to it.
	URL       string
	Namespace string

	rest *rest.RESTClient
	// unusable is why rest is nil. Every request then returns it.
	unusable error
}

// LoadKubeconfig reads the current context of a kubeconfig file. It refuses one that does not verify its server.
func LoadKubeconfig(path string) (*rest.Config, error) {
	// This read only enforces the size limit, since client-go would read a file of any size.
	if _, err := hostfs.ReadText(path); err != nil {
		return nil, badKubeconfig(path, err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return nil, badKubeconfig(path, err)
	}
	if config.Insecure || !strings.HasPrefix(config.Host, "https://") {
		return nil, badKubeconfig(path, errors.New("it does not verify its server, and credentials go only over a verified connection"))
	}
	if _, err := rest.TransportFor(config); err != nil {
		return nil, badKubeconfig(path, err)
	}
	return config, nil
}

func badKubeconfig(path string, err error) error {
	return fault.Usage.New("lease-kubeconfig-invalid", "lease kubeconfig %s: %w", path, err).
		Fix("Use the file that \"nodegate lease init\" wrote.")
}

// ClientFromConfig returns a client for the cluster of a kubeconfig.
func ClientFromConfig(config *rest.Config, namespace string) (*Client, error) {
	roundTripper, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return newClient(strings.TrimRight(config.Host, "/"), roundTripper, namespace), nil
}

// Local is the id of the cluster that Rancher itself runs in.
const Local = "local"

// ClientThroughRancher returns a client for one of Rancher's clusters. The transport must verify the server.
func ClientThroughRancher(serverURL, clusterID string, verified http.RoundTripper, token secret.Value, namespace string) *Client {
	return newClient(serverURL+"/k8s/clusters/"+clusterID, transport.NewBearerAuthRoundTripper(string(token), verified), namespace)
}

func newClient(url string, roundTripper http.RoundTripper, namespace string) *Client {
	c := &Client{URL: url, Namespace: namespace}
	scheme := runtime.NewScheme()
	if c.unusable = coordination.AddToScheme(scheme); c.unusable != nil {
		return c
	}
	config := &rest.Config{
		Host: url, APIPath: "/apis", UserAgent: "nodegate", WarningHandler: rest.NoWarnings{},
		// The callers pace themselves, and a renewal must not queue behind other requests.
		QPS: -1,
		ContentConfig: rest.ContentConfig{
			GroupVersion:         &coordination.SchemeGroupVersion,
			NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		},
	}
	c.rest, c.unusable = rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: sizeLimit{network.Explaining(roundTripper)},
		// No redirect is followed, because the transport would add the token to a request for any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	return c
}
