package preflight

import (
	"context"
	"net"
	"strings"

	"github.com/nodegate/nodegate/internal/network"
)

func checkProxy(ctx context.Context, s *Subject) Result {
	var engineProxy string
	if s.RKE1 && s.Docker != nil {
		e, _ := s.engine.ask(ctx, s.Docker)
		engineProxy = e.info.HTTPSProxy
	}
	// A name under .invalid is outside any NO_PROXY but "*".
	proxy := network.ProxyFor(s.Env, "https://registry.invalid")
	if proxy == nil {
		if engineProxy != "" {
			return passed("Docker pulls through a proxy; nodegate and the agent connect directly")
		}
		return passed("no proxy is set")
	}
	observed := "nodegate and the agent reach the server directly"
	if network.ProxyFor(s.Env, s.Server) != nil {
		observed = "nodegate and the agent reach the server through " + proxy.Host
	}
	var problems, remedies []string
	if s.RKE1 && s.Docker != nil && engineProxy == "" {
		problems = append(problems, "Docker has no proxy, and pulls directly")
		remedies = append(remedies, "Give Docker the same proxy, unless it can reach the registries without one.")
	}
	var proxied []string
	for _, entry := range []string{s.InternalAddress, s.Address, "10.42.0.0/16", "10.43.0.0/16", ".svc"} {
		sample, _, _ := strings.Cut(strings.Replace(entry, ".svc", "service.svc", 1), "/")
		if entry != "" && network.ProxyFor(s.Env, "https://"+net.JoinHostPort(sample, "443")) != nil {
			proxied = append(proxied, entry)
		}
	}
	if len(proxied) > 0 {
		problems = append(problems, "NO_PROXY lacks "+strings.Join(proxied, ", "))
		remedies = append(remedies, "Add the ranges of the nodes, the pods and the services to NO_PROXY.")
	}
	if len(problems) > 0 {
		return warned(observed+"; "+strings.Join(problems, "; "), strings.Join(remedies, " "))
	}
	return passed("%s", observed)
}
