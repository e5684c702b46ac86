package fleet

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

// Rancher is a real server's API.
type Rancher struct {
	URL, Token string
	Transport  *http.Transport
}

// ErrNoRancher means that the variables are not set.
var ErrNoRancher = errors.New("set RANCHER_URL and RANCHER_API_TOKEN, and RANCHER_CA_FILE for a private CA, to use a real Rancher")

// RealRancher returns the server that the environment names.
func RealRancher() (_ *Rancher, err error) {
	address, token := os.Getenv("RANCHER_URL"), os.Getenv("RANCHER_API_TOKEN")
	if address == "" || token == "" {
		return nil, ErrNoRancher
	}
	var ca []byte
	if file := os.Getenv("RANCHER_CA_FILE"); file != "" {
		if ca, err = os.ReadFile(file); err != nil {
			return nil, err
		}
	}
	return NewRancher(address, token, ca)
}

// NewRancher returns a client that trusts the system's CAs, and ca if it is given.
func NewRancher(address, token string, ca []byte) (*Rancher, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	return &Rancher{URL: strings.TrimRight(address, "/"), Token: token, Transport: transport}, nil
}

// Resource holds the fields that tests read, of any type of resource.
type Resource struct {
	ID, Name, NodeCommand, Value, RequestedHostname, TransitioningMessage string

	DockerInfo *struct{ ServerVersion string }
	Data       []Resource
}

// Do sends one request. It has no context, since a cluster must be deleted even after an interrupt.
func (r *Rancher) Do(method, path, body string) (result Resource, err error) {
	req, err := http.NewRequestWithContext(context.Background(), method, r.URL+path, strings.NewReader(body))
	if err != nil {
		return result, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + r.Token}, "Content-Type": {"application/json"}}
	resp, err := (&http.Client{Timeout: time.Minute, Transport: r.Transport}).Do(req)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		return result, errors.Join(fmt.Errorf("%s %s: %s %s", method, path, resp.Status, answer), err)
	}
	if len(answer) > 0 {
		err = json.Unmarshal(answer, &result)
	}
	return result, err
}

func newName() string { return "nodegate-test-" + strings.ToLower(rand.Text()[:8]) }

// NewCluster makes a custom RKE1 cluster, and returns it with its join command. The caller deletes it.
func (r *Rancher) NewCluster(ctx context.Context) (cluster Resource, err error) {
	if cluster, err = r.Do("POST", "/v3/clusters", fmt.Sprintf(`{"type": "cluster", "name": %q, "rancherKubernetesEngineConfig": {}}`, newName())); err != nil {
		return cluster, err
	}
	var token Resource
	// The cluster's namespace, which the token goes in, takes a moment.
	err = retry.Policy{First: 500 * time.Millisecond, Max: time.Second, Within: 2 * time.Minute}.Do(ctx, func() (err error) {
		if token.ID == "" {
			token, err = r.Do("POST", "/v3/clusterregistrationtokens", fmt.Sprintf(`{"type": "clusterRegistrationToken", "clusterId": %q}`, cluster.ID))
		} else {
			token, err = r.Do("GET", "/v3/clusterregistrationtokens/"+token.ID, "")
		}
		if cluster.NodeCommand = token.NodeCommand; token.NodeCommand == "" {
			return errors.Join(errors.New("there is no join command yet"), err)
		}
		return nil
	})
	return cluster, err
}

// ProvisioningPath leads, with a name added, to the object of an RKE2 cluster. Deleting that object deletes the cluster.
const ProvisioningPath = "/v1/provisioning.cattle.io.clusters/fleet-default/"

// NewRKE2Cluster makes a custom cluster of the server's default RKE2 version, and returns it with its join command.
// The caller deletes it if it has a name, even after an error.
func (r *Rancher) NewRKE2Cluster(ctx context.Context) (cluster Resource, err error) {
	version, err := r.Do("GET", "/v3/settings/rke2-default-version", "")
	if err != nil || version.Value == "" {
		return cluster, errors.Join(errors.New("the server names no default RKE2 version"), err)
	}
	name := newName()
	object := fmt.Sprintf(`{"type": "provisioning.cattle.io.cluster", "metadata": {"name": %q, "namespace": "fleet-default"},
		"spec": {"kubernetesVersion": %q, "rkeConfig": {}}}`, name, "v"+strings.TrimPrefix(version.Value, "v"))
	if _, err := r.Do("POST", "/v1/provisioning.cattle.io.clusters", object); err != nil {
		return cluster, err
	}
	cluster.Name = name
	// Controllers make the cluster's object in /v3, and then its token.
	err = retry.Policy{First: 500 * time.Millisecond, Max: time.Second, Within: 2 * time.Minute}.Do(ctx, func() error {
		found, err := r.Do("GET", "/v3/clusters?name="+name, "")
		if len(found.Data) == 0 {
			return errors.Join(errors.New("the cluster is not in /v3 yet"), err)
		}
		cluster.ID = found.Data[0].ID
		token, err := r.Do("GET", "/v3/clusterregistrationtokens/"+cluster.ID+":default-token", "")
		if token.NodeCommand == "" {
			return errors.Join(errors.New("there is no join command yet"), err)
		}
		cluster.NodeCommand = token.NodeCommand
		return nil
	})
	return cluster, err
}
