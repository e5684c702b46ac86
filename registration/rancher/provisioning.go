package rancher

import (
	"context"
	"encoding/json"
	"net/url"

	"github.com/nodegate/nodegate/internal/fault"
)

const provisioningPath = "/v1/provisioning.cattle.io.clusters"

const reasonNotCustom fault.Reason = "cluster-not-custom"

// Setup reads how one cluster is set up: its version, its network and its images.
type Setup struct {
	api     Client
	cluster *Cluster
}

// Setup returns the way to a cluster's settings.
func (c Client) Setup(cluster *Cluster) Setup { return Setup{c, cluster} }

// provisioningCluster is the object that holds an RKE2 or K3s cluster's settings.
type provisioningCluster struct {
	Spec struct {
		KubernetesVersion string
		// RKEConfig is nil for a cluster that Rancher did not set up.
		RKEConfig *distributionConfig
	}
	Status struct{ ClusterName string }
}

func (p provisioningCluster) id() string { return p.Status.ClusterName }

type distributionConfig struct {
	DataDirectories       struct{ K8sDistro string }
	ChartValues           map[string]json.RawMessage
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
func (s Setup) fetchProvisioning(ctx context.Context) (*provisioningCluster, error) {
	own, err := get[provisioningCluster](ctx, s.api.impatient(), provisioningPath+"/"+s.cluster.workspace()+"/"+url.PathEscape(s.cluster.Name))
	if err != nil && !fault.Final(err) || own.Status.ClusterName == s.cluster.ID {
		return &own, err
	}
	all, err := listV1[provisioningCluster](ctx, s.api, provisioningPath, url.Values{"filter": {"status.clusterName=" + s.cluster.ID}})
	for _, found := range all {
		if found.Status.ClusterName == s.cluster.ID {
			return &found, nil
		}
	}
	return &provisioningCluster{}, err
}

// distributionConfig returns the settings of an RKE2 or K3s cluster. They are empty for RKE1, or if the token cannot see them.
// It fails for an imported or hosted cluster: Rancher gives those a join command too, but never answers their registrations.
func (s Setup) distributionConfig(ctx context.Context) (distributionConfig, error) {
	if s.cluster.RKE != nil {
		return distributionConfig{}, nil
	}
	if s.cluster.provisioning == nil {
		found, err := s.fetchProvisioning(ctx)
		if err != nil {
			return distributionConfig{}, err
		}
		s.cluster.provisioning = found
	}
	switch p := s.cluster.provisioning; {
	case p.Spec.RKEConfig != nil:
		return *p.Spec.RKEConfig, nil
	case p.Status.ClusterName == "":
		return distributionConfig{}, nil
	}
	return distributionConfig{}, fault.Rejected.New(reasonNotCustom, "the cluster %s is imported or hosted, so Rancher adds no hosts to it", s.cluster.Name).
		Fix("Give a custom cluster. To add a host to this one, use the tool that set it up.")
}

// CheckJoinable fails for an imported or hosted cluster. Rancher shows a join command for those, but never answers it.
// The check passes if Rancher refuses to show what kind of cluster it is.
func (s Setup) CheckJoinable(ctx context.Context) error {
	_, err := s.distributionConfig(ctx)
	if fault.Final(err) && fault.ReasonOf(err) != reasonNotCustom {
		return nil
	}
	return err
}

// KubernetesVersion returns the version that the cluster is meant to run, or nothing if the token cannot see it.
func (s Setup) KubernetesVersion(ctx context.Context) (string, error) {
	if s.cluster.RKE != nil {
		return s.cluster.RKE.KubernetesVersion, nil
	}
	if _, err := s.distributionConfig(ctx); err != nil {
		return "", err
	}
	return s.cluster.provisioning.Spec.KubernetesVersion, nil
}

// DataDirectory returns the data directory that the cluster sets for RKE2 or K3s, or nothing if it keeps the default.
// The join command does not hold it.
func (s Setup) DataDirectory(ctx context.Context) (string, error) {
	config, err := s.distributionConfig(ctx)
	return config.DataDirectories.K8sDistro, err
}
