//go:build !windows

package hostfs

import (
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Replace writes a file atomically, with exactly this mode. The path is not placed under a root.
func Replace(path string, content []byte, mode os.FileMode) error {
	return renameio.WriteFile(path, content, mode, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
}
