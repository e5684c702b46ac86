// Package hostfs reads and writes the host's files by their usual paths. With --root, those paths lie under a directory.
package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Root is the directory that stands for "/". The zero value is the running system.
type Root struct {
	dir string
	// seen is nil unless the root comes from Remember.
	seen *listings
}

// At returns the root at dir. An empty dir means the running system.
func At(dir string) (Root, error) {
	if dir == "" {
		return Root{}, nil
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Root{}, err
	}
	// Resolve symlinks now, so that paths under the root can be compared with those in the mount table.
	if abs, err = filepath.EvalSymlinks(abs); err != nil {
		return Root{}, err
	}
	if info, err := os.Stat(abs); err != nil || !info.IsDir() {
		return Root{}, fmt.Errorf("%s is not a directory", dir)
	}
	if abs == "/" {
		return Root{}, nil
	}
	return Root{dir: abs}, nil
}

// Live reports whether this is the running system.
func (r Root) Live() bool { return r.dir == "" }

// Literal places path under the root without looking at symlinks.
func (r Root) Literal(path string) string {
	// On Windows an absolute path starts with its drive, and nothing may be put before that.
	if r.Live() && filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join("/", r.dir, filepath.Join("/", path))
}

// Path places path under the root, following symlinks as a chroot would.
func (r Root) Path(path string) (string, error) {
	full, _, err := r.locate(path)
	return full, err
}

// existing is like Path for a file that is to be read, and fails for one that it has already seen to be missing.
func (r Root) existing(path string) (string, error) {
	if r.seen.lack(path) {
		return "", &fs.PathError{Op: "open", Path: path, Err: syscall.ENOENT}
	}
	full, missing, err := r.locate(path)
	if missing {
		return "", &fs.PathError{Op: "open", Path: full, Err: syscall.ENOENT}
	}
	return full, err
}

// locate places path under the root. A path with no symlink on it is its own answer, which saves a look at each element.
// That does not hold for a path with "..", which Literal would drop together with a symlink before it.
func (r Root) locate(path string) (full string, missing bool, err error) {
	full = r.Literal(path)
	if r.Live() {
		return full, false, nil
	}
	if !strings.Contains(path, "..") {
		if err := openPlainly(full); err == nil || errors.Is(err, syscall.ENOENT) {
			return full, err != nil, nil
		}
	}
	full, err = securejoin.SecureJoin(r.dir, path)
	return full, false, err
}

// Resolve returns the host path that path leads to once every symlink is followed, as a chroot would follow it.
// The result need not exist.
func (r Root) Resolve(path string) (string, error) {
	full, err := securejoin.SecureJoin(r.Literal("/"), path)
	if err != nil {
		return "", err
	}
	return filepath.Join("/", strings.TrimPrefix(full, r.dir)), nil
}

// ReadFile reads a file of the host, up to 16 MiB.
func (r Root) ReadFile(path string) ([]byte, error) {
	full, err := r.existing(path)
	if err != nil {
		return nil, err
	}
	return ReadFileAtMost(full, 16<<20)
}

// Exists reports whether path leads to anything.
func (r Root) Exists(path string) bool {
	full, err := r.existing(path)
	if err != nil {
		return false
	}
	_, err = os.Stat(full)
	return err == nil
}

// IsSymlink reports whether path itself is a symlink.
func (r Root) IsSymlink(path string) bool {
	dir, err := r.Path(filepath.Dir(path))
	if err == nil {
		_, err = os.Readlink(filepath.Join(dir, filepath.Base(path)))
	}
	return err == nil
}

// Text returns a file's content without the space around it, or "" if the file cannot be read.
func (r Root) Text(path string) string {
	raw, _ := r.ReadFile(path)
	return strings.TrimSpace(string(raw))
}

// WriteFile replaces a file atomically, making the directories above it.
func (r Root) WriteFile(path string, content []byte, mode os.FileMode) error {
	full, err := r.Path(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(full), 0o755); err != nil {
		return err
	}
	return Replace(full, content, mode)
}

// Remove deletes a file, if it is there.
func (r Root) Remove(path string) error {
	dir, err := r.Path(filepath.Dir(path))
	if err == nil {
		err = os.Remove(filepath.Join(dir, filepath.Base(path)))
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// Match lists the host paths that match pattern, which may have wildcards in its last element only.
// It reads only names and never stats an entry, so a dead network mount among them cannot hang it.
func (r Root) Match(pattern string) []string {
	dir, name := filepath.Split(pattern)
	var found []string
	for _, entry := range r.names(dir) {
		if ok, _ := filepath.Match(name, entry); ok {
			found = append(found, filepath.Join(dir, entry))
		}
	}
	return found
}

// Glob is like Match, for a pattern that may have wildcards in any element.
func (r Root) Glob(pattern string) []string {
	dir, name := filepath.Split(pattern)
	if !strings.ContainsAny(dir, "*?[") {
		return r.Match(pattern)
	}
	var found []string
	for _, parent := range r.Glob(filepath.Clean(dir)) {
		found = append(found, r.Match(parent+"/"+name)...)
	}
	return found
}
