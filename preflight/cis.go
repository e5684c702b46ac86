package preflight

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// isHardened reports whether the cluster has a CIS profile or protects the kernel's settings, or is expected to.
func isHardened(s *Subject) bool {
	config := s.config()
	return config.Profile != "" || config.ProtectKernelDefaults || s.Plan == nil && slices.Contains(s.Extra, cisSet)
}

// checkCIS looks for what RKE2 demands of a host under a CIS profile (rancher/rke2, pkg/cli/cmds/profile_linux.go), and what a
// kubelet demands that may not change the kernel's settings.
func checkCIS(ctx context.Context, s *Subject) Result {
	wrong := differing(s.Root, kubeletSysctls)
	needsAccount := s.isEtcd() && s.mayBe(rke2) && (s.config().Profile != "" || slices.Contains(s.Extra, cisSet))
	lacksUser, lacksGroup := needsAccount && !hasAccount(ctx, s.Root, "passwd", "etcd"), needsAccount && !hasAccount(ctx, s.Root, "group", "etcd")
	var lacking, steps []string
	if lacksUser || lacksGroup {
		lacking, steps = append(lacking, "the etcd user and group"), append(steps, "add the etcd user and group")
	}
	if len(wrong) > 0 {
		lacking, steps = append(lacking, describeSysctls(wrong)), append(steps, "set "+describeSysctls(wrong))
	}
	if len(lacking) == 0 {
		return passed("the host has the accounts and kernel settings of the CIS profile")
	}
	result := failed("the CIS profile needs "+strings.Join(lacking, ", and "),
		"Add them. nodegate does that on \"check --fix --extra-check cis\", or in a join if the config has \"fixes: [cis]\".")
	return result.withFix(strings.Join(steps, ", and "), func(ctx context.Context) (string, error) {
		done, err := setSysctls(s.Root, wrong)(ctx)
		if !lacksUser && !lacksGroup {
			return done, err
		}
		if failure := addEtcdAccount(ctx, s.Root, lacksUser, lacksGroup); failure != nil {
			return done, errors.Join(err, failure)
		}
		return strings.TrimSuffix("added the etcd user and group; "+done, "; "), err
	})
}

// hasAccount looks a name up in the passwd or group database, which may be a directory service and not only a file.
func hasAccount(ctx context.Context, root hostfs.Root, database, name string) bool {
	if strings.Contains("\n"+root.Text("/etc/"+database), "\n"+name+":") {
		return true
	}
	return root.Live() && exec.CommandContext(ctx, "getent", database, name).Run() == nil
}

func addEtcdAccount(ctx context.Context, root hostfs.Root, user, group bool) error {
	if !root.Live() {
		return errors.New("accounts cannot be added under --root")
	}
	if group {
		if err := runLive(ctx, root, "groupadd", "--system", "etcd"); err != nil {
			return err
		}
	}
	if !user {
		return nil
	}
	return runLive(ctx, root, "useradd", "--system", "--no-create-home", "--shell", "/sbin/nologin", "--gid", "etcd", "etcd")
}
