package preflight

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
)

// isHardened reports whether the cluster has a CIS profile or protects the kernel's settings, or is expected to.
func (s *Subject) isHardened() bool {
	config := s.config()
	return config.Profile != "" || config.ProtectKernelDefaults || s.Plan == nil && slices.Contains(s.Extra, cisSet)
}

// checkCIS looks for what RKE2 demands of a host under a CIS profile (rancher/rke2, pkg/cli/cmds/profile_linux.go), and what a
// kubelet demands that may not change the kernel's settings.
func checkCIS(ctx context.Context, s *Subject) Result {
	wrong := s.differing(kubeletSysctls)
	needsAccount := s.isEtcd() && s.mayBe(rke2) && (s.config().Profile != "" || slices.Contains(s.Extra, cisSet))
	lacksUser, lacksGroup := needsAccount && !s.hasAccount(ctx, "passwd", "etcd"), needsAccount && !s.hasAccount(ctx, "group", "etcd")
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
		done, err := s.setSysctls(wrong)(ctx)
		if !lacksUser && !lacksGroup {
			return done, err
		}
		if failure := s.addEtcdAccount(ctx, lacksUser, lacksGroup); failure != nil {
			return done, errors.Join(err, failure)
		}
		return strings.TrimSuffix("added the etcd user and group; "+done, "; "), err
	})
}

// hasAccount looks a name up in the passwd or group database, which may be a directory service and not only a file.
func (s *Subject) hasAccount(ctx context.Context, database, name string) bool {
	if strings.Contains("\n"+s.Root.Text("/etc/"+database), "\n"+name+":") {
		return true
	}
	return s.Root.Live() && exec.CommandContext(ctx, "getent", database, name).Run() == nil
}

func (s *Subject) addEtcdAccount(ctx context.Context, user, group bool) error {
	if !s.Root.Live() {
		return errors.New("accounts cannot be added under --root")
	}
	if group {
		if err := s.runLive(ctx, "groupadd", "--system", "etcd"); err != nil {
			return err
		}
	}
	if !user {
		return nil
	}
	return s.runLive(ctx, "useradd", "--system", "--no-create-home", "--shell", "/sbin/nologin", "--gid", "etcd", "etcd")
}
