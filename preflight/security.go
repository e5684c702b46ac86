package preflight

import (
	"context"
	"regexp"
	"slices"
)

func (s *Subject) inService(program string) bool {
	return s.Host.Runs(program) || s.Host.Enabled(program+".service")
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
		if compareVersions(s.version(), 1, 22) >= 0 {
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
	}
	return warned(observed+", so pods get no AppArmor profile, and a containerd before 1.6.19 starts none", remedy)
}

var allowsRancher = regexp.MustCompile(`(?m)^allow .*dir=/var/lib/rancher`)

func checkFapolicyd(_ context.Context, s *Subject) Result {
	if !s.inService("fapolicyd") {
		return passed("fapolicyd is off")
	}
	for _, file := range append(s.Root.Match("/etc/fapolicyd/rules.d/*.rules"), "/etc/fapolicyd/fapolicyd.rules") {
		if allowsRancher.MatchString(s.Root.Text(file)) {
			return passed("%s lets the cluster's programs run", file)
		}
	}
	return warned("fapolicyd is on, and no rule lets programs run below /var/lib/rancher",
		"In /etc/fapolicyd/rules.d/80-rancher.rules, add \"allow perm=any all : dir=DIR\" for /var/lib/rancher/, /opt/cni/, /run/k3s/ and "+
			"/var/lib/kubelet/. Then run: fagenrules --load")
}
