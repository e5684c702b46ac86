package state

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/inventory"
)

// QuarantineHasEtcdData reports whether any quarantine holds a datastore. A part that cannot be read counts as one.
func QuarantineHasEtcdData(root hostfs.Root) (found bool) {
	dir, err := root.Path(Quarantines)
	if err != nil {
		return true
	}
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		found = found || inventory.IsDatastore(path) || err != nil && !errors.Is(err, fs.ErrNotExist)
		return nil
	})
	return found
}
