// Package kubelet asks this host's kubelet, and its cluster, how the node is doing.
package kubelet

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/nodegate/nodegate/internal/limit"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/registration"
)

const timeout = 2 * time.Second

var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Healthy asks the kubelet's health endpoint.
func Healthy(ctx context.Context, healthURL string) error {
	if _, err := get(ctx, direct, healthURL); err != nil {
		return fmt.Errorf("the kubelet is not healthy: %w", err)
	}
	return nil
}

type node struct {
	Status struct {
		Conditions []struct{ Type, Status, Message string }
	}
}

// NodeReady reads the Node with the kubelet's own credentials.
func NodeReady(ctx context.Context, root hostfs.Root, kubeconfig, name string) registration.Answer {
	if !root.Live() {
		// The kubeconfig names files and a server outside the root.
		return registration.Unknown("not checked under --root")
	}
	if !root.Exists(kubeconfig) {
		return registration.Unknown("there is no " + kubeconfig + " to ask with")
	}
	n, err := readNode(ctx, kubeconfig, name)
	if err != nil {
		return registration.Unknown(err.Error())
	}
	for _, c := range n.Status.Conditions {
		if c.Type == "Ready" && c.Status == "True" {
			return registration.Yes("")
		} else if c.Type == "Ready" {
			return registration.No(c.Message)
		}
	}
	return registration.No("the Node has no Ready condition yet")
}

func readNode(ctx context.Context, kubeconfig, name string) (n node, err error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return n, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return n, err
	}
	defer client.CloseIdleConnections()
	body, err := get(ctx, client, config.Host+"/api/v1/nodes/"+url.PathEscape(name))
	if err != nil {
		return n, err
	}
	err = json.Unmarshal(body, &n)
	return n, err
}

func get(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", address, resp.Status)
	}
	return limit.ReadAll(resp.Body, 1<<20)
}
