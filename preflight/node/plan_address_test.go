package node

import (
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestEnsureAddressAddsOnlyWhatThePlanLacks(t *testing.T) {
	const dir = "/etc/rancher/rke2/config.yaml.d/"
	for _, c := range []struct {
		settings, address string
		server            bool
		want              string
	}{
		{"", "203.0.113.7", false, `{"node-external-ip":["203.0.113.7"]}`},
		{"", "203.0.113.7", true, `{"node-external-ip":["203.0.113.7"],"advertise-address":"192.0.2.7"}`},
		{"node-external-ip: [203.0.113.9]", "203.0.113.7", true, `{"node-external-ip":["203.0.113.9","203.0.113.7"]}`},
		{"node-external-ip: [203.0.113.7]", "203.0.113.7", true, ""},
		{"node-ip: [203.0.113.7]", "203.0.113.7", true, ""},
		{"cloud-provider-name: aws", "203.0.113.7", false, ""},
		{"", "192.0.2.7", true, ""},
		{"", "", true, ""},
	} {
		root, err := hostfs.At(t.TempDir())
		kit.Must(t, err)
		kit.Write(t, root.Literal(dir+addressFile), "node-external-ip: [198.51.100.1]")
		plan := &Plan{Distribution: "rke2", Files: map[string]string{dir + "50-rancher.yaml": c.settings}}
		_, err = plan.EnsureAddress(root, c.address, []string{"192.0.2.7"}, c.server)
		if got := root.Text(dir + addressFile); err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}
