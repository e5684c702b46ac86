package rancherapi

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/nodeplan"
)

// Network returns a cluster's pod network. It is empty if the token cannot see the cluster's settings, or if they differ
// from machine to machine.
func (c Client) Network(ctx context.Context, cluster *Cluster) (nodeplan.Network, error) {
	if rke := cluster.RKE; rke != nil {
		ranges := rke.Services.KubeController
		return nodeplan.Network{
			Plugin: rke.Network.Plugin, Pods: nodeplan.ParseRanges(ranges.ClusterCIDR), Services: nodeplan.ParseRanges(ranges.ServiceClusterIPRange),
		}.Or(nodeplan.DefaultRanges()), nil
	}
	config, err := c.distributionConfig(ctx, cluster)
	if err != nil || cluster.provisioning.Spec.RKEConfig == nil || slices.ContainsFunc(config.MachineSelectorConfig, selectorConfig.setsNetwork) {
		return nodeplan.Network{}, err
	}
	distribution := "rke2"
	if strings.Contains(cluster.provisioning.Spec.KubernetesVersion, "k3s") {
		distribution = "k3s"
	}
	settings, err := json.Marshal(config.MachineGlobalConfig)
	return nodeplan.NetworkOfCluster(distribution, string(settings)), err
}

func (s selectorConfig) setsNetwork() bool {
	return slices.ContainsFunc([]string{"cni", "flannel-backend", "cluster-cidr", "service-cidr"}, func(key string) bool { return s.Config[key] != nil })
}
