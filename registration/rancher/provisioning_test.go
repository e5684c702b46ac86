package rancher

import (
	"encoding/json"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestAnRKE1ClusterNamesItsOwnNetworkPlugin(t *testing.T) {
	for network, want := range map[string]string{`{"plugin": "calico"}`: "calico", `{"plugin": "Flannel"}`: "flannel", `{}`: ""} {
		var cluster Cluster
		kit.Must(t, json.Unmarshal([]byte(`{"rancherKubernetesEngineConfig": {"network": `+network+`}}`), &cluster))
		got, err := Client{}.Setup(&cluster).Network(t.Context())
		if err != nil || got.Plugin != want {
			t.Errorf("the network %s gives %q and %v", network, got.Plugin, err)
		}
	}
}
