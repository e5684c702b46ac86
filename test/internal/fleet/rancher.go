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

// Rancher is a real server's /v3 API.
type Rancher struct {
	URL, Token string
	client     *http.Client
}

// ErrNoRancher means that the variables are not set.
var ErrNoRancher = errors.New("set RANCHER_URL and RANCHER_API_TOKEN, and RANCHER_CA_FILE for a private CA, to use a real Rancher")

// RealRancher returns the server that the environment names.
func RealRancher() (*Rancher, error) {
	r := &Rancher{URL: strings.TrimRight(os.Getenv("RANCHER_URL"), "/"), Token: os.Getenv("RANCHER_API_TOKEN")}
	if r.URL == "" || r.Token == "" {
		return nil, ErrNoRancher
	}
	roots, err := x509.SystemCertPool()
	if file := os.Getenv("RANCHER_CA_FILE"); file != "" && err == nil {
		var ca []byte
		ca, err = os.ReadFile(file)
		roots.AppendCertsFromPEM(ca)
	}
	r.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
	return r, err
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
	resp, err := r.client.Do(req)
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

// NewCluster makes a custom RKE1 cluster, and returns it with its join command. The caller deletes it.
func (r *Rancher) NewCluster(ctx context.Context) (cluster Resource, err error) {
	name := "nodegate-test-" + strings.ToLower(rand.Text()[:8])
	if cluster, err = r.Do("POST", "/v3/clusters", fmt.Sprintf(`{"type": "cluster", "name": %q, "rancherKubernetesEngineConfig": {}}`, name)); err != nil {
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
