package template

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/internal/template/tokens"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

func (s *Search) findTokens(root hostfs.Root) (found []Residue, err error) {
	if s.finder == nil {
		file, err := configInTemplate(root, s.ConfigFile)
		if err != nil {
			return nil, fault.Usage.New("config-invalid", "--config: %w", err)
		}
		s.finder = &tokens.Finder{Root: root, Config: file, IsKey: config.IsKey}
	}
	for _, file := range s.finder.Find() {
		r := Residue{What: "a token in " + file.Path, Advice: file.Obstacle}
		if file.Unsearched {
			r.What = "the unsearched " + file.Path
		}
		if file.Obstacle == "" {
			r.remove = func(context.Context) error { return takeOutTokens(root, file) }
		}
		found = append(found, r)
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

// takeOutTokens deletes a file or rewrites it. A rewritten file keeps its mode and its owner.
func takeOutTokens(root hostfs.Root, file tokens.File) error {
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
