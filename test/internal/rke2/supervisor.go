package rke2

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

// SupervisorPath is where a worker asks the server's port 9345 for its credentials. The exchange is the stand-ins' own.
const SupervisorPath = "/v1-rke2/standin"

// Request is what a worker sends there.
type Request struct{ Token, NodeName, NodePassword string }

// Grant is the server's answer.
type Grant struct {
	// APIServer is the API server's address and port.
	APIServer string
	// PodCIDR is the range of this node's pods.
	PodCIDR string
	// Files holds certificates and keys, by their names in the data directory's "agent" folder.
	Files map[string]string
}

const passwordFile = "/etc/rancher/node/password"

// askSupervisor fetches the node's credentials. It makes up a node password on the first call, as RKE2 does.
func askSupervisor(ctx context.Context, c config) (grant Grant, err error) {
	password, err := os.ReadFile(passwordFile)
	if err != nil {
		password = []byte(rand.Text())
		if err := writeFiles(map[string]string{passwordFile: string(password)}); err != nil {
			return grant, err
		}
	}
	body, _ := json.Marshal(Request{Token: c.Token, NodeName: c.NodeName, NodePassword: string(password)})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Server+SupervisorPath, bytes.NewReader(body))
	if err != nil {
		return grant, err
	}
	// A worker has no CA before this exchange, and the tokens of Rancher's plans carry no hash of one.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	resp, err := (&http.Client{Transport: transport, Timeout: 10 * time.Second}).Do(req)
	if err != nil {
		return grant, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return grant, errors.Join(fmt.Errorf("%s", bytes.TrimSpace(answer)), err)
	}
	return grant, json.Unmarshal(answer, &grant)
}

// balancerAddress is the server in a worker's kubeconfigs. RKE2 passes connections from there on to a real one.
const balancerAddress = "127.0.0.1:6443"

// balance passes each connection on to the API server, and closes it if that cannot be reached.
func balance(listener net.Listener, apiServer string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			server, err := net.DialTimeout("tcp", apiServer, 10*time.Second)
			if err != nil {
				return
			}
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
