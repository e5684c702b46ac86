package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file runs a site's own checks. docs/checks.md describes how to write one.

const (
	siteDir    = "/etc/nodegate/checks.d"
	sitePrefix = "site-"
	// siteWarning is the exit code for a warning. Shells and common tools do not use it, so a script that breaks fails.
	siteWarning = 10
	// maxSiteOutput is how much of a check's output is kept.
	maxSiteOutput = 64 << 10
)

var (
	// notACheck matches what editors and package managers leave beside a file, and notes.
	notACheck = regexp.MustCompile(`^[.#]|(~|\.(bak|orig|swp|md|txt|disabled|dpkg-\w+|rpm\w+))$|^README`)
	notInID   = regexp.MustCompile(`[^a-z0-9]+`)
)

func siteChecks(s *Subject) (found []check) {
	for _, file := range s.Root.Match(siteDir + "/*") {
		name := path.Base(file)
		if notACheck.MatchString(name) {
			continue
		}
		id := sitePrefix + strings.Trim(notInID.ReplaceAllString(strings.ToLower(strings.TrimSuffix(name, path.Ext(name))), "-"), "-")
		found = append(found, check{id: id, run: func(ctx context.Context, s *Subject) Result { return runSiteCheck(ctx, s, file) }})
	}
	return found
}

func runSiteCheck(ctx context.Context, s *Subject, file string) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	if err := onlyRootCanChange(file); err != nil {
		return failed(file+" was not run: "+err.Error(), "Make root its owner, and take write access to it and its folders from everybody else.")
	}
	var output firstBytes
	cmd := exec.CommandContext(ctx, file)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", &output, &output, time.Second
	// The check gets none of nodegate's own environment, which may hold tokens.
	cmd.Env = []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "CHECK_NODE_NAME=" + s.NodeName,
		"CHECK_ROLES=" + strings.Join(s.Roles, ","), "CHECK_KUBERNETES_VERSION=" + s.version(),
	}
	// When time runs out, end the programs that the check has started as well.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()

	observed, remedy, _ := strings.Cut(strings.TrimSpace(secret.Redact(output.text.String())), "\n")
	observed, remedy = secret.Excerpt(observed, 500), cmp.Or(secret.Excerpt(remedy, 500), "See "+file+".")
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return passed("%s", cmp.Or(observed, file+" passed"))
	case !exited:
		return failed(err.Error(), "Make it executable. A script needs a #! line, and Unix line ends.")
	case exit.ExitCode() == siteWarning:
		return warned(cmp.Or(observed, file+" warns"), remedy)
	}
	return failed(cmp.Or(observed, file+": "+err.Error()), remedy)
}

// onlyRootCanChange fails if a user other than root could change or replace a file, and so have root run a program of theirs.
func onlyRootCanChange(file string) error {
	target, err := filepath.EvalSymlinks(file)
	if err != nil {
		return err
	}
	for _, start := range []string{target, path.Dir(file)} {
		for name := start; name != "/"; name = path.Dir(name) {
			info, err := os.Stat(name)
			if err != nil {
				return err
			}
			if info.Sys().(*syscall.Stat_t).Uid != 0 || info.Mode()&0o022 != 0 {
				return fmt.Errorf("a user other than root may change %s", name)
			}
		}
	}
	return nil
}

// firstBytes keeps the start of what is written to it, and discards the rest.
type firstBytes struct{ text strings.Builder }

func (f *firstBytes) Write(p []byte) (int, error) {
	f.text.Write(p[:min(len(p), maxSiteOutput-f.text.Len())])
	return len(p), nil
}
