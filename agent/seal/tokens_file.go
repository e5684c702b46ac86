package seal

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file finds the tokens and logins on a host, and works out each file without them.
//
// It follows what the config and the units name, as a join would, but needs no config that loads: a template's config
// is incomplete on purpose. It also searches the raw bytes of the files around them, where backups and editors leave
// copies. It changes nothing.

// File is a file that holds a secret, or that could not be searched for one.
type File struct {
	// Path is where the file really is, with every link followed.
	Path string
	// Without is the file's content without its secrets. If it is empty, the whole file is to be deleted.
	Without []byte
	// Obstacle says why the file must be left as it is, and what to do. It is empty if the file may be changed.
	Obstacle string
	// Unsearched means that the file could not be read, so it may or may not hold a secret.
	Unsearched bool
}

// Finder searches one host. It remembers each secret that it has seen, and so knows a copy after the original is gone.
type Finder struct {
	Root hostfs.Root
	// Config is the host path of a config to search besides the default one, or is empty.
	Config string
	// IsKey reports whether a top-level key is one of nodegate's.
	IsKey func(key string) bool
	// Homes, KubeletDirs and DataDirs are the folders in which Docker, the kubelet, and RKE2 or K3s keep registry logins.
	Homes, KubeletDirs, DataDirs []string

	// known holds the tokens.
	known, passwords []string
	// ownDir is where /etc/nodegate really is. It is empty if that is a link to a folder with other uses.
	ownDir string
	queue  []candidate
}

// role is what a file is for, which decides how it is read.
type role int

const (
	asConfig role = iota
	asCommand
	asToken
	asKubeconfig
	asUnit
	asEnvironment
	// asNeeded is for a file that clones need, such as a CA file. It is searched, and never deleted.
	asNeeded
	// asExempt is for image archives, which stay whatever they hold.
	asExempt
	// asPassword is for a file that holds a registry's password or a webhook's token, and nothing else.
	asPassword
	// These are for the files in which container runtimes keep their registry logins.
	asRegistries
	asDockerConfig
	asContainerd
	asClientKey
	// asStray is for a file among nodegate's that no setting names, such as a backup.
	asStray
	// asBystander is for someone else's file, in which only a token that is clearly Rancher's counts.
	asBystander
)

// candidate is a file to search. name is the path that it was found by, and real is where that leads.
type candidate struct {
	name, real string
	role       role
}

// verdict is what reading one file showed.
type verdict struct {
	holds   bool
	without []byte
	// obstacle is set if the secrets cannot be taken out without harm to the rest.
	obstacle string
}

// judge reads one file for one kind of secret.
type judge func(c candidate, raw []byte) (verdict, error)

// Find lists the files that hold a token, wherever nodegate could read one.
func (f *Finder) Find() []File {
	unread := f.gather()
	return append(unread, f.examineAll(f.judgeTokens)...)
}

// gather queues nodegate's files and those around them. It returns the folders that it could not search.
func (f *Finder) gather() (unread []File) {
	f.queue, f.ownDir = nil, ""
	if dir, err := f.Root.Resolve(configDir); err == nil && path.Base(dir) == path.Base(configDir) {
		f.ownDir = dir
	}
	f.addConfig(defaultConfig)
	if f.Config != "" {
		f.addConfig(f.Config)
	}
	f.addUnits()
	// The first pass learns the tokens and the other files that these name, so the queue grows as it is read.
	for i := 0; i < len(f.queue); i++ {
		f.examine(f.queue[i], f.judgeTokens)
	}
	return f.addSurroundings()
}

func (f *Finder) examineAll(judge judge) (found []File) {
	for _, c := range f.queue {
		if file := f.examine(c, judge); file != nil {
			found = append(found, *file)
		}
	}
	return found
}

// add queues a file, unless it is queued already under this or another name.
func (f *Finder) add(name string, r role) {
	resolved, err := f.Root.Resolve(name)
	if err != nil {
		// The name is still queued, so that the failure to read it is reported.
		resolved = name
	}
	if !slices.ContainsFunc(f.queue, func(c candidate) bool { return c.real == resolved }) {
		f.queue = append(f.queue, candidate{name: name, real: resolved, role: r})
	}
}

// examine returns nil for a file that is missing or holds no secret.
func (f *Finder) examine(c candidate, judge judge) *File {
	info, err := os.Lstat(f.Root.Literal(c.real))
	// Opening a pipe or a device could block for ever, and an image keeps no content for one.
	if c.role == asExempt || isMissing(err) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	raw, err := f.Root.ReadFile(c.real)
	if err != nil {
		if c.role == asStray && isArchive(c.real) {
			return nil
		}
		return unsearched(c.real, err)
	}
	v, err := judge(c, raw)
	switch {
	case err != nil && !f.inBytes(raw, strayPatterns):
		return unsearched(c.real, err)
	case err != nil:
		return &File{Path: c.real, Obstacle: "It cannot be edited safely (" + err.Error() + "). Take the secret out yourself."}
	case !v.holds:
		return nil
	}
	file := &File{Path: c.real, Without: v.without, Obstacle: f.obstacle(c, info, raw)}
	if file.Obstacle == "" {
		file.Obstacle = v.obstacle
	}
	return file
}

func (f *Finder) judgeTokens(c candidate, raw []byte) (verdict, error) {
	switch c.role {
	case asConfig:
		return f.judgeConfig(c, raw)
	case asCommand:
		return f.judgeCommandFile(raw), nil
	case asToken:
		return verdict{holds: f.isToken(withoutNULs(raw)) || f.inBytes(raw, strayPatterns)}, nil
	case asKubeconfig:
		return f.judgeKubeconfig(c, raw), nil
	case asUnit:
		return f.judgeUnit(string(raw)), nil
	case asEnvironment:
		return f.judgeEnvironment(string(raw)), nil
	case asPassword:
		return verdict{}, nil
	case asNeeded:
		return verdict{holds: f.inBytes(raw, rancherPatterns), obstacle: "Clones need this file. Take the secret out yourself."}, nil
	case asBystander:
		return verdict{holds: f.inBytes(raw, rancherPatterns)}, nil
	}
	v := verdict{holds: f.inBytes(raw, strayPatterns)}
	if isArchive(c.real) {
		v.obstacle = "It is an archive, which holds other files too. Delete it yourself."
	}
	return v, nil
}

func unsearched(name string, err error) *File {
	return &File{Path: name, Unsearched: true, Obstacle: strings.TrimSuffix(err.Error(), ".") + ". Mend it, or move it away."}
}

// isMissing reports whether an error shows that no file is there. A loop of links leads to none.
func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}
