package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight/role"
)

// dialTimeout allows for one lost packet.
const dialTimeout = 2500 * time.Millisecond

// Port is a port of the server through which a host joins.
type Port struct {
	// Address has the form host:port.
	Address string
	// Purpose says what listens there.
	Purpose string
	// Err is why the port could not be reached.
	Err error
}

// String says which port could not be reached, and why.
func (p Port) String() string {
	return fmt.Sprintf("this host cannot reach %s: %v", p.Purpose, p.Err)
}

// Remedy says what to do about a port that could not be reached.
func (p Port) Remedy() string {
	return cmp.Or(fault.RemedyOf(p.Err), "Check that the server is up, and allow TCP from this host to "+p.Address+".")
}

// ServerPorts lists the ports of the plan's server that a host with these roles uses, the supervisor's first. env holds the
// proxy settings of Rancher's agent. The list is empty if the plan names no server, or if the way there is through a proxy.
func (p *Plan) ServerPorts(roles []string, env map[string]string) []Port {
	server, err := url.Parse(p.Server)
	all := map[string]string{}
	maps.Copy(all, env)
	maps.Copy(all, p.Env)
	if err != nil || server.Hostname() == "" || network.ProxyFor(all, p.Server) != nil {
		return nil
	}
	at := func(port, purpose string) Port {
		return Port{Address: net.JoinHostPort(server.Hostname(), port), Purpose: purpose}
	}
	ports := []Port{at(cmp.Or(server.Port(), "443"), "the server that it joins through")}
	// Rancher joins servers to the init node, which runs etcd and perhaps no API server, and workers to a control-plane node.
	switch {
	case slices.Contains(roles, role.Etcd):
		ports = append(ports, at("2379", "etcd's port for clients"), at("2380", "etcd's port for its members"))
	case slices.Contains(roles, role.ControlPlane):
		ports = append(ports, at("2379", "etcd's port for clients"))
	case slices.Contains(roles, role.Worker) && p.Distribution == "rke2":
		ports = append(ports, at("6443", "the cluster's API server"))
	}
	return ports
}

// HasOwnWay reports whether the distribution may reach its server by a way that this process lacks: a VPN that it brings
// up itself, or a proxy in a file of variables that its unit reads.
func (p *Plan) HasOwnWay(root hostfs.Root) bool {
	files := slices.Concat(root.Match("/etc/systemd/system.conf"), root.Match("/etc/systemd/system.conf.d/*"), root.Match("/etc/systemd/system/service.d/*"))
	for _, dir := range []string{"/etc/default", "/etc/sysconfig", "/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system"} {
		// These are the files of variables, and the drop-ins, of the distribution's units.
		files = slices.Concat(files, root.Match(dir+"/"+p.Distribution+"*"), root.Glob(dir+"/"+p.Distribution+"*.d/*"))
	}
	return p.OwnVPN || slices.ContainsFunc(files, func(file string) bool { return strings.Contains(strings.ToLower(root.Text(file)), "https_proxy") })
}

// UnreachablePorts dials all the ports at once, sends nothing, and returns those that did not accept the connection.
func UnreachablePorts(ctx context.Context, ports []Port) []Port {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	ports = slices.Clone(ports)
	var dials sync.WaitGroup
	for i := range ports {
		dials.Go(func() { ports[i].Err = network.ReachTCP(ctx, ports[i].Address) })
	}
	dials.Wait()
	return slices.DeleteFunc(ports, func(p Port) bool { return p.Err == nil })
}
