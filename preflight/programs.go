package preflight

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file checks for the programs that the installers and the kubelet run on the host.

var (
	// agentPrograms are those of rancher/system-agent, install.sh. Both distributions' installers add sed and cp.
	agentPrograms = []string{
		"sh", "curl", "systemctl", "awk", "grep", "sed",
		"cat", "chmod", "chown", "cp", "cut", "env", "head", "id", "mkdir", "mktemp", "rm", "sha256sum", "tee", "touch", "tr", "uname",
	}
	// rke2Programs are those of rancher/system-agent-installer-rke2, package/run.sh, and of rancher/rke2, install.sh. The kubelet
	// runs the last two for each pod's volumes (k8s.io/mount-utils). K3s brings its own.
	rke2Programs = []string{"tar", "gzip", "install", "mount", "umount"}
	// fragilePrograms need libraries of other packages, so they are started and not only looked for.
	fragilePrograms = []string{"curl", "openssl", "awk", "tar", "gzip"}
)

// findProgram looks where root's PATH would, inside the root, and returns "" if the program is not there.
func findProgram(root hostfs.Root, name string) string {
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/opt/bin"} {
		path := dir + "/" + name
		if !root.Live() && root.Exists(path) {
			return path
		} else if _, err := exec.LookPath(path); root.Live() && err == nil {
			return path
		}
	}
	if path, err := exec.LookPath(name); root.Live() && err == nil {
		return path
	}
	return ""
}

func hasProgram(root hostfs.Root, name string) bool { return findProgram(root, name) != "" }

// unusable returns those of the programs that are missing or do not start, the latter with the reason.
func unusable(ctx context.Context, root hostfs.Root, names ...string) (found []string) {
	for _, name := range names {
		path := findProgram(root, name)
		if path == "" {
			found = append(found, name)
		} else if root.Live() && slices.Contains(fragilePrograms, name) {
			if complaint := loaderComplaint(ctx, path); complaint != "" {
				found = append(found, name+" (which does not start: "+complaint+")")
			}
		}
	}
	return found
}

// loaderComplaint starts a program, and returns what the dynamic loader said if it refused.
func loaderComplaint(ctx context.Context, path string) string {
	// The loader exits at once with this code when a library is missing. Any other code may only mean that the flag is not known.
	const cannotLoad = 127
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	// With --version, curl can wait for a name server.
	cmd := exec.CommandContext(ctx, path, "--help")
	cmd.WaitDelay = 100 * time.Millisecond
	said, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == cannotLoad {
		complaint, _, _ := strings.Cut(string(said), "\n")
		return complaint
	}
	return ""
}

func checkPrograms(ctx context.Context, s *Subject) Result {
	if !s.Root.Exists("/usr/bin") {
		return unreadable("/usr/bin")
	}
	var problems []string
	var sure bool
	need := func(certain bool, who, purpose string, names ...string) {
		if lacking := unusable(ctx, s.Root, names...); len(lacking) > 0 {
			problems, sure = append(problems, who+" needs "+strings.Join(lacking, ", ")+purpose), sure || certain
		}
	}
	need(true, "Rancher's installer", "", agentPrograms...)
	need(s.PinnedCA, "Rancher's installer", " to check a private CA", "openssl")
	if s.mayBe(rke2) {
		need(s.distribution() == rke2 && !s.installsRPM(), "RKE2", "", rke2Programs...)
	}
	if len(problems) > 0 {
		return failedIf(sure, strings.Join(problems, "; "), "Install what is named.")
	}
	return passed("the programs that the installers run are there")
}
