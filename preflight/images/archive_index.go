package images

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
)

const indexFile = "/var/cache/nodegate/archives.json"

// archiveIndex remembers what archives hold, so that a clone of a template does not decompress gigabytes again at its first boot.
// It may be used from several goroutines.
type archiveIndex struct {
	root hostfs.Root

	mu      sync.Mutex
	entries map[string]entry
	changed bool
}

// entry holds for as long as the file keeps its size and its time of change.
type entry struct {
	archiveContents
	Size    int64     `json:"size"`
	Changed time.Time `json:"changed"`
}

// indexes holds the one index of each host that this process works on, so that no archive is read twice in a run.
var indexes sync.Map

// indexOf returns a host's index. A saved one that is missing or damaged only means that the archives are read again.
func indexOf(root hostfs.Root) *archiveIndex {
	if index, ok := indexes.Load(root); ok {
		return index.(*archiveIndex)
	}
	index := &archiveIndex{root: root}
	defer indexes.Store(root, index)
	if json.Unmarshal([]byte(root.Text(indexFile)), &index.entries) != nil || index.entries == nil {
		index.entries = map[string]entry{}
	}
	return index
}

// read returns what an archive holds. It reads the archive only if it has changed since it was last read.
func (x *archiveIndex) read(ctx context.Context, file string) (archiveContents, error) {
	info, err := os.Stat(file)
	if err != nil {
		return archiveContents{}, err
	}
	x.mu.Lock()
	known, ok := x.entries[file]
	x.mu.Unlock()
	if ok && known.Size == info.Size() && known.Changed.Equal(info.ModTime()) {
		return known.archiveContents, nil
	}
	contents, err := readContents(ctx, file)
	if err == nil {
		x.note(file, contents)
	}
	return contents, err
}

// note records what a file holds that the caller has just written.
func (x *archiveIndex) note(file string, contents archiveContents) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if info, err := os.Stat(file); err == nil {
		x.entries[file], x.changed = entry{archiveContents: contents, Size: info.Size(), Changed: info.ModTime()}, true
	}
}

// save writes the index if it has changed, without the files that are gone. A failure costs only time, so none is reported.
func (x *archiveIndex) save() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.changed {
		return
	}
	maps.DeleteFunc(x.entries, func(file string, _ entry) bool {
		_, err := os.Stat(file)
		return err != nil
	})
	if raw, err := json.Marshal(x.entries); err == nil {
		x.changed = x.root.WriteFile(indexFile, raw, 0o644) != nil
	}
}
