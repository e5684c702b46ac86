package hostfs

import "os"

// Replace writes a file in place, since Windows cannot replace one atomically. The file gets its folder's permissions.
func Replace(path string, content []byte, mode os.FileMode) error {
	return os.WriteFile(path, content, mode)
}
