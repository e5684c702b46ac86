package preflight

import (
	"context"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file holds the checks for what a template or a playbook has already installed of RKE2 or K3s.

// installsRPM reports whether RKE2's installer is told to use its rpm packages.
func (s *Subject) installsRPM() bool {
	return s.Env["INSTALL_RKE2_METHOD"] == "rpm" || s.Plan != nil && s.Plan.Env["INSTALL_RKE2_METHOD"] == "rpm"
}

// hasRPMs reports whether rpm is installed and has a database. Without one, as on Debian, even a query would make one.
func hasRPMs(root hostfs.Root) bool {
	databases := []string{"/var/lib/rpm", "/usr/lib/sysimage/rpm", "/usr/share/rpm", "/root/.rpmdb"}
	return hasProgram(root, "rpm") && slices.ContainsFunc(databases, func(dir string) bool { return len(root.Match(dir+"/*")) > 0 })
}

// checkRPMs looks for the package that makes RKE2's installer refuse Rancher's tarball (rancher/rke2, install.sh).
func checkRPMs(ctx context.Context, s *Subject) Result {
	switch {
	case !s.Root.Live():
		return unproven(notLive)
	case s.installsRPM() || !hasRPMs(s.Root) || exec.CommandContext(ctx, "rpm", "-q", "rke2-common").Run() != nil:
		return passed("no rpm of RKE2 is in the way")
	}
	return failedIf(s.distribution() == rke2, "the rpm rke2-common is installed, so RKE2's installer will refuse to run",
		"Remove rke2-common, rke2-server and rke2-agent. Keep rke2-selinux.")
}

// checkDistributionConfig looks for files that will clash with those of Rancher's plan.
func checkDistributionConfig(_ context.Context, s *Subject) Result {
	if s.Plan != nil {
		return judgeOverrides(s)
	}
	var problems, remedies []string
	for _, distribution := range []string{rke2, k3s} {
		dir := "/etc/rancher/" + distribution
		if !s.mayBe(distribution) || s.Root.Exists(dir+"/config.yaml.d/50-rancher.yaml") {
			continue
		}
		// Rancher's file for a cluster's first server sets no server, so this one would count, and the host would join that cluster.
		if config := (&node.Plan{Distribution: distribution}).OnHost(s.Root).Config; config.Server != "" || config.HasToken || config.NodeName != "" {
			problems = append(problems, dir+"/config.yaml, or a file in config.yaml.d, sets a server, a token or a node name of its own")
			remedies = append(remedies, "Remove those keys, since Rancher's plan does not always override them.")
		}
		if s.Root.Text(dir+"/registries.yaml") != "" {
			problems = append(problems, "Rancher's plan will replace "+dir+"/registries.yaml")
			remedies = append(remedies, "Set those mirrors and logins in the cluster's registry settings in Rancher.")
		}
	}
	if len(problems) > 0 {
		return warned(strings.Join(problems, "; "), strings.Join(remedies, " "))
	}
	return passed("no file of RKE2 or K3s clashes with Rancher's")
}

// judgeOverrides fails if the host's own files would make the node another one than Rancher's plan describes.
func judgeOverrides(s *Subject) Result {
	given, merged := s.Plan.Given(), s.Plan.Config
	files := "/etc/rancher/" + s.Plan.Distribution + "/config.yaml, or a file in config.yaml.d, "
	switch {
	case given.Server == "" && merged.Server != "" && s.isEtcd():
		return failed(files+"sets a server, so this host would try to join that one, and Rancher's plan is for the cluster's first server", "Remove the key server.")
	case given.NodeName != "" && merged.NodeName != given.NodeName:
		return failed(files+"names the node "+merged.NodeName+" and not "+given.NodeName, "Remove the key node-name.")
	case len(given.NodeIPs) > 0 && !slices.Contains(merged.NodeIPs, given.NodeIPs[0]):
		return failed(files+"takes the address "+given.NodeIPs[0]+" from the node", "Remove the key node-ip.")
	}
	return passed("no file of the host's overrules the plan's server, name or address")
}
