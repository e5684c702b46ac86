package config

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file warns of input that would otherwise be passed over or misread in silence.
// None of it is an error, because a member whose config loaded before must still boot.

var (
	// backupName matches what editors and package managers call a copy of a file. Its groups hold the original's name.
	backupName = regexp.MustCompile(`^(?:\.(.+)\.sw[a-p]|#(.+)#|(.+?)(?:~|\.(?:bak|old|orig|rpm\w+|dpkg-\w+|ucf-\w+)))$`)
	// settingsName matches the names that people give to a file or folder of settings.
	settingsName = regexp.MustCompile(`(?i)^\s*(conf|nodegate|settings)|\.(ya?ml|conf|cfg|json|toml|ini|env|d)(\.txt)?\s*$`)
	// unfilled matches a variable that a shell, Terraform, Ansible or a person should have replaced.
	unfilled = regexp.MustCompile(`\$\{[^}]+\}|\{\{.*\}\}|\$\(|(^|[,=])(<[A-Za-z][\w .-]*>|\$[A-Za-z_]\w*)(,|$)`)
	// commonLabels are config keys that people also use as the names of labels.
	commonLabels = []string{"cluster", "env", "roles", "server", "address", "images"}
)

// noteUnread keeps a warning about a file, unless it is a backup or a swap file of a file that lies beside it.
func (l *loader) noteUnread(root hostfs.Root, path, advice string) {
	if m := backupName.FindStringSubmatch(filepath.Base(path)); m == nil || !root.Exists(filepath.Join(filepath.Dir(path), m[1]+m[2]+m[3])) {
		full, _ := root.Path(path)
		l.unread[full] = path + " is not read; " + advice
	}
}

// dropIns returns the drop-ins in dir, in the order of their names, and notes every other entry as unread.
func (l *loader) dropIns(root hostfs.Root, dir string) (files []string) {
	full, err := root.Path(dir)
	var entries []fs.DirEntry
	if err == nil {
		entries, err = os.ReadDir(full)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.settings.warn("no drop-in is read: %v", err)
	}
	for _, entry := range entries {
		// A Kubernetes volume keeps its bookkeeping under names that start with two dots.
		if path := filepath.Join(dir, entry.Name()); filepath.Ext(path) == ".yaml" {
			files = append(files, path)
		} else if !strings.HasPrefix(entry.Name(), "..") {
			l.noteUnread(root, path, "drop-ins must end in .yaml, and lie in config.d itself")
		}
	}
	return files
}

// noteMisnamedConfigs notes the files that look as if they were meant to be the default config file or its drop-in folder.
func (l *loader) noteMisnamedConfigs(root hostfs.Root) {
	dir := filepath.Dir(defaultFile)
	for _, path := range append(root.Match(dir+"/*"), root.Match(dir+".*")...) {
		name := filepath.Base(path)
		// The site's own checks are read by package preflight.
		isRead := path == defaultFile || name == dropInDir || path == dir+"/checks.d"
		if !isRead && !strings.Contains(name, "example") && settingsName.MatchString(name) {
			l.noteUnread(root, path, "settings go in "+defaultFile+", or in "+dropInDir+"/*.yaml beside it")
		}
	}
}

// warnOfUnread warns of each unread file that no setting names. A token file or a kubeconfig may lie among the config files.
func (l *loader) warnOfUnread() {
	named := slices.Collect(maps.Keys(l.named))
	for _, file := range slices.Sorted(maps.Keys(l.unread)) {
		if !slices.ContainsFunc(named, func(path string) bool { return strings.HasPrefix(path+"/", file+"/") }) {
			l.settings.warn("%s", l.unread[file])
		}
	}
}

// warnOfMisreads looks in a key's value for unfilled variables, and for a setting such as "cleanup: never" that a wrong indent
// has made a label. It quotes no value, since any may be a secret.
func (l *loader) warnOfMisreads(file, key string, node *yaml.Node) {
	// The command and the node name may hold $(hostname), and report their own placeholders.
	if key != "joinCommand" && key != "nodeName" && node.Kind == yaml.ScalarNode && unfilled.MatchString(node.Value) {
		l.settings.warn("%s: line %d: a value of %s looks like a variable that was never filled in; nodegate uses it as it stands", file, node.Line, key)
	}
	for i, child := range node.Content {
		isName := node.Kind == yaml.MappingNode && i%2 == 0 && (key == "labels" || key == "env")
		if _, isKey := l.keys[child.Value]; isName && isKey && !slices.Contains(commonLabels, child.Value) {
			l.settings.warn("%s: line %d: %s is read as an entry of %s; if it is the setting of that name, take its indent away",
				file, child.Line, child.Value, key)
		}
		l.warnOfMisreads(file, key, child)
	}
}
