package seal

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file finds the tokens and logins on a host, and works out each file without them.
//
// It follows what the config and the units name, as a join would, but needs no config that loads: a template's config
// is incomplete on purpose. It also searches the raw bytes of the files around them, where backups and editors leave
// copies. It changes nothing.

// secretFile is a file that holds a secret, or that could not be searched for one.
type secretFile struct {
	// Path is where the file really is, with every link followed.
	Path string
	// Without is the file's content without its secrets. If it is empty, the whole file is to be deleted.
	Without []byte
	// Obstacle says why the file must be left as it is, and what to do. It is empty if the file may be changed.
	Obstacle string
	// Unsearched means that the file could not be read, so it may or may not hold a secret.
	Unsearched bool
}

// finder searches one host. It remembers each secret that it has seen, and so knows a copy after the original is gone.
type finder struct {
	places    places
	tokens    knownTokens
	passwords knownPasswords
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

// findTokens lists the files that hold a token, wherever nodegate could read one.
func (f *finder) findTokens() []secretFile {
	unread := f.gather()
	return append(unread, f.examineAll(f.judgeTokens)...)
}

// gather queues nodegate's files and those around them. It returns the folders that it could not search.
func (f *finder) gather() (unread []secretFile) {
	f.places.start()
	// The first pass learns the tokens and the other files that these name, so the queue grows as it is read.
	for i := 0; i < len(f.places.queue); i++ {
		f.examine(f.places.queue[i], f.judgeTokens)
	}
	return f.places.addSurroundings()
}

func (f *finder) examineAll(judge judge) (found []secretFile) {
	for _, c := range f.places.queue {
		if file := f.examine(c, judge); file != nil {
			found = append(found, *file)
		}
	}
	return found
}

// examine returns nil for a file that is missing or holds no secret.
func (f *finder) examine(c candidate, judge judge) *secretFile {
	info, err := os.Lstat(f.places.root.Literal(c.real))
	// Opening a pipe or a device could block for ever, and an image keeps no content for one.
	if c.role == asExempt || isMissing(err) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	raw, err := f.places.root.ReadFile(c.real)
	if err != nil {
		if c.role == asStray && isArchive(c.real) {
			return nil
		}
		return unsearched(c.real, err)
	}
	v, err := judge(c, raw)
	switch {
	case err != nil && !f.tokens.inBytes(raw, strayPatterns):
		return unsearched(c.real, err)
	case err != nil:
		return &secretFile{Path: c.real, Obstacle: "It cannot be edited safely (" + err.Error() + "). Take the secret out yourself."}
	case !v.holds:
		return nil
	}
	file := &secretFile{Path: c.real, Without: v.without, Obstacle: f.places.obstacle(c, info, raw)}
	if file.Obstacle == "" {
		file.Obstacle = v.obstacle
	}
	return file
}

func (f *finder) judgeTokens(c candidate, raw []byte) (verdict, error) {
	switch c.role {
	case asConfig:
		return f.judgeConfig(c, raw)
	case asCommand:
		return f.tokens.judgeCommandFile(raw), nil
	case asToken:
		return verdict{holds: isSecret(raw, f.tokens.isToken) || f.tokens.inBytes(raw, strayPatterns)}, nil
	case asKubeconfig:
		return f.judgeKubeconfig(c, raw), nil
	case asUnit:
		return f.judgeUnit(string(raw)), nil
	case asEnvironment:
		return f.judgeEnvironment(string(raw)), nil
	case asPassword:
		return verdict{}, nil
	case asNeeded:
		return verdict{holds: f.tokens.inBytes(raw, rancherPatterns), obstacle: "Clones need this file. Take the secret out yourself."}, nil
	case asBystander:
		return verdict{holds: f.tokens.inBytes(raw, rancherPatterns)}, nil
	}
	v := verdict{holds: f.tokens.inBytes(raw, strayPatterns)}
	if isArchive(c.real) {
		v.obstacle = "It is an archive, which holds other files too. Delete it yourself."
	}
	return v, nil
}

func unsearched(name string, err error) *secretFile {
	return &secretFile{Path: name, Unsearched: true, Obstacle: strings.TrimSuffix(err.Error(), ".") + ". Mend it, or move it away."}
}

// isMissing reports whether an error shows that no file is there. A loop of links leads to none.
func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

// isSecret reports whether a file's whole text fits. A file that is not text counts too, since it may be an encrypted credential.
func isSecret(raw []byte, fits func(string) bool) bool {
	text, err := hostfs.DecodeText(bytes.NewReader(raw))
	return err != nil || fits(text)
}
