package preflight

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

func inService(host *inventory.Host, program string) bool {
	return host.Runs(program) || host.Enabled(program+".service")
}

func hasPolicy(root hostfs.Root, names ...string) bool {
	for _, store := range []string{"/var/lib/selinux/targeted/active/modules/*", "/etc/selinux/targeted/active/modules/*"} {
		for _, priority := range root.Match(store) {
			if slices.ContainsFunc(names, func(name string) bool { return root.Exists(priority + "/" + name) }) {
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
		if !slices.ContainsFunc([]string{rke2, k3s}, func(name string) bool { return s.mayBe(name) && hasPolicy(s.Root, name) }) {
			// RKE2's rpm brings the policy with it.
			return failedIf(s.Plan != nil && s.config().SELinux && !s.installsRPM(),
				"SELinux is enforcing, with no policy for "+cmp.Or(s.distribution(), "RKE2 or K3s"), "Install rke2-selinux or k3s-selinux.")
		}
		return passed("SELinux is enforcing, with the distribution's policy")
	}
	return withDocker(func(s *Subject, e engineFacts) Result {
		if !slices.Contains(e.info.SecurityOptions, "name=selinux") || hasPolicy(s.Root, "rancher") {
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
	case hasProgram(s.Root, "apparmor_parser"):
		return passed("AppArmor is on, and has its parser")
	}
	return warned(observed+", so pods get no AppArmor profile, and a containerd before 1.6.18 starts none", remedy)
}

var (
	allowsRancher = regexp.MustCompile(`(?m)^allow .*dir=/var/lib/rancher`)
	deniesTheRest = regexp.MustCompile(`(?m)^deny\w* +perm=(execute|any) +all *: *all`)
	// mayAllow matches whatever else could let the installer run: a wider rule, the permissive mode, or any word of Rancher.
	mayAllow = regexp.MustCompile(`(?m)^allow\w* +perm=(execute|any) +(all|[ag]?uid=\S+) *: *(all|dir=/(var/?(lib/?)?)?)\s*$|^permissive *= *1|^[^#]*rancher`)
)

// deniesInstaller reports whether fapolicyd's rules, settings and trust files leave no way for Rancher's installer to run.
func deniesInstaller(settings string) bool {
	return deniesTheRest.MatchString(settings) && !mayAllow.MatchString(settings)
}

func checkFapolicyd(_ context.Context, s *Subject) Result {
	if !inService(s.Host, "fapolicyd") {
		return passed("fapolicyd is off")
	}
	var settings strings.Builder
	for _, file := range slices.Concat(s.Root.Match("/etc/fapolicyd/rules.d/*.rules"), s.Root.Match("/etc/fapolicyd/fapolicyd.*"), s.Root.Match("/etc/fapolicyd/trust.d/*")) {
		text := s.Root.Text(file)
		if allowsRancher.MatchString(text) {
			return passed("%s lets the cluster's programs run", file)
		}
		settings.WriteString(text + "\n")
	}
	blocks := s.Host.Runs("fapolicyd") && deniesInstaller(settings.String())
	return failedIf(blocks && !s.RKE1 && s.agentDir() == inventory.AgentVarDir, "fapolicyd is on, and no rule lets programs run below /var/lib/rancher",
		"In /etc/fapolicyd/rules.d/80-rancher.rules, add \"allow perm=any all : dir=DIR\" for /var/lib/rancher/, /opt/cni/, /run/k3s/ and "+
			"/var/lib/kubelet/. Then run: fagenrules --load")
}
