package preflight

import (
	"context"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

func (s *Subject) inService(program string) bool {
	return s.Host.Runs(program) || s.Host.Enabled(program+".service")
}

func checkFirewall(_ context.Context, s *Subject) Result {
	const remedy = "Open the cluster's ports and trust its pod and service ranges, or turn it off. nodegate does neither."
	switch {
	case s.inService("firewalld"):
		return warned("firewalld is on, and its stock rules break pod networking", remedy)
	case regexp.MustCompile(`(?m)^ENABLED=yes`).MatchString(s.Root.Text("/etc/ufw/ufw.conf")):
		return warned("ufw is on", remedy)
	}
	return passed("neither firewalld nor ufw is on")
}

var brokenIptables = regexp.MustCompile(`v1\.8\.[0-3] \(nf_tables\)`)

func checkIptables(ctx context.Context, s *Subject) Result {
	switch {
	case !s.Root.Exists("/usr/bin"):
		return unreadable("/usr/bin")
	case !s.hasProgram("iptables"):
		return warned("iptables is not installed, which breaks host ports and some network plugins", "Install it.")
	case !s.Root.Live():
		return passed("iptables is installed")
	}
	out, err := exec.CommandContext(ctx, "iptables", "--version").Output()
	version := strings.TrimSpace(string(out))
	switch {
	case err != nil:
		return unproven(err.Error())
	case brokenIptables.MatchString(version):
		return warned(version+" adds rules twice", "Upgrade to 1.8.4 or later, or switch to iptables-legacy.")
	}
	return passed("%s", version)
}

func checkNetworkManager(_ context.Context, s *Subject) Result {
	if !s.inService("NetworkManager") {
		return passed("NetworkManager is off")
	}
	exemption := regexp.MustCompile(`(?m)^\s*unmanaged-devices\+?\s*=.*(cali|flannel|cilium)`)
	for _, file := range append(s.Root.Match("/etc/NetworkManager/conf.d/*.conf"), "/etc/NetworkManager/NetworkManager.conf") {
		if exemption.MatchString(s.Root.Text(file)) {
			return passed("%s exempts the cluster's interfaces", file)
		}
	}
	return warned("NetworkManager may take over the cluster's interfaces",
		"Put \"unmanaged-devices=interface-name:cali*;interface-name:flannel*\" under [keyfile] in a file in /etc/NetworkManager/conf.d.")
}

func checkCloudSetup(_ context.Context, s *Subject) Result {
	if s.Host.Enabled("nm-cloud-setup.service") || s.Host.Enabled("nm-cloud-setup.timer") {
		return warned("nm-cloud-setup is enabled, and its routing rules cut pods off", "Disable nm-cloud-setup.service and nm-cloud-setup.timer, then reboot.")
	}
	return passed("nm-cloud-setup is not enabled")
}

func (s *Subject) hasPolicy(names ...string) bool {
	for _, store := range []string{"/var/lib/selinux/targeted/active/modules/*", "/etc/selinux/targeted/active/modules/*"} {
		for _, priority := range s.Root.Match(store) {
			if slices.ContainsFunc(names, func(name string) bool { return s.Root.Exists(priority + "/" + name) }) {
				return true
			}
		}
	}
	return false
}

func checkSELinux(ctx context.Context, s *Subject) Result {
	if s.Root.Text("/sys/fs/selinux/enforce") != "1" {
		return passed("SELinux is not enforcing")
	}
	if !s.RKE1 {
		if !s.hasPolicy("rke2", "k3s") {
			return warned("SELinux is enforcing, with no policy for RKE2 or K3s", "Install rke2-selinux or k3s-selinux.")
		}
		return passed("SELinux is enforcing, with the distribution's policy")
	}
	return withDocker(func(s *Subject, e engineFacts) Result {
		if !slices.Contains(e.info.SecurityOptions, "name=selinux") || s.hasPolicy("rancher") {
			return passed("SELinux is enforcing, and nothing is missing")
		}
		const observed, remedy = "Docker uses SELinux, and Rancher's policy is missing", "Install rancher-selinux, which Kubernetes 1.22 and later need."
		if compareVersions(s.KubernetesVersion, 1, 22) >= 0 {
			return failed(observed, remedy)
		}
		return warned(observed, remedy)
	})(ctx, s)
}

func checkAppArmor(_ context.Context, s *Subject) Result {
	const observed, remedy = "AppArmor is on, and apparmor_parser is missing", "Install the apparmor package (apparmor-parser on SUSE)."
	switch {
	case s.Root.Text("/sys/module/apparmor/parameters/enabled") != "Y":
		return passed("AppArmor is off")
	case s.hasProgram("apparmor_parser"):
		return passed("AppArmor is on, and has its parser")
	case s.RKE1:
		return warned(observed, remedy)
	}
	return failed(observed+", so containerd cannot start pods", remedy)
}
