package rancher

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/node"
)

// Network returns a cluster's pod network. It is empty if the token cannot see the cluster's settings, or if they differ
// from machine to machine.
func (s Setup) Network(ctx context.Context) (node.Network, error) {
	if rke := s.cluster.RKE; rke != nil {
		ranges := rke.Services.KubeController
		return node.Network{
			Plugin: strings.ToLower(rke.Network.Plugin),
			Pods:   node.ParseRanges(ranges.ClusterCIDR), Services: node.ParseRanges(ranges.ServiceClusterIPRange),
		}.Or(node.DefaultRanges()), nil
	}
	config, err := s.distributionConfig(ctx)
	if err != nil || s.cluster.provisioning.Spec.RKEConfig == nil || slices.ContainsFunc(config.MachineSelectorConfig, selectorConfig.setsNetwork) {
		return node.Network{}, err
	}
	distribution := cmp.Or(node.DistributionOf(s.cluster.provisioning.Spec.KubernetesVersion), node.RKE2)
	settings, err := json.Marshal(config.MachineGlobalConfig)
	return node.NetworkOfCluster(distribution, string(settings)).WithCharts(config.ChartValues), err
}

func (s selectorConfig) setsNetwork() bool {
	return slices.ContainsFunc([]string{"cni", "flannel-backend", "cluster-cidr", "service-cidr"}, func(key string) bool { return s.Config[key] != nil })
}
