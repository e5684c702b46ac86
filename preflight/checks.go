package preflight

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/inventory"
)

// The ids are public: people put them in ignoreChecks.
var checks = []check{
	{id: "clock", run: checkClock},
	{id: "hostname", run: checkHostname},
	{id: "docker", run: checkDocker},
	{id: "container-names", needs: []string{"docker"}, run: checkContainerNames},
	{id: "etcd-data", run: checkEtcdData},
	{id: "ports", run: checkPorts},
}

func checkClock(_ context.Context, s *Subject) Result {
	if !s.SkewKnown {
		return unproven("the server gave no time")
	}
	observed := fmt.Sprintf("the clock differs from the server's by %s", s.Skew.Abs())
	const remedy = "Synchronize the clock, with chrony or systemd-timesyncd."
	switch {
	case s.Skew.Abs() > 5*time.Minute:
		return failed(observed+", so the cluster's new certificates may not be valid here", remedy)
	case s.Skew.Abs() > 30*time.Second:
		return warned(observed, remedy)
	}
	return passed("%s", observed)
}

func checkHostname(_ context.Context, s *Subject) Result {
	if strings.HasPrefix(s.NodeName+".", "localhost.") {
		return failed("the node name is "+s.NodeName, "Give the host a name of its own, or set nodeName.")
	}
	return passed("the node name is %s", s.NodeName)
}

func checkDocker(ctx context.Context, s *Subject) Result {
	if s.Docker == nil && !s.Root.Live() {
		return failed("no Docker engine is given", "Under --root, name the engine in DOCKER_HOST.")
	}
	if s.Docker == nil {
		return failed("Docker is not installed", "Install Docker, which RKE1 runs on.")
	}
	version, err := s.Docker.ServerVersion(ctx)
	if err != nil {
		return failed(err.Error(), "Start Docker.")
	}
	return passed("Docker %s answers", version.Version)
}

func checkContainerNames(_ context.Context, s *Subject) Result {
	for _, c := range s.Host.Bystanders {
		unused := c.Name == "etcd" && !slices.Contains(s.Roles, "etcd")
		if slices.Contains(inventory.ServiceNames, c.Name) && !unused {
			return failed("the container "+c.Name+" is not a cluster's, and RKE would replace it", "Rename it with docker rename.")
		}
	}
	return passed("no other container has a name that RKE uses")
}

func checkEtcdData(_ context.Context, s *Subject) Result {
	if !slices.Contains(s.Roles, "etcd") {
		return skipped("not an etcd node")
	}
	if len(s.Host.StrangeEtcd) > 0 {
		return failed(s.Host.StrangeEtcd[0]+" holds etcd data that may not be a cluster's, and RKE would take it over",
			"Move that data aside yourself, or join without the etcd role.")
	}
	return passed("no other etcd has data in RKE's place")
}

func checkPorts(ctx context.Context, s *Subject) Result {
	u, err := url.Parse(s.KubeletHealthURL)
	if s.Occupied || err != nil {
		return skipped("a cluster's services hold their ports")
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", u.Host)
	if err != nil {
		return passed("%s is free", u.Host)
	}
	_ = conn.Close()
	return failed("something already listens on the kubelet's "+u.Host, "Stop that program.")
}
