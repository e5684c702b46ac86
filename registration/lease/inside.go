package lease

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

// This file holds the store that is inside the cluster which its hosts join, and which a Cluster Owner can make.
//
// Hosts reach it at the cluster's API servers, as every node must. Rancher passes a service account's token on only from 2.9,
// and only for a cluster with a ClusterProxyConfig. The Cluster Owner role names that resource, but Rancher grants in its own
// cluster only those in clusterManagementPlaneResources, which lacks it (rancher/rancher v2.9.0 and v2.15.0,
// pkg/controllers/management/auth/crtb_handler.go). So that way is used where an administrator has opened it, and never needed.

// Home is the cluster that a store is inside. It is empty for a store that is kept apart from its hosts' clusters.
type Home struct {
	// Server is the URL of the cluster's Rancher.
	Server string `json:"server"`
	ID     string `json:"id"`
	Name   string `json:"name"`
}

// homeKey is the extension of a kubeconfig that holds its Home. It is in the file, so that no setting can be forgotten.
const homeKey = "nodegate.io/cluster"

// Inside returns the store in a cluster itself, reached through Rancher with an API token. It may not have been made.
func Inside(api rancher.Client, cluster *rancher.Cluster, namespace string) (*Store, error) {
	s, err := throughRancher(api.Server, cluster.ID, api.Token, namespace)
	if err == nil {
		s.Home = Home{Server: api.Server.URL, ID: cluster.ID, Name: cluster.Name}
	}
	return s, err
}

// ForLock returns the place of the lock of the cluster that the store is inside, reached as the store is.
func (s *Store) ForLock() *Store {
	system := *s
	system.Namespace = meta.NamespaceSystem
	return &system
}

// HomeOf returns the cluster that a kubeconfig's store is inside. It is empty for any other file, and for none.
func HomeOf(kubeconfig string) Home {
	text, err := hostfs.ReadText(kubeconfig)
	if err != nil {
		return Home{}
	}
	_, home := parseInside([]byte(text))
	return home
}

// parseInside reads a kubeconfig that InsideCredentials made. It returns nil for any other, such as one merged with more accounts.
func parseInside(content []byte) (*clientapi.Config, Home) {
	file, err := clientcmd.Load(content)
	if err != nil || len(file.AuthInfos) != 1 || file.AuthInfos[account] == nil {
		return nil, Home{}
	}
	var home Home
	if mark, ok := file.Extensions[homeKey].(*runtime.Unknown); !ok || json.Unmarshal(mark.Raw, &home) != nil || home.ID == "" {
		return nil, Home{}
	}
	return file, home
}

// openInside returns a store that tries each of a kubeconfig's API servers, and Rancher if the place names the home's.
func openInside(file *clientapi.Config, home Home, p Place, verified func(context.Context) (*rancher.Server, error)) (*Store, error) {
	token := secret.Value(file.AuthInfos[account].Token)
	var all []way
	for _, name := range slices.Sorted(maps.Keys(file.Clusters)) {
		w, err := directWay(file.Clusters[name], token)
		if err != nil {
			return nil, err
		}
		all = append(all, w)
	}
	if len(all) == 0 {
		return nil, errors.New("it names no server")
	}
	s := Store{URL: all[0].url, Namespace: p.Namespace, Home: home}
	switch {
	case !network.SameServer(p.Server, home.Server):
	case p.APIToken != "":
		// This way comes first, since an operator's own machine often has no route to the API servers.
		all = slices.Insert(all, 0, rancherWay(home, p.APIToken, verified))
	default:
		all = append(all, rancherWay(home, token, verified))
	}
	return withClient(s, &ways{all: all, namespace: p.Namespace})
}

// HostCredentials is what hosts need to use a store inside their cluster.
type HostCredentials struct {
	Kubeconfig []byte
	// APIServers lists the URLs in Kubeconfig.
	APIServers []string
	// Untried says why this machine could not use the credentials. The cluster has then vouched for them in place of that.
	Untried error
}

// InsideCredentials returns a kubeconfig for the account that has token. Without addresses it names the cluster's present API servers.
func (s *Store) InsideCredentials(ctx context.Context, token secret.Value, addresses []string) (c HostCredentials, err error) {
	if c.APIServers = addresses; len(addresses) == 0 {
		if c.APIServers, err = apiServers(ctx, s); err != nil {
			return c, err
		}
	}
	file, err := insideKubeconfig(ctx, s, token, c.APIServers)
	if err != nil {
		return c, err
	}
	if c.Kubeconfig, err = clientcmd.Write(*file); err != nil {
		return c, err
	}
	host, err := openInside(file, s.Home, Place{Namespace: s.Namespace, Server: s.Home.Server}, rancher.LinkTo(s.rancher).Server)
	if err != nil {
		return c, err
	}
	// New role bindings take a moment to reach the authorizer, so a refusal is tried again.
	err = bindingPace.Do(ctx, func() error {
		_, err := listSlots(ctx, host, s.Namespace, registrationSlots())
		if c.Untried = nil; err != nil && !Denied(err) {
			c.Untried, err = err, vouchFor(ctx, s, token)
		}
		if err != nil {
			return fault.Passing(err)
		}
		return nil
	})
	// Seen from outside its network, a node's own address may be another machine's. An address that was typed is meant to work.
	if len(addresses) > 0 && errors.Is(c.Untried, errUnverified) {
		err = c.Untried
	}
	if err != nil {
		return c, fault.Rejected.New("lease-account-unusable", "the slots exist, but the new account cannot use them: %w", err).
			Fix("An --api-server must lead to this cluster's API servers with TLS untouched, and be among their certificate's names (tls-san).")
	}
	return c, nil
}

