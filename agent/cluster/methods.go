package cluster

import (
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/registration/rke1"
	"github.com/nodegate/nodegate/registration/rke2"
)

// The join methods. This file is the only one that picks between their implementations.
var (
	SystemAgent registration.Method = rke2.Method{}
	RKE1        registration.Method = rke1.Method{}
)

// MethodByName returns the method that has this name in the settings or the saved state.
func MethodByName(name string) (registration.Method, error) {
	for _, m := range []registration.Method{SystemAgent, RKE1} {
		if m.Traits().Name == name {
			return m, nil
		}
	}
	return nil, fault.Usage.New("unknown-method", "this nodegate has no join method named %s", secret.Quote(name)).
		Fix("Install the nodegate that joined this host, or a newer one.")
}

// MethodOf returns the method by which hosts join a cluster that Rancher's API describes.
func MethodOf(c *rancher.Cluster) registration.Method {
	if c.RKE != nil {
		return RKE1
	}
	return SystemAgent
}

// MethodOptions returns what the target tells a method about a node.
func MethodOptions(t *Target, node node.Spec) registration.Options {
	s := t.Settings
	return registration.Options{
		Root: s.Root, Link: t.Link, Log: t.Access().Log, Token: s.Token, APIToken: s.APIToken, ClusterID: t.ClusterID, Cluster: t.Cluster,
		Node: node, Unnamed: !s.NameChosen(), Leased: KeepsEtcdSlots(s),
		AgentImage: s.AgentImage, DockerOptions: s.DockerOptions, KubeletHealthURL: s.KubeletHealthURL, Settle: s.SettleTime,
	}
}
