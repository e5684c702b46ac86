// Package hostfs names the host's files, which --root can move under a directory.
package hostfs

import (
	"fmt"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Root is the directory that stands for "/". The zero value is the running system.
type Root struct{ dir string }

// At returns the root at dir. An empty dir means the running system.
func At(dir string) (Root, error) {
	if dir == "" {
		return Root{}, nil
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Root{}, err
	}
	// The mount table holds resolved paths.
	if abs, err = filepath.EvalSymlinks(abs); err != nil {
		return Root{}, err
	}
	if info, err := os.Stat(abs); err != nil || !info.IsDir() {
		return Root{}, fmt.Errorf("%s is not a directory", dir)
	}
	if abs == "/" {
		return Root{}, nil
	}
	return Root{abs}, nil
}

// Live reports whether this is the running system.
func (r Root) Live() bool { return r.dir == "" }

// Literal places path under the root without looking at symlinks.
func (r Root) Literal(path string) string {
	return filepath.Join("/", r.dir, filepath.Join("/", path))
}

// Path places path under the root, following symlinks as a chroot would.
func (r Root) Path(path string) (string, error) {
	if r.Live() {
		return r.Literal(path), nil
	}
	return securejoin.SecureJoin(r.dir, path)
}

// ReadFile reads a small file of the host.
func (r Root) ReadFile(path string) ([]byte, error) {
	full, err := r.Path(path)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(full)
}

// Exists reports whether path leads to anything.
func (r Root) Exists(path string) bool {
	full, err := r.Path(path)
	if err != nil {
		return false
	}
	_, err = os.Stat(full)
	return err == nil
}

// Match lists the host paths that match pattern, which may have wildcards in its last element only.
// It looks at no entry, so a dead mount among them cannot hang it.
func (r Root) Match(pattern string) []string {
	dir, name := filepath.Split(pattern)
	full, err := r.Path(dir)
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(full)
	var found []string
	for _, entry := range entries {
		if ok, _ := filepath.Match(name, entry.Name()); ok {
			found = append(found, filepath.Join(dir, entry.Name()))
		}
	}
	return found
}
