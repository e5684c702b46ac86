package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// stray is a file that lies where settings are read from, and that is not read as settings.
type stray struct {
	// full is the path that opens the file, by which a setting may name it.
	full    string
	warning string
}

var (
	// backupName matches what editors and package managers call a copy of a file. Its groups hold the original's name.
	backupName = regexp.MustCompile(`^(?:\.(.+)\.sw[a-p]|#(.+)#|(.+?)(?:~|\.(?:bak|old|orig|rpm\w+|dpkg-\w+|ucf-\w+)))$`)
	// settingsName matches the names that people give to a file or folder of settings.
	settingsName = regexp.MustCompile(`(?i)^\s*(conf|nodegate|settings)|\.(ya?ml|conf|cfg|json|toml|ini|env|d)(\.txt)?\s*$`)
)

func (s *Settings) noteStray(root hostfs.Root, path, warning string) {
	full, _ := root.Path(path)
	s.strays = append(s.strays, stray{full: full, warning: warning})
}

// isBackup reports whether path is a backup or a swap file of a file that lies beside it.
func isBackup(root hostfs.Root, path string) bool {
	m := backupName.FindStringSubmatch(filepath.Base(path))
	return m != nil && root.Exists(filepath.Join(filepath.Dir(path), m[1]+m[2]+m[3]))
}

// dropIns returns the drop-ins in dir, in the order of their names, and notes every other entry as a stray.
func (s *Settings) dropIns(root hostfs.Root, dir string) (files []string) {
	full, err := root.Path(dir)
	var entries []fs.DirEntry
	if err == nil {
		entries, err = os.ReadDir(full)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.warn("no drop-in is read: %v", err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case filepath.Ext(path) == ".yaml":
			files = append(files, path)
		case strings.HasPrefix(entry.Name(), ".."), isBackup(root, path):
			// A Kubernetes volume keeps its bookkeeping under names that start with two dots.
		case entry.IsDir():
			s.noteStray(root, path, path+" is not read; drop-ins must lie in config.d itself")
		default:
			s.noteStray(root, path, path+" is not read; drop-ins must end in .yaml")
		}
	}
	return files
}

// noteMisnamedConfigs notes the files that look as if they were meant to be the default config file or its drop-in folder.
func (s *Settings) noteMisnamedConfigs(root hostfs.Root) {
	dir := filepath.Dir(defaultFile)
	for _, path := range append(root.Match(dir+"/*"), root.Match(dir+".*")...) {
		name := filepath.Base(path)
		if path == defaultFile || name == dropInDir || strings.Contains(name, "example") || isBackup(root, path) {
			continue
		}
		if settingsName.MatchString(name) {
			s.noteStray(root, path, path+" is not read; settings go in "+defaultFile+", or in "+dropInDir+"/*.yaml beside it")
		}
	}
}

// warnOfStrays warns of each stray that no setting names. A token file or a kubeconfig may lie among the config files.
func (s *Settings) warnOfStrays() {
	for _, file := range s.strays {
		used := false
		for named := range s.namedFiles {
			used = used || named == file.full || strings.HasPrefix(named, file.full+"/")
		}
		if !used {
			s.warn("%s", file.warning)
		}
	}
	s.strays = nil
}
