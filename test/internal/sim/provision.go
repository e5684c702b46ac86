package sim

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// The time from the last needed record to the first dial.
const startDelay = 500 * time.Millisecond

// provision is RKE: once every needed role has a record, it dials each etcd and control-plane host,
// goes on without those that have no tunnel, and then backs off. Workers get a plan instead.
func (c *Cluster) provision(ctx context.Context) {
	for retry.Sleep(ctx, 25*time.Millisecond) == nil {
		if len(c.pending()) == 0 || retry.Sleep(ctx, startDelay) != nil {
			continue
		}
		hosts := c.pending()
		var etcdHosts []string
		for _, host := range hosts {
			if host.Etcd {
				etcdHosts = append(etcdHosts, host.RequestedHostname)
			}
		}
		var startMember func(string) error
		c.locked(func() { startMember = c.startMembers(ctx, etcdHosts) })
		var wg sync.WaitGroup
		for _, host := range hosts {
			wg.Go(func() {
				name := host.RequestedHostname
				err := c.deploy(ctx, host, startMember)
				c.locked(func() {
					list := &c.stats.Dropped
					if err == nil {
						list, c.deployed[name] = &c.stats.Dialled, true
					}
					if !slices.Contains(*list, name) {
						*list = append(*list, name)
					}
				})
			})
		}
		wg.Wait()
		var incomplete bool
		c.locked(func() {
			c.provisioned = c.provisioned || c.hasRoles(func(name string) bool { return c.deployed[name] }, false)
			incomplete = slices.ContainsFunc(hosts, func(r *Record) bool { return !c.deployed[r.RequestedHostname] })
		})
		if incomplete {
			_ = retry.Sleep(ctx, c.server.options.Backoff)
		}
	}
}

func (c *Cluster) hasRoles(counts func(name string) bool, needWorker bool) bool {
	var etcd, control, worker bool
	for name := range c.records {
		if r := c.cached(name); r != nil && counts(name) {
			etcd, control, worker = etcd || r.Etcd, control || r.ControlPlane, worker || r.Worker
		}
	}
	return etcd && control && (worker || !needWorker)
}

func (c *Cluster) pending() (hosts []*Record) {
	c.locked(func() {
		if c.paused || !c.deletedAt.IsZero() || !c.hasRoles(func(string) bool { return true }, c.server.options.Dialect != V24) {
			return
		}
		for name := range c.records {
			if r := c.cached(name); r != nil && (r.Etcd || r.ControlPlane) && !c.deployed[name] {
				hosts = append(hosts, r)
			}
		}
	})
	return hosts
}

// Dial opens a connection on the node, through its oldest tunnel.
func (c *Cluster) Dial(ctx context.Context, name, network, address string) (net.Conn, error) {
	return c.server.tunnels.Dialer(c.tunnelKey(name))(ctx, network, address)
}

func (c *Cluster) deploy(ctx context.Context, r *Record, startMember func(string) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return c.Dial(ctx, r.RequestedHostname, "unix", "/var/run/docker.sock")
	}}
	defer transport.CloseIdleConnections()
	docker, err := client.NewClientWithOpts(client.WithHTTPClient(&http.Client{Transport: transport}), client.WithAPIVersionNegotiation())
	if err != nil {
		return err
	}
	if _, err := docker.Info(ctx); err != nil {
		return err
	}
	if r.Etcd {
		etcd := stock.Container{Image: stock.EtcdImage, Binds: []string{"/var/lib/etcd:/var/lib/rancher/etcd/", "/etc/kubernetes:/etc/kubernetes"}}
		if err := etcd.Deploy(ctx, docker, "etcd"); err != nil {
			return err
		}
		if err := startMember(r.RequestedHostname); err != nil {
			return err
		}
	}
	if err := c.shareMnt(r).Deploy(ctx, docker, "share-mnt"); err != nil {
		return err
	}
	return c.kubelet(r).Deploy(ctx, docker, "kubelet")
}

func (c *Cluster) kubelet(r *Record) stock.Container {
	k := stock.Container{
		Image: stock.KubeletImage,
		Args:  []string{"--hostname-override=" + r.RequestedHostname, "--cluster=" + c.ID, "--api-server=" + c.ownAPI()},
		Binds: []string{"/etc/kubernetes:/etc/kubernetes", "/var/lib/kubelet:/var/lib/kubelet:shared"},
	}
	if r.Etcd {
		k.Args, k.Binds = append(k.Args, "--with-etcd"), append(k.Binds, "/var/lib/etcd:/var/lib/etcd")
	}
	return k
}

func (c *Cluster) shareMnt(r *Record) stock.Container {
	return stock.Container{Image: stock.AgentImage, Args: []string{
		"--no-register", "--only-write-certs", "--node-name", r.RequestedHostname, "--server", c.server.URL, "--token", c.SystemToken,
		"--ca-checksum", c.server.Checksum(),
	}}
}
