package preflight

import (
	"context"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file holds the checks of the network cards, and of the programs that manage them.

const (
	networkManagerFile = "/etc/NetworkManager/conf.d/nodegate.conf"
	// The plus sign adds to the devices that the site has listed already.
	unmanaged = "unmanaged-devices+=interface-name:cali*;interface-name:flannel*;interface-name:tunl*;interface-name:vxlan*.calico;interface-name:cilium*"
)

var exemption = regexp.MustCompile(`(?m)^\s*unmanaged-devices\+?\s*=.*(cali|flannel|cilium)`)

func checkNetworkManager(_ context.Context, s *Subject) Result {
	if !inService(s.Host, "NetworkManager") {
		return passed("NetworkManager is off")
	}
	for _, file := range append(s.Root.Match("/etc/NetworkManager/conf.d/*.conf"), "/etc/NetworkManager/NetworkManager.conf") {
		if exemption.MatchString(s.Root.Text(file)) {
			return passed("%s exempts the cluster's interfaces", file)
		}
	}
	result := warned("NetworkManager may take over the cluster's interfaces",
		"List cali* and flannel* as unmanaged-devices in /etc/NetworkManager/conf.d. "+askForFix("network-manager"))
	return result.withFix("exempt the cluster's interfaces in "+networkManagerFile, func(ctx context.Context) (string, error) {
		if err := s.Root.WriteFile(networkManagerFile, []byte("[keyfile]\n"+unmanaged+"\n"), 0o644); err != nil {
			return "", err
		}
		done := "exempted the cluster's interfaces in " + networkManagerFile
		if !s.Host.Runs("NetworkManager") {
			return done, nil
		}
		// A reload reads the config again, and leaves the connections up.
		return done, runLive(ctx, s.Root, "systemctl", "reload", "NetworkManager.service")
	})
}

// cloudSetupLinks returns the links that enable one of nm-cloud-setup's units.
func cloudSetupLinks(root hostfs.Root, kind string) []string {
	return root.Glob("/etc/systemd/system/*.wants/nm-cloud-setup." + kind)
}

func checkCloudSetup(_ context.Context, s *Subject) Result {
	service, timer := cloudSetupLinks(s.Root, "service"), cloudSetupLinks(s.Root, "timer")
	if len(service)+len(timer) == 0 {
		return passed("nm-cloud-setup is not enabled")
	}
	observed := "nm-cloud-setup is enabled, and its routing rules cut pods off"
	// RKE2's units test for the service before they start, up to 1.34 (rancher/rke2, bundle/lib/systemd/system).
	refuses := len(service) > 0 && s.distribution() == rke2 && compareVersions(s.version(), 1, 35) < 0
	if refuses {
		observed = "nm-cloud-setup is enabled, so RKE2 " + s.version() + " refuses to start"
	}
	result := failedIf(refuses, observed, "Disable nm-cloud-setup.service and nm-cloud-setup.timer, and reboot to drop its rules. "+askForFix("nm-cloud-setup"))
	return result.withFix("disable nm-cloud-setup", func(ctx context.Context) (string, error) {
		for _, link := range append(service, timer...) {
			if err := os.Remove(s.Root.Literal(link)); err != nil {
				return "", err
			}
		}
		const done = "disabled nm-cloud-setup; the routing rules that it has made stay until a reboot"
		if len(timer) > 0 {
			if err := runLive(ctx, s.Root, "systemctl", "stop", "nm-cloud-setup.timer"); err != nil {
				return done, err
			}
		}
		return done, runLive(ctx, s.Root, "systemctl", "daemon-reload")
	})
}

// checkOffload looks for VMware's card, which drops VXLAN traffic between nodes while it computes the tunnels' checksums.
func checkOffload(ctx context.Context, s *Subject) Result {
	for _, card := range s.Root.Match("/sys/class/net/*") {
		if !strings.Contains(s.Root.Text(card+"/device/uevent"), "DRIVER=vmxnet3") {
			continue
		}
		name := path.Base(card)
		if s.Root.Live() {
			// If ethtool is missing, the offload is taken to be on, as it is by default.
			features, _ := exec.CommandContext(ctx, "ethtool", "--show-features", name).Output()
			if strings.Contains(string(features), "tx-udp_tnl-csum-segmentation: off") {
				continue
			}
		}
		return warned(name+" is a vmxnet3 card, whose checksum offload can drop the pod network's VXLAN traffic",
			"If pods on different nodes cannot reach each other, run at each boot: ethtool -K "+name+" tx-udp_tnl-segmentation off tx-udp_tnl-csum-segmentation off")
	}
	return passed("no card is known to drop VXLAN traffic")
}
