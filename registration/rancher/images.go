package rancher

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/preflight/role"
)

type rkeConfig struct {
	KubernetesVersion string
	Network           struct{ Plugin string }
	Ingress           struct{ Provider string }
	PrivateRegistries []struct{ URL string }
	Services          struct {
		KubeController struct{ ClusterCIDR, ServiceClusterIPRange string }
	}
}

// DefaultRegistry returns the prefix that the cluster's images get, or nothing. The cluster's own registry comes before the
// server's setting. On RKE1 that is the first of its private registries, whichever is marked as the default.
func (s Setup) DefaultRegistry(ctx context.Context) (string, error) {
	if s.cluster.RKE != nil && len(s.cluster.RKE.PrivateRegistries) > 0 {
		return s.cluster.RKE.PrivateRegistries[0].URL, nil
	}
	config, err := s.distributionConfig(ctx)
	if registry, ok := config.registry(); ok || err != nil {
		return registry, err
	}
	setting, err := get[struct{ Value string }](ctx, s.api, "/v3/settings/system-default-registry")
	return setting.Value, err
}

// The system images that a network plugin runs on every node.
var pluginImages = map[string][]string{
	"canal":   {"canalNode", "canalCni", "canalFlannel", "canalFlexVol"},
	"calico":  {"calicoNode", "calicoCni", "calicoFlexVol"},
	"flannel": {"flannel", "flannelCni"},
	"weave":   {"weaveNode", "weaveCni"},
}

// RKEImages lists the images that a node with these roles is sure to run, without any registry prefix.
func (s Setup) RKEImages(ctx context.Context, roles []string) ([]string, error) {
	if s.cluster.RKE == nil {
		return nil, nil
	}
	found, err := get[struct{ SystemImages map[string]string }](ctx, s.api,
		"/v3/rkek8ssystemimages/cattle-global-data:"+url.PathEscape(s.cluster.RKE.KubernetesVersion))
	if err != nil {
		return nil, err
	}
	plugin := strings.ToLower(s.cluster.RKE.Network.Plugin)
	if plugin == "" {
		plugin = "canal"
	}
	keys := append([]string{"kubernetes", "kubernetesServicesSidecar", "alpine", "certDownloader", "nginxProxy", "podInfraContainer"},
		pluginImages[plugin]...)
	if slices.Contains(roles, role.Etcd) {
		keys = append(keys, "etcd")
	}
	if slices.Contains(roles, role.Worker) && s.cluster.RKE.Ingress.Provider != "none" {
		keys = append(keys, "ingress")
	}
	var images []string
	for _, key := range keys {
		if image := found.SystemImages[key]; image != "" && !slices.Contains(images, image) {
			images = append(images, image)
		}
	}
	return images, nil
}
