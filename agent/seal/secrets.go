package seal

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// findSecrets lists the files with tokens and those with logins, but not a kind that the user has asked to keep.
func (s *Search) findSecrets(root hostfs.Root) (found []Residue, err error) {
	if s.finder == nil {
		file, err := configInTemplate(root, s.ConfigFile)
		if err != nil {
			return nil, fault.Usage.New("config-invalid", "--config: %w", err)
		}
		s.finder = &finder{places: places{root: root, config: file}}
	}
	p := &s.finder.places
	p.homes, p.kubeletDirs, p.dataDirs = slices.Sorted(maps.Keys(homes(root))), s.kubeletDirs, s.dataDirs
	const login = "a login"
	add := func(kind string, files []secretFile) {
		for _, file := range files {
			r := Residue{What: kind + " in " + file.Path, Advice: file.Obstacle, isLogin: kind == login}
			if file.Unsearched {
				r.What = "the unsearched " + file.Path
			}
			if file.Obstacle == "" {
				r.remove = func(context.Context) error { return takeOutSecrets(root, file) }
			}
			if !slices.ContainsFunc(found, func(other Residue) bool { return other.What == r.What }) {
				found = append(found, r)
			}
		}
	}
	if !s.KeepTokens {
		add("a token", s.finder.findTokens())
	}
	if !s.KeepLogins {
		add(login, s.finder.findLogins())
	}
	return found, nil
}

// configInTemplate returns the path that the --config file has in the template.
// Under --root, the flag may give that path itself, or the file's path below the mount point.
// A file that is only outside the image is no part of the template, so the result is then empty.
func configInTemplate(root hostfs.Root, file string) (string, error) {
	if file == "" {
		return "", nil
	}
	file, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	// The root's own path has no links in it, while the flag may reach the root through one.
	for dir := filepath.Dir(file); dir != "/" && !root.Live(); dir = filepath.Dir(dir) {
		if resolved, _ := filepath.EvalSymlinks(dir); resolved == root.Literal("/") {
			file = strings.TrimPrefix(file, dir)
			break
		}
	}
	if root.Exists(file) {
		return file, nil
	}
	if filepath.Dir(file) == "/etc/nodegate" {
		// An earlier seal may have deleted it.
		return "", nil
	}
	_, err = os.Stat(file)
	return "", err
}

// takeOutSecrets deletes a file or rewrites it. A rewritten file keeps its mode and its owner.
func takeOutSecrets(root hostfs.Root, file secretFile) error {
	if len(file.Without) == 0 {
		return root.Remove(file.Path)
	}
	var was syscall.Stat_t
	if err := syscall.Lstat(root.Literal(file.Path), &was); err != nil {
		return err
	}
	if err := root.WriteFile(file.Path, file.Without, os.FileMode(was.Mode).Perm()); err != nil {
		return err
	}
	return os.Lchown(root.Literal(file.Path), int(was.Uid), int(was.Gid))
}
