package preflight

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// sysctl is a kernel setting, with the value that it should have.
type sysctl struct{ name, value string }

func (c sysctl) String() string { return c.name + " = " + c.value }

func sysctlFile(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

// differing returns those of the settings that the kernel has, with another value.
func differing(root hostfs.Root, wanted []sysctl) []sysctl {
	return slices.DeleteFunc(slices.Clone(wanted), func(c sysctl) bool {
		now := root.Text(sysctlFile(c.name))
		return now == "" || now == c.value
	})
}

const readOnlyRemedy = "Set that on the machine that runs this container, or mount /proc/sys for writing."

// readOnly returns those of the settings that differ, and that no program of the node could change.
func readOnly(root hostfs.Root, wanted []sysctl) []sysctl {
	return slices.DeleteFunc(differing(root, wanted), func(c sysctl) bool {
		// What counts is the view of the units that systemd starts. nodegate's own unit may have been given a stricter one.
		var stat unix.Statfs_t
		return !root.Live() || unix.Statfs("/proc/1/root"+sysctlFile(c.name), &stat) != nil || stat.Flags&unix.ST_RDONLY == 0
	})
}

func describeSysctls(settings []sysctl) string {
	var lines []string
	for _, c := range settings {
		lines = append(lines, c.String())
	}
	return strings.Join(lines, ", ")
}

// atBoot returns the value that a boot gives a setting, and the file that has the last word. Both are empty if no file sets it.
// systemd reads the files of all its folders in the order of their names, and one in /etc hides another of the same name.
func atBoot(root hostfs.Root, name string) (value, file string) {
	byName := map[string]string{}
	for _, dir := range []string{"/usr/lib", "/usr/local/lib", "/run", "/etc"} {
		for _, file := range root.Match(dir + "/sysctl.d/*.conf") {
			byName[path.Base(file)] = file
		}
	}
	for _, base := range slices.Sorted(maps.Keys(byName)) {
		if set := sysctlIn(root, byName[base], name); set != "" {
			value, file = set, byName[base]
		}
	}
	return value, file
}

// sysctlIn returns the last value that a file gives a setting, or "".
func sysctlIn(root hostfs.Root, file, name string) (value string) {
	for line := range strings.Lines(root.Text(file)) {
		key, set, _ := strings.Cut(line, "=")
		if strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(key), "-"), "/", ".") == name {
			value = strings.TrimSpace(set)
		}
	}
	return value
}

// nodegate saves settings in the first of these files, unless a later file would undo them. The second sorts after any usual name.
const (
	sysctlsFile     = "/etc/sysctl.d/90-nodegate.conf"
	lastSysctlsFile = "/etc/sysctl.d/zz-nodegate.conf"
)

// setSysctls returns a fix that applies settings now, and at every boot.
func setSysctls(root hostfs.Root, settings []sysctl) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		var lines []string
		file, overruled := sysctlsFile, ""
		for _, c := range settings {
			if root.Live() && len(differing(root, []sysctl{c})) > 0 {
				if err := os.WriteFile(sysctlFile(c.name), []byte(c.value), 0); err != nil {
					return "", err
				}
			}
			lines = append(lines, c.String())
			if value, from := atBoot(root, c.name); value != c.value && path.Base(from) > path.Base(sysctlsFile) {
				file, overruled = lastSysctlsFile, ", which overrules "+from
			}
		}
		done, err := persist(root, file, lines)
		if err != nil {
			return "", err
		}
		return done + overruled, nil
	}
}

// forwarding leaves IPv6 out, because turning its forwarding on drops the routes that came from router advertisements.
var forwarding = []sysctl{{"net.ipv4.ip_forward", "1"}, {"net.bridge.bridge-nf-call-iptables", "1"}, {"net.bridge.bridge-nf-call-ip6tables", "1"}}

func checkSysctls(_ context.Context, s *Subject) Result {
	if !s.Root.Exists(sysctlFile(forwarding[0].name)) {
		return unreadable(sysctlFile(forwarding[0].name))
	}
	if stuck := readOnly(s.Root, forwarding[:1]); len(stuck) > 0 {
		return failed(stuck[0].name+" is off and /proc/sys is read-only, so no traffic would reach or leave a pod", readOnlyRemedy)
	}
	var off []sysctl
	var names []string
	for _, c := range forwarding {
		if value, file := atBoot(s.Root, c.name); value == "0" {
			off, names = append(off, c), append(names, c.name+" (by "+file+", at each boot)")
		} else if s.Root.Text(sysctlFile(c.name)) == "0" {
			off, names = append(off, c), append(names, c.name)
		}
	}
	if len(off) > 0 {
		return warned("off: "+strings.Join(names, ", "), "join and check --fix turn them on.").withFix("set "+describeSysctls(off), setSysctls(s.Root, off))
	}
	for _, c := range forwarding {
		// No file can overrule this one when "sysctl --system" or "sysctl -p" is run, as hardening tools do.
		if sysctlIn(s.Root, "/etc/sysctl.conf", c.name) == "0" {
			return warned("/etc/sysctl.conf turns "+c.name+" off whenever sysctl reloads it, which cuts pods off", "Remove that line.")
		}
	}
	return passed("no forwarding or bridge filtering sysctl is off")
}

func checkInotify(_ context.Context, s *Subject) Result {
	wanted := []sysctl{{"fs.inotify.max_user_instances", "8192"}}
	name := wanted[0].name
	limit, err := strconv.Atoi(s.Root.Text(sysctlFile(name)))
	switch {
	case err != nil:
		return unreadable(sysctlFile(name))
	case limit > 128 && mayTry(s.Root) && inotifyIsUsedUp():
		return warned(fmt.Sprintf("root has used up the %d of %s, so containerd and the kubelet exit with \"too many open files\"", limit, name),
			"Raise it, or stop the program that holds them.")
	case limit <= 128:
		remedy := "Raise it to 8192, or pods on a busy node fail with \"too many open files\". " + askForFix("inotify")
		return warned(fmt.Sprintf("%s is %d", name, limit), remedy).withFix("set "+describeSysctls(wanted), setSysctls(s.Root, wanted))
	}
	return passed("%s is %d", name, limit)
}

func inotifyIsUsedUp() bool {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EMFILE)
}

// kubeletSysctls are the settings that the kubelet applies as it starts, and exits if it cannot
// (kubernetes/kubernetes v1.34.3, pkg/kubelet/cm/container_manager_linux.go).
var kubeletSysctls = []sysctl{
	{"vm.overcommit_memory", "1"}, {"vm.panic_on_oom", "0"}, {"kernel.panic", "10"}, {"kernel.panic_on_oops", "1"},
	{"kernel.keys.root_maxkeys", "1000000"}, {"kernel.keys.root_maxbytes", "25000000"},
}

func checkKubeletSysctls(_ context.Context, s *Subject) Result {
	if !s.Root.Live() {
		return unproven(notLive)
	}
	stuck := readOnly(s.Root, kubeletSysctls)
	if mayTry(s.Root) && inUserNamespace(s.Root) {
		// The kernel refuses the root of a user namespace, however /proc/sys is mounted.
		stuck = slices.DeleteFunc(differing(s.Root, kubeletSysctls), func(c sysctl) bool { return unix.Access(sysctlFile(c.name), unix.W_OK) == nil })
	}
	if len(stuck) == 0 {
		return passed("the kubelet's kernel settings are in place, or it can set them")
	}
	return failedIf(seesAsKubelet(s.Root), "/proc/sys is read-only, and the kubelet exits unless it has "+describeSysctls(stuck), readOnlyRemedy)
}
