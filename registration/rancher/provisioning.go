package rancher

import (
	"context"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

const provisioningPath = "/v1/provisioning.cattle.io.clusters"

// provisioningCluster is the object that holds an RKE2 or K3s cluster's settings.
type provisioningCluster struct {
	Spec struct {
		KubernetesVersion string
		// RKEConfig is nil for a cluster that Rancher did not set up.
		RKEConfig *distributionConfig
	}
	Status struct{ ClusterName string }
}

func (p provisioningCluster) name() string { return p.Status.ClusterName }

type distributionConfig struct {
	DataDirectories       struct{ K8sDistro string }
	MachineGlobalConfig   map[string]json.RawMessage
	MachineSelectorConfig []selectorConfig
}

type selectorConfig struct {
	MachineLabelSelector *struct{}
	Config               map[string]json.RawMessage
}

// registry returns the cluster's own system-default-registry, in Rancher's order: machineGlobalConfig, and then the first
// machineSelectorConfig that has no selector. An empty value counts, and turns the server's setting off
// (rancher/rancher, pkg/provisioningv2/image/resolve.go).
func (d distributionConfig) registry() (registry string, ok bool) {
	for _, entry := range append([]selectorConfig{{Config: d.MachineGlobalConfig}}, d.MachineSelectorConfig...) {
		var value *string
		if entry.MachineLabelSelector == nil && json.Unmarshal(entry.Config["system-default-registry"], &value) == nil && value != nil {
			return *value, true
		}
	}
	return "", false
}

// fetchProvisioning returns the cluster's own object, or an empty one if the token sees none. The object nearly always has
// the cluster's name, so the list of all clusters is searched only if it does not.
func (c Client) fetchProvisioning(ctx context.Context, cluster *Cluster) (*provisioningCluster, error) {
	own, err := get[provisioningCluster](ctx, c.impatient(), provisioningPath+"/"+cluster.workspace()+"/"+url.PathEscape(cluster.Name))
	if err != nil && !fault.Final(err) || own.Status.ClusterName == cluster.ID {
		return &own, err
	}
	all, err := listV1[provisioningCluster](ctx, c, provisioningPath, url.Values{"filter": {"status.clusterName=" + cluster.ID}})
	for _, found := range all {
		if found.Status.ClusterName == cluster.ID {
			return &found, nil
		}
	}
	return &provisioningCluster{}, err
}

// distributionConfig returns the settings of an RKE2 or K3s cluster. They are empty for RKE1, or if the token cannot see them.
// It fails for an imported or hosted cluster: Rancher gives those a join command too, but never answers their registrations.
func (c Client) distributionConfig(ctx context.Context, cluster *Cluster) (distributionConfig, error) {
	if cluster.RKE != nil {
		return distributionConfig{}, nil
	}
	if cluster.provisioning == nil {
		found, err := c.fetchProvisioning(ctx, cluster)
		if err != nil {
			return distributionConfig{}, err
		}
		cluster.provisioning = found
	}
	switch p := cluster.provisioning; {
	case p.Spec.RKEConfig != nil:
		return *p.Spec.RKEConfig, nil
	case p.Status.ClusterName == "":
		return distributionConfig{}, nil
	}
	return distributionConfig{}, fault.Rejected.New(reasonNotCustom, "the cluster %s is imported or hosted, so Rancher adds no hosts to it", cluster.Name).
		Fix("Give a custom cluster. To add a host to this one, use the tool that set it up.")
}

// KubernetesVersion returns the version that the cluster is meant to run, or nothing if the token cannot see it.
func (c Client) KubernetesVersion(ctx context.Context, cluster *Cluster) (string, error) {
	if cluster.RKE != nil {
		return cluster.RKE.KubernetesVersion, nil
	}
	if _, err := c.distributionConfig(ctx, cluster); err != nil {
		return "", err
	}
	return cluster.provisioning.Spec.KubernetesVersion, nil
}

// DataDirectory returns the data directory that the cluster sets for RKE2 or K3s, or nothing if it keeps the default.
// The join command does not hold it.
func (c Client) DataDirectory(ctx context.Context, cluster *Cluster) (string, error) {
	config, err := c.distributionConfig(ctx, cluster)
	return config.DataDirectories.K8sDistro, err
}

// CNIs returns the network plugins that an RKE2 cluster names in its settings, which may be several, as with Multus.
// It returns none for a cluster that keeps the default, and for K3s and RKE1.
func (c Client) CNIs(ctx context.Context, cluster *Cluster) ([]string, error) {
	config, err := c.distributionConfig(ctx, cluster)
	var list []string
	var text string
	if json.Unmarshal(config.MachineGlobalConfig["cni"], &text) == nil {
		return strings.Split(text, ","), err
	}
	_ = json.Unmarshal(config.MachineGlobalConfig["cni"], &list)
	return list, err
}
