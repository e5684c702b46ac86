package realnode

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/nodegate/nodegate/test/internal/guest"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// Version is the RKE2 release that the simulator names in its plans. It has the Kubernetes version that "make parts" installs.
const Version = "v1.34.3+rke2r1"

// standInPath is where a node has the stand-in program. It acts as whichever program it is installed as.
const standInPath = "/opt/standin"

// Installer is the install script for a simulator with real nodes. It installs the system agent as Rancher's script does.
const Installer = stock.Installer + `
install -m 755 ` + standInPath + ` /usr/local/bin/rancher-system-agent
cat >/etc/systemd/system/rancher-system-agent.service <<UNIT
[Service]
ExecStart=/usr/local/bin/rancher-system-agent sentinel
Restart=always
RestartSec=5s
[Install]
WantedBy=multi-user.target
UNIT
systemctl daemon-reload
systemctl enable rancher-system-agent
systemctl restart rancher-system-agent
`

// NewRancher starts a simulator that the guests can reach, and that hands out Installer.
func NewRancher(o sim.Options) (*sim.Server, error) {
	if err := guest.Network(); err != nil {
		return nil, err
	}
	o.IP, o.Installer = guest.Gateway, Installer
	return sim.Start(o)
}

// Cluster is an RKE2 cluster in the simulator, with a real control plane. Real nodes join it as workers.
type Cluster struct {
	// Cluster is Rancher's side, with the join command and the Machines.
	*sim.Cluster
	// API is the control plane.
	API *kube.Cluster
	// Address is that of the cluster's one server, which listens on ports 6443 and 9345.
	Address string

	dir        string
	supervisor *http.Server
}

// NewCluster returns once the cluster's API server is ready. rancher must come from NewRancher.
func NewCluster(ctx context.Context, rancher *sim.Server, name string) (_ *Cluster, err error) {
	c := &Cluster{}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if c.Address, err = guest.AddServerAddress(); err != nil {
		return nil, err
	}
	// /run is private to this process and in memory, so etcd is quick and nothing stays on the machine.
	if c.dir, err = os.MkdirTemp("/run", "cluster"); err != nil {
		return nil, err
	}
	if c.API, err = kube.LaunchForNodes(ctx, c.dir, c.Address); err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", c.Address+":9345", &tls.Config{Certificates: []tls.Certificate{c.API.CA}, MinVersion: tls.VersionTLS12})
	if err != nil {
		return nil, err
	}
	c.supervisor = &http.Server{
		Handler:           &supervisor{ca: c.API.CA, token: sim.PlanSecret, apiServer: c.Address + ":6443", passwords: map[string]string{}},
		ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = c.supervisor.Serve(listener) }()
	c.Cluster = rancher.NewDistribution(name, Version)
	c.Configure(c.Spec())
	c.UseAPIServer(c.API.Proxy())
	c.AddMachine("server", "etcd", "controlplane")
	return c, nil
}

// Spec returns the settings that the cluster starts with. To change one, pass an edited copy to Configure.
func (c *Cluster) Spec() sim.Spec {
	return sim.Spec{
		Config: map[string]string{"server": "https://" + c.Address + ":9345", "token": sim.PlanSecret},
		// The nodes have a plain bridge and no Calico, whose probe would never pass.
		RealProbes: true, Probes: []string{"kubelet"}, ProbePeriod: time.Second,
	}
}

// Close stops the control plane. The cluster stays in the simulator.
func (c *Cluster) Close() error {
	if c.supervisor != nil {
		_ = c.supervisor.Close()
	}
	if c.API != nil {
		c.API.Close()
	}
	return os.RemoveAll(c.dir)
}
