package node

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// addressFile sorts after Rancher's 50-rancher.yaml, so that its list of addresses is the one that counts.
const addressFile = "55-nodegate-address.yaml"

// EnsureAddress makes the node get an address that was asked for and that the plan lacks. It returns the file that it wrote,
// or nothing. own holds the addresses that the distribution would pick by itself, the primary one first.
//
// Rancher used to make that address the node's external one. From 2.13.5 and 2.14.1 it drops the address unless an
// internal one is given too (rancher/rancher, pkg/capr/planner/config.go). No version sets one beside a cloud provider,
// which decides the node's addresses itself.
func (p *Plan) EnsureAddress(root hostfs.Root, address string, own []string, server bool) (file string, err error) {
	if p.Distribution == "" {
		return "", nil
	}
	file = p.configFile() + ".d/" + addressFile
	// An earlier attempt may have asked for another address.
	if err := root.Remove(file); err != nil {
		return "", err
	}
	config := p.OnHost(root).Config
	if len(config.NodeIPs) > 0 {
		own = config.NodeIPs
	}
	lacking := slices.DeleteFunc(splitList(address), func(ip string) bool {
		_, notIP := netip.ParseAddr(ip)
		return notIP != nil || slices.Contains(own, ip) || slices.Contains(config.ExternalIPs, ip)
	})
	if len(lacking) == 0 || config.CloudProvider != "" {
		return "", nil
	}
	settings := struct {
		ExternalIPs []string `json:"node-external-ip"`
		Advertise   string   `json:"advertise-address,omitempty"`
	}{ExternalIPs: append(config.ExternalIPs, lacking...)}
	if server && config.AdvertiseAddress == "" && len(config.ExternalIPs) == 0 && len(own) > 0 {
		// An API server would otherwise advertise the external address, which the other nodes may not be able to reach.
		settings.Advertise = own[0]
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return "", err
	}
	return file, root.WriteFile(file, append(text, '\n'), 0o600)
}
