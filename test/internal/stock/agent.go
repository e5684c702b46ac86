package stock

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"
	"github.com/gorilla/websocket"
	"github.com/rancher/remotedialer"
)

// RetryVariable shortens the agent's pause of 10 s between tries, for tests.
const RetryVariable = "STANDIN_RETRY"

// Node is the "node" of the header X-API-Tunnel-Params.
type Node struct {
	RequestedHostname string `json:"requestedHostname"`
	Etcd              bool   `json:"etcd"`
	ControlPlane      bool   `json:"controlPlane"`
	Worker            bool   `json:"worker"`
	CustomConfig      struct {
		Address         string            `json:"address"`
		InternalAddress string            `json:"internalAddress"`
		Label           map[string]string `json:"label"`
		Taints          []string          `json:"taints"`
	} `json:"customConfig"`
	DockerInfo *system.Info `json:"dockerInfo,omitempty"`
}

// Params is that header.
type Params struct {
	Node *Node `json:"node"`
}

type agent struct {
	Process
	server, token, checksum string
	node                    Node
	connectOnly, certsOnly  bool
	pause                   time.Duration
	header                  http.Header
	tls                     *tls.Config
}

// parse stops without a word at the first flag that it does not know, as the real one does.
func (a *agent) parse() {
	n := &a.node
	n.CustomConfig.Label = map[string]string{}
	switches := map[string][]*bool{
		"--etcd": {&n.Etcd}, "--controlplane": {&n.ControlPlane}, "--worker": {&n.Worker}, "--all-roles": {&n.Etcd, &n.ControlPlane, &n.Worker},
		"--no-register": {&a.connectOnly}, "--only-write-certs": {&a.certsOnly},
	}
	values := map[string]*string{
		"--server": &a.server, "--token": &a.token, "--ca-checksum": &a.checksum, "--node-name": &n.RequestedHostname,
		"--address": &n.CustomConfig.Address, "--internal-address": &n.CustomConfig.InternalAddress,
	}
	for args := a.Args; len(args) > 0; args = args[1:] {
		flag := args[0]
		if targets, ok := switches[flag]; ok {
			for _, target := range targets {
				*target = true
			}
			continue
		}
		if len(args) < 2 || values[flag] == nil && !slices.Contains([]string{"--label", "--taints"}, flag) {
			return
		}
		switch args = args[1:]; flag {
		case "--label":
			key, value, _ := strings.Cut(args[0], "=")
			n.CustomConfig.Label[key] = value
		case "--taints":
			n.CustomConfig.Taints = append(n.CustomConfig.Taints, args[0])
		default:
			*values[flag] = args[0]
		}
	}
}

func (p Process) agent(ctx context.Context) error {
	a := &agent{Process: p, server: p.getenv("CATTLE_SERVER"), token: p.getenv("CATTLE_TOKEN")}
	a.node.RequestedHostname = cmp.Or(p.getenv("CATTLE_NODE_NAME"), p.Hostname)
	a.pause, _ = time.ParseDuration(cmp.Or(p.getenv(RetryVariable), "10s"))
	if a.parse(); a.certsOnly {
		return nil
	}
	if err := a.trust(ctx); err != nil {
		fmt.Fprintln(p.Log, "ERROR:", err)
		return err
	}
	if _, err := p.Docker.ContainerInspect(ctx, "kubelet"); err == nil && p.getenv("CATTLE_K8S_MANAGED") != "true" {
		p.logf("info", "node %s is not registered, restarting kubelet now", a.node.RequestedHostname)
		_ = p.Docker.ContainerRestart(ctx, "kubelet", container.StopOptions{})
	}
	// The cause of the race: Docker's info goes with the very first request.
	if info, err := p.Docker.Info(ctx); err == nil {
		// Its API version is too old to be told of these.
		info.Runtimes = nil
		a.node.DockerInfo = &info
	}
	params, err := json.Marshal(Params{&a.node})
	if err != nil {
		return err
	}
	a.header = http.Header{"X-Api-Tunnel-Token": {a.token}, "X-Api-Tunnel-Params": {base64.StdEncoding.EncodeToString(params)}}
	for {
		if a.connect(ctx); !sleep(ctx, a.pause) {
			return nil
		}
	}
}

func (a *agent) trust(ctx context.Context) error {
	a.tls = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if file := a.getenv("SSL_CERT_FILE"); file != "" {
		ca, err := os.ReadFile(filepath.Join(a.Root, file))
		if err != nil {
			return err
		}
		a.tls.RootCAs.AppendCertsFromPEM(ca)
	}
	if a.checksum == "" {
		return nil
	}
	var setting struct{ Value string }
	status, body, err := a.get(ctx, &tls.Config{InsecureSkipVerify: true}, "/v3/settings/cacerts") // The checksum verifies it
	if err != nil || json.Unmarshal(body, &setting) != nil {
		return fmt.Errorf("%s/ping is not accessible (status %d)", a.server, status)
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256([]byte(setting.Value+"\n"))); sum != a.checksum {
		return fmt.Errorf("configured cacerts checksum (%s) does not match given --ca-checksum (%s)", sum, a.checksum)
	}
	a.tls.RootCAs.AppendCertsFromPEM([]byte(setting.Value))
	return nil
}

func (a *agent) get(ctx context.Context, config *tls.Config, path string) (int, []byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.server+path, nil)
	if err != nil {
		return 0, nil, err
	}
	if a.header != nil {
		req.Header = a.header
	}
	resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, body, err
}

func (a *agent) connect(ctx context.Context) {
	url := strings.Replace(a.server, "https", "wss", 1) + "/v3/connect"
	if !a.connectOnly {
		url += "/register"
	}
	a.logf("info", "Connecting to %s with token %s", url, a.token)
	ws, resp, err := (&websocket.Dialer{TLSClientConfig: a.tls}).DialContext(ctx, url, a.header)
	var body []byte
	if resp != nil {
		body, _ = io.ReadAll(resp.Body)
		_ = resp.Body.Close()
	}
	if err != nil {
		a.logf("error", "Failed to connect to proxy. Response body: %s (%v)", body, err)
		return
	}
	a.connectOnly = true

	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = ws.Close() })
	session := remotedialer.NewClientSessionWithDialer(func(network, _ string) bool { return network == "unix" }, ws,
		func(ctx context.Context, _, _ string) (net.Conn, error) { return a.Docker.Dialer()(ctx) })
	done := make(chan struct{})
	go func() {
		defer close(done)
		a.applyPlan(ctx)
	}()
	_, err = session.Serve(ctx)
	cancel()
	session.Close()
	<-done
	a.logf("error", "Remotedialer proxy error: %v", err)
}

func (a *agent) applyPlan(ctx context.Context) {
	for pause := time.Duration(0); sleep(ctx, pause); pause = a.pause / 5 {
		var plan Plan
		status, body, err := a.get(ctx, a.tls, "/v3/connect/config")
		if err != nil || status != http.StatusOK || json.Unmarshal(body, &plan) != nil || plan.Processes == nil {
			a.logf("info", "Waiting for node to register. Either cluster is not ready for registering or etcd and controlplane node have to be registered first")
			continue
		}
		for name, c := range plan.Processes {
			err = cmp.Or(err, c.Deploy(ctx, a.Docker, name))
		}
		if err == nil {
			a.logf("info", "Starting plan monitor, checking every 120 seconds")
			return
		}
		a.logf("warning", "Error while getting agent config: %v", err)
	}
}
