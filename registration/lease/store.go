// Package lease paces registrations and orders changes to etcd. It does so with slots, each of which is a Kubernetes Lease.
package lease

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

// Store reads and writes the Leases of one namespace. Slots and the hosts' reports are both kept there.
type Store struct {
	// URL is the API server's, with any path that leads to it.
	URL       string
	Namespace string
	// Home is set for a store inside the cluster that its hosts join.
	Home Home

	rest *rest.RESTClient
	// config or rancher says how the store is reached, and so how hosts will reach it. Neither is set if it has several ways.
	config  *rest.Config
	rancher *rancher.Server
}

// Place says where a lease store is: in the cluster of a kubeconfig file, or else in Rancher's own, which Token opens.
type Place struct {
	Kubeconfig string
	Token      secret.Value
	Namespace  string
	// Server and APIToken are the run's. They give one more way to a store that is inside a cluster of that server.
	Server   string
	APIToken secret.Value
}

// Open returns the store at a place, and sends it nothing. It calls verified only to go through Rancher.
func Open(ctx context.Context, p Place, verified func(context.Context) (*rancher.Server, error)) (*Store, error) {
	if p.Kubeconfig != "" {
		return openKubeconfig(p, verified)
	}
	server, err := verified(ctx)
	if err != nil {
		return nil, err
	}
	return throughRancher(server, local, p.Token, p.Namespace)
}

// InCluster returns the place of a cluster's own lock, reached through Rancher with an API token.
func InCluster(server *rancher.Server, token secret.Value, clusterID string) (*Store, error) {
	return throughRancher(server, clusterID, token, meta.NamespaceSystem)
}

// FromKubeconfig uses the current context of a kubeconfig file. It refuses one that does not verify its server.
func FromKubeconfig(path, namespace string) (*Store, error) {
	return openKubeconfig(Place{Kubeconfig: path, Namespace: namespace}, nil)
}

var errNotVerifying = errors.New("it does not verify its server, and credentials go only over a verified connection")

func openKubeconfig(p Place, verified func(context.Context) (*rancher.Server, error)) (_ *Store, err error) {
	path := p.Kubeconfig
	defer func() {
		if err != nil {
			err = fault.Usage.New("lease-kubeconfig-invalid", "lease kubeconfig %s: %w", path, err).
				Fix("Use the file that \"nodegate lease init\" wrote.")
		}
	}()
	// client-go would read a file of any size, and its errors seldom name the line.
	text, err := hostfs.ReadText(path)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	if file, home := parseInside([]byte(text)); file != nil {
		return openInside(file, home, p, verified)
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return nil, explainKubeconfig(text, err)
	}
	if config.Insecure || !strings.HasPrefix(config.Host, "https://") {
		return nil, errNotVerifying
	}
	return fromConfig(config, p.Namespace)
}

// explainKubeconfig adds the line to client-go's error, if the text has one of the usual slips.
func explainKubeconfig(text string, err error) error {
	if slip := hostfs.YAMLSlip(text); slip != "" {
		return fmt.Errorf("%w. %s", err, slip)
	}
	for i, line := range strings.Split(text, "\n") {
		key, value, isData := strings.Cut(strings.TrimSpace(line), "-data: ")
		_, damage := base64.StdEncoding.DecodeString(strings.Trim(value, `"' `))
		if isData && damage != nil && strings.Contains(err.Error(), "base64") {
			return fmt.Errorf("line %d: %s-data is cut short or damaged: %w", i+1, key, damage)
		}
	}
	return err
}

func fromConfig(config *rest.Config, namespace string) (*Store, error) {
	roundTripper, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return withClient(Store{URL: strings.TrimRight(config.Host, "/"), Namespace: namespace, config: config}, network.Explaining(roundTripper))
}

// local is the id of the cluster that Rancher itself runs in.
const local = "local"

func throughRancher(server *rancher.Server, clusterID string, token secret.Value, namespace string) (*Store, error) {
	s := Store{URL: server.URL + "/k8s/clusters/" + clusterID, Namespace: namespace, rancher: server}
	return withClient(s, network.Explaining(transport.NewBearerAuthRoundTripper(string(token), server.Transport)))
}

func withClient(s Store, roundTripper http.RoundTripper) (_ *Store, err error) {
	scheme := runtime.NewScheme()
	if err := coordination.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := &rest.Config{
		Host: s.URL, APIPath: "/apis", UserAgent: "nodegate", WarningHandler: rest.NoWarnings{},
		// The callers pace themselves, and a renewal must not queue behind other requests.
		QPS: -1,
		ContentConfig: rest.ContentConfig{
			GroupVersion:         &coordination.SchemeGroupVersion,
			NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		},
	}
	s.rest, err = rest.RESTClientForConfigAndClient(config, &http.Client{
		Transport: sizeLimit{roundTripper},
		// No redirect is followed, because the transport would add the token to a request for any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return nil, err
	}
	return &s, nil
}
