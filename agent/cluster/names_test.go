package cluster

import (
	"testing"

	"github.com/nodegate/nodegate/registration/rancher"
)

func TestAGoneNodeIsAcceptedOnlyIfItIsNoSlipForAListedOne(t *testing.T) {
	nodes := rancher.Nodes{
		{NodeName: "web-1", Machine: "custom-0a1b2c3d4e5f", IPAddress: "192.0.2.7"}, {NodeName: "db-1"}, {NodeName: "cache-a"},
		{NodeName: "edge-7.example.test"}, {NodeName: "ip-10-0-0-7"}, {NodeName: "mail-3.a"}, {NodeName: "log.4-b"},
	}
	for name, isSlip := range map[string]bool{
		"wbe-1": true, "we-1": true, "webb-1": true, "wev-1": true, "web1": true, "web_1": true, "web-01": true, " web-1\r": true,
		"bd-1": true, "web-1.example.test": true, "edge-7": true, "edge-7.example.tset": true, "192.0.2.7": true,
		"custom-0a1b2c": true, "custom-0a1b2c3d4e5e": true, "web-01.example.test": true, "edge-7.example.com": true, "edge7": true,
		"web-1,db-1": true, "web-1 db-1": true, "node/web-1": true, "mail.3-a": true, "log-4.b": true,

		"web-2": false, "web-11": false, "web-10": false, "lb-1": false, "cache-b": false, "edge-8.example.test": false, "edge-70": false,
		"ip-10-0-0-8": false, "ip-10-0-0-70": false, "custom-ffffffffffff": false, "worker-1": false, "edge-7.west.example.test": false, "192.0.2.8": false,
	} {
		if err := spellingsOf(nodes).refuseUnlisted("prod", name, true); (err != nil) != isSlip {
			t.Errorf("%q: want a refusal to be %t, got %v", name, isSlip, err)
		}
		if got := reasonOf(spellingsOf(nodes).refuseUnlisted("prod", name, false)); got != "node-unknown" {
			t.Errorf("%q without the flag: got %q", name, got)
		}
	}
}