var bindingPace = retry.Policy{First: 100 * time.Millisecond, Max: time.Second, Within: 5 * time.Second}

// apiServers returns the addresses that the API servers advertise, which are those that the nodes use.
func apiServers(ctx context.Context, s *Store) (urls []string, err error) {
	found, err := send[struct {
		Subsets []struct {
			Addresses []struct{ IP string }
			Ports     []struct{ Port int }
		}
	}](ctx, s.request(http.MethodGet).AbsPath("/api/v1/namespaces/default/endpoints/kubernetes"))
	if err != nil && !notFound(err) {
		return nil, fmt.Errorf("reading the API servers' addresses: %w", err)
	}
	for i := 0; err == nil && i < len(found.Subsets); i++ {
		for _, address := range found.Subsets[i].Addresses {
			for _, port := range found.Subsets[i].Ports {
				urls = append(urls, "https://"+net.JoinHostPort(address.IP, strconv.Itoa(port.Port)))
			}
		}
	}
	if len(urls) == 0 {
		return nil, fault.Rejected.New("lease-account-unusable", "the slots exist, but the cluster advertises no address of its API servers").
			Fix("Run lease init again, with --api-server and an address at which hosts reach them.")
	}
	return urls, nil
}

// APIServerURL returns the URL for an API server that is given as HOST, HOST:PORT or an https URL.
func APIServerURL(address string) (string, error) {
	if ip := net.ParseIP(address); ip != nil {
		return "https://" + net.JoinHostPort(address, "6443"), nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		if u, err = url.Parse("https://" + address); err == nil && u.Port() == "" {
			u.Host += ":6443"
		}
	}
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RequestURI() != "/" {
		return "", fault.Usage.New("bad-usage", "--api-server takes HOST, HOST:PORT or https://HOST:PORT")
	}
	return "https://" + u.Host, nil
}

func insideKubeconfig(ctx context.Context, s *Store, token secret.Value, servers []string) (*clientapi.Config, error) {
	found, err := s.accountSecret(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's CA: %w", err)
	}
	mark, err := json.Marshal(s.Home)
	if err != nil {
		return nil, err
	}
	file := clientapi.NewConfig()
	for i, server := range servers {
		file.Clusters[fmt.Sprint("api-server-", i)] = &clientapi.Cluster{Server: server, CertificateAuthorityData: found.Data.CA}
	}
	file.AuthInfos[account] = &clientapi.AuthInfo{Token: string(token)}
	file.Contexts[account] = &clientapi.Context{Cluster: "api-server-0", AuthInfo: account, Namespace: s.Namespace}
	file.CurrentContext, file.Extensions[homeKey] = account, &runtime.Unknown{Raw: mark, ContentType: runtime.ContentTypeJSON}
	return file, nil
}

// vouchFor asks the cluster whether it accepts a token, and lets its account take a slot.
func vouchFor(ctx context.Context, s *Store, token secret.Value) error {
	type review struct {
		Status struct {
			Authenticated, Allowed bool
			User                   struct{ Username string }
		}
	}
	ask := func(path, spec string) (*review, error) {
		return send[review](ctx, s.request(http.MethodPost).AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(`{"spec": `+spec+`}`)))
	}
	who, err := ask("/apis/authentication.k8s.io/v1/tokenreviews", fmt.Sprintf(`{"token": %q}`, string(token)))
	if err != nil || !who.Status.Authenticated {
		return cmp.Or(err, errors.New("the cluster does not accept its token"))
	}
	may, err := ask("/apis/authorization.k8s.io/v1/subjectaccessreviews", fmt.Sprintf(
		`{"user": %q, "resourceAttributes": {"verb": "update", "group": "coordination.k8s.io", "resource": "leases", "namespace": %q}}`,
		who.Status.User.Username, s.Namespace))
	if err != nil || !may.Status.Allowed {
		return cmp.Or(err, errors.New("the cluster does not let it update a Lease"))
	}
	return nil
}

// directWay leads to one API server. It uses no proxy, since it is the way between two nodes of one cluster.
func directWay(cluster *clientapi.Cluster, token secret.Value) (way, error) {
	u, err := url.Parse(cluster.Server)
	if err != nil || u.Scheme != "https" || cluster.InsecureSkipTLSVerify {
		return way{}, errNotVerifying
	}
	next, err := rest.TransportFor(&rest.Config{
		Host: cluster.Server, BearerToken: string(token), Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
		TLSClientConfig: rest.TLSClientConfig{CAData: cluster.CertificateAuthorityData, ServerName: cluster.TLSServerName},
	})
	return way{url: cluster.Server, direct: true, open: func(context.Context) (http.RoundTripper, error) { return next, nil }}, err
}

// isUnverified reports whether a server has answered with a certificate that does not show it to be the one that was meant.
func isUnverified(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}
