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

	"github.com/nodegate/nodegate/internal/hostfs"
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

// places lists the files of one host that are to be searched, and knows which of them seal may change.
type places struct {
	root hostfs.Root
	// config is the host path of a config to search besides the default one, or is empty.
	config string
	// homes, kubeletDirs and dataDirs are the folders in which Docker, the kubelet, and RKE2 or K3s keep registry logins.
	homes, kubeletDirs, dataDirs []string
	// ownDir is where /etc/nodegate really is. It is empty if that is a link to a folder with other uses.
	ownDir string
	queue  []candidate
}

// start begins a new queue with the configs and the units.
func (p *places) start() {
	p.queue, p.ownDir = nil, ""
	if dir, err := p.root.Resolve(configDir); err == nil && path.Base(dir) == path.Base(configDir) {
		p.ownDir = dir
	}
	p.addConfig(defaultConfig)
	if p.config != "" {
		p.addConfig(p.config)
	}
	p.addUnits()
}

// add queues a file, unless it is queued already under this or another name.
func (p *places) add(name string, r role) {
	resolved, err := p.root.Resolve(name)
	if err != nil {
		// The name is still queued, so that the failure to read it is reported.
		resolved = name
	}
	if !slices.ContainsFunc(p.queue, func(c candidate) bool { return c.real == resolved }) {
		p.queue = append(p.queue, candidate{name: name, real: resolved, role: r})
	}
}

func (p *places) addConfig(main string) {
	p.add(main, asConfig)
	for _, dropIn := range p.root.Match(path.Join(path.Dir(main), "config.d", "*.yaml")) {
		p.add(dropIn, asConfig)
	}
}

// addSurroundings queues the files that nothing names. It returns the folders that it could not search.
func (p *places) addSurroundings() (unread []secretFile) {
	named := slices.Clone(p.queue)
	dirs := []string{configDir}
	for _, dir := range unitDirs {
		dirs = append(dirs, dir+"/nodegate.service.d", dir+"/nodegate-wait.service.d")
	}
	if p.config != "" {
		dirs = append(dirs, path.Join(path.Dir(p.config), "config.d"))
	}
	for _, dir := range dirs {
		if err := p.addTree(dir, map[string]bool{}); err != nil {
			unread = append(unread, *unsearched(dir, err))
		}
	}
	for _, c := range named {
		if c.role <= asEnvironment {
			p.addCopies(c.name)
			p.addCopies(c.real)
		}
	}
	patterns := slices.Clone(bystanders)
	for _, store := range credentialStores {
		patterns = append(patterns, store+"/*")
	}
	for _, pattern := range patterns {
		for _, name := range p.root.Glob(pattern) {
			p.add(name, asBystander)
		}
	}
	return unread
}

// addTree queues every file at or below name, following links. seen holds the real paths visited so far.
func (p *places) addTree(name string, seen map[string]bool) error {
	resolved, err := p.root.Resolve(name)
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
	info, err := os.Lstat(p.root.Literal(resolved))
	if err != nil || !info.IsDir() {
		p.add(name, asStray)
		return nil //nolint:nilerr // Reading the queued file reports the error.
	}
	entries, err := os.ReadDir(p.root.Literal(resolved))
	for _, entry := range entries {
		if err := p.addTree(path.Join(resolved, entry.Name()), seen); err != nil {
			return err
		}
	}
	return err
}

// addCopies queues the backup and swap files beside a file: for "a.yaml", such as "a.yaml~", "#a.yaml#" and ".a.yaml.swp".
func (p *places) addCopies(name string) {
	for _, sibling := range p.root.Match(path.Dir(name) + "/*") {
		suffix, ok := strings.CutPrefix(strings.TrimLeft(path.Base(sibling), ".#"), strings.TrimLeft(path.Base(name), "."))
		if ok && strings.IndexAny(suffix, ".~#-_") == 0 {
			p.add(sibling, asStray)
		}
	}
}

// obstacle says why a file may not be changed, or is empty if it may.
func (p *places) obstacle(c candidate, info fs.FileInfo, raw []byte) string {
	inOwnDir := p.ownDir != "" && strings.HasPrefix(c.real, p.ownDir+"/")
	// A config elsewhere is nodegate's if it was named directly and has no other program's keys.
	// A link's target is not, since other hosts may share it.
	isOwnConfig := c.role == asConfig && !p.root.IsSymlink(c.name) && hasOnlyOwnKeys(raw)
	// A runtime's file is not nodegate's, but its format is known well enough to take out the logins and nothing else.
	isStore := slices.Contains([]role{asRegistries, asDockerConfig, asContainerd}, c.role) && !p.isSharedStore(c)
	if !inOwnDir && !isOwnConfig && !isStore && !ownOutside.MatchString(c.real) {
		return "It is outside " + configDir + " and may have other uses. Take the secret out yourself."
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		return "It has other hard links, which would keep the secret. Find them with find -samefile, and delete them."
	}
	for name := c.real; name == c.real || inOwnDir && len(name) >= len(p.ownDir); name = path.Dir(name) {
		if mounted, err := mountinfo.Mounted(p.root.Literal(name)); mounted || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return name + " is mounted from elsewhere. Unmount it, or take the secret out yourself."
		}
	}
	return ""
}

var archiveName = regexp.MustCompile(`\.(tar(\.\w+)?|t[gx]z|tzst|tbz2?|zip)$`)

func isArchive(name string) bool { return archiveName.MatchString(name) }
