package seal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

const (
	configDir     = "/etc/nodegate"
	defaultConfig = configDir + "/config.yaml"
	// maxEntries bounds the search of one folder, since a link in it could lead to the whole disk.
	maxEntries = 5000
)

// ownOutside matches the files outside /etc/nodegate that serve nodegate alone: its drop-ins and its environment file.
var ownOutside = regexp.MustCompile(`^/etc/systemd/system(\.control)?/nodegate(-wait|-)?\.service\.d/[^/]+$|` +
	`^/etc/(default|sysconfig)/\.?nodegate([.~][^/]*)?$`)

// bystanders are other programs' files in which a join command or a token tends to stay behind.
var bystanders = []string{
	"/etc/environment", "/etc/environment.d/*", "/etc/profile.d/*", "/etc/systemd/system.conf", "/etc/systemd/system.conf.d/*",
	"/root/.*_history", "/home/*/.*_history", "/etc/cloud/cloud.cfg.d/*",
	"/var/lib/cloud/instances/*/user-data.txt", "/var/lib/cloud/instances/*/scripts/*", "/var/log/cloud-init-output.log",
}

func (f *Finder) addConfig(main string) {
	f.add(main, asConfig)
	for _, dropIn := range f.Root.Match(path.Join(path.Dir(main), "config.d", "*.yaml")) {
		f.add(dropIn, asConfig)
	}
}

// addSurroundings queues the files that nothing names. It returns the folders that it could not search.
func (f *Finder) addSurroundings() (unread []File) {
	named := slices.Clone(f.queue)
	dirs := []string{configDir}
	for _, dir := range unitDirs {
		dirs = append(dirs, dir+"/nodegate.service.d", dir+"/nodegate-wait.service.d")
	}
	if f.Config != "" {
		dirs = append(dirs, path.Join(path.Dir(f.Config), "config.d"))
	}
	for _, dir := range dirs {
		if err := f.addTree(dir, map[string]bool{}); err != nil {
			unread = append(unread, *unsearched(dir, err))
		}
	}
	for _, c := range named {
		if c.role <= asEnvironment {
			f.addCopies(c.name)
			f.addCopies(c.real)
		}
	}
	patterns := slices.Clone(bystanders)
	for _, store := range credentialStores {
		patterns = append(patterns, store+"/*")
	}
	for _, pattern := range patterns {
		for _, name := range f.Root.Glob(pattern) {
			f.add(name, asBystander)
		}
	}
	return unread
}

// addTree queues every file at or below name, following links. seen holds the real paths visited so far.
func (f *Finder) addTree(name string, seen map[string]bool) error {
	resolved, err := f.Root.Resolve(name)
	if isMissing(err) || seen[resolved] {
		return nil
	}
	if err != nil {
		return err
	}
	seen[resolved] = true
	if len(seen) > maxEntries {
		return fmt.Errorf("with what its links lead to, it has more than the limit of %d files", maxEntries)
	}
	info, err := os.Lstat(f.Root.Literal(resolved))
	if err != nil || !info.IsDir() {
		f.add(name, asStray)
		return nil //nolint:nilerr // Reading the queued file reports the error.
	}
	entries, err := os.ReadDir(f.Root.Literal(resolved))
	for _, entry := range entries {
		if err := f.addTree(path.Join(resolved, entry.Name()), seen); err != nil {
			return err
		}
	}
	return err
}

// addCopies queues the backup and swap files beside a file: for "a.yaml", such as "a.yaml~", "#a.yaml#" and ".a.yaml.swp".
func (f *Finder) addCopies(name string) {
	for _, sibling := range f.Root.Match(path.Dir(name) + "/*") {
		suffix, ok := strings.CutPrefix(strings.TrimLeft(path.Base(sibling), ".#"), strings.TrimLeft(path.Base(name), "."))
		if ok && strings.IndexAny(suffix, ".~#-_") == 0 {
			f.add(sibling, asStray)
		}
	}
}

// obstacle says why a file may not be changed, or is empty if it may.
func (f *Finder) obstacle(c candidate, info fs.FileInfo, raw []byte) string {
	inOwnDir := f.ownDir != "" && strings.HasPrefix(c.real, f.ownDir+"/")
	// A config elsewhere is nodegate's if it was named directly and has no other program's keys.
	// A link's target is not, since other hosts may share it.
	isOwnConfig := c.role == asConfig && !f.Root.IsSymlink(c.name) && f.hasOnlyOwnKeys(raw)
	// A runtime's file is not nodegate's, but its format is known well enough to take out the logins and nothing else.
	isStore := slices.Contains([]role{asRegistries, asDockerConfig, asContainerd}, c.role) && !f.isSharedStore(c)
	if !inOwnDir && !isOwnConfig && !isStore && !ownOutside.MatchString(c.real) {
		return "It is outside " + configDir + " and may have other uses. Take the secret out yourself."
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		return "It has other hard links, which would keep the secret. Find them with find -samefile, and delete them."
	}
	for name := c.real; name == c.real || inOwnDir && len(name) >= len(f.ownDir); name = path.Dir(name) {
		if mounted, err := mountinfo.Mounted(f.Root.Literal(name)); mounted || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return name + " is mounted from elsewhere. Unmount it, or take the secret out yourself."
		}
	}
	return ""
}

var archiveName = regexp.MustCompile(`\.(tar(\.\w+)?|t[gx]z|tzst|tbz2?|zip)$`)

func isArchive(name string) bool { return archiveName.MatchString(name) }
