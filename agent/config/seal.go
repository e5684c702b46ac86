package config

import (
	"slices"

	"github.com/nodegate/nodegate/agent/internal/template/tokens"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// TokenFile is a file that holds a token.
type TokenFile struct {
	Path string
	// Without is the file without its tokens. It is empty if nothing else is in it.
	Without []byte
	// Outside means that the file must not be changed: it may have other uses, or it could not be read.
	Outside bool
}

// FindTokens lists the files that hold a token, wherever nodegate could read one. It works on a config that does not load.
func FindTokens(root hostfs.Root) (found []TokenFile, err error) {
	finder := tokens.Finder{Root: root, IsKey: IsKey}
	for _, file := range finder.Find() {
		found = append(found, TokenFile{Path: file.Path, Without: file.Without, Outside: file.Obstacle != ""})
	}
	return found, nil
}

// IsKey reports whether name is a key of the config, such as "roles", "lease" or "lease.namespace".
func IsKey(name string) bool {
	_, ok := new(Settings).keys()[name]
	return ok || slices.Contains(sections, name)
}
