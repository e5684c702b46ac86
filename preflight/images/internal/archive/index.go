package archive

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

// Index remembers what archives hold, so that a clone of a template does not decompress gigabytes again at its first boot.
// It may be used from several goroutines.
type Index struct {
	root hostfs.Root

	mu      sync.Mutex
	entries map[string]entry
	changed bool
}

// entry holds for as long as the file keeps its size and its time of change.
type entry struct {
	Contents
	Size    int64     `json:"size"`
	Changed time.Time `json:"changed"`
}

// indexes holds the one Index of each host that this process works on, so that no archive is read twice in a run.
var indexes sync.Map

// IndexOf returns a host's index. A saved one that is missing or damaged only means that the archives are read again.
func IndexOf(root hostfs.Root) *Index {
	if index, ok := indexes.Load(root); ok {
		return index.(*Index)
	}
	index := &Index{root: root}
	defer indexes.Store(root, index)
	if json.Unmarshal([]byte(root.Text(indexFile)), &index.entries) != nil || index.entries == nil {
		index.entries = map[string]entry{}
	}
	return index
}

// Read returns what an archive holds. It reads the archive only if it has changed since it was last read.
func (x *Index) Read(ctx context.Context, file string) (Contents, error) {
	info, err := os.Stat(file)
	if err != nil {
		return Contents{}, err
	}
	x.mu.Lock()
	known, ok := x.entries[file]
	x.mu.Unlock()
	if ok && known.Size == info.Size() && known.Changed.Equal(info.ModTime()) {
		return known.Contents, nil
	}
	contents, err := Read(ctx, file)
	if err == nil {
		x.Note(file, contents)
	}
	return contents, err
}

// Note records what a file holds that the caller has just written.
func (x *Index) Note(file string, contents Contents) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if info, err := os.Stat(file); err == nil {
		x.entries[file], x.changed = entry{Contents: contents, Size: info.Size(), Changed: info.ModTime()}, true
	}
}

// Save writes the index if it has changed, without the files that are gone. A failure costs only time, so none is reported.
func (x *Index) Save() {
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
