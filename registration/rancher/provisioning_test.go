package rancher

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestAnRKE1ClusterNamesItsOwnNetworkPlugin(t *testing.T) {
	for network, want := range map[string][]string{`{"plugin": "calico"}`: {"calico"}, `{"plugin": "Flannel"}`: {"flannel"}, `{}`: nil} {
		var cluster Cluster
		kit.Must(t, json.Unmarshal([]byte(`{"rancherKubernetesEngineConfig": {"network": `+network+`}}`), &cluster))
		got, err := Client{}.Setup(&cluster).CNIs(t.Context())
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("the network %s gives %q and %v", network, got, err)
		}
	}
}
