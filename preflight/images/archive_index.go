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

// ArchiveIndex remembers what archives hold, so that a clone of a template does not decompress gigabytes again at its first boot.
// It may be used from several goroutines.
type ArchiveIndex struct {
	root hostfs.Root

	mu      sync.Mutex
	entries map[string]entry
	changed bool
}

// entry holds for as long as the file keeps its size and its time of change.
type entry struct {
	ArchiveContents
	Size    int64     `json:"size"`
	Changed time.Time `json:"changed"`
}

// indexes holds the one Index of each host that this process works on, so that no archive is read twice in a run.
var indexes sync.Map

// IndexOf returns a host's index. A saved one that is missing or damaged only means that the archives are read again.
func IndexOf(root hostfs.Root) *ArchiveIndex {
	if index, ok := indexes.Load(root); ok {
		return index.(*ArchiveIndex)
	}
	index := &ArchiveIndex{root: root}
	defer indexes.Store(root, index)
	if json.Unmarshal([]byte(root.Text(indexFile)), &index.entries) != nil || index.entries == nil {
		index.entries = map[string]entry{}
	}
	return index
}

// Read returns what an archive holds. It reads the archive only if it has changed since it was last read.
func (x *ArchiveIndex) Read(ctx context.Context, file string) (ArchiveContents, error) {
	info, err := os.Stat(file)
	if err != nil {
		return ArchiveContents{}, err
	}
	x.mu.Lock()
	known, ok := x.entries[file]
	x.mu.Unlock()
	if ok && known.Size == info.Size() && known.Changed.Equal(info.ModTime()) {
		return known.ArchiveContents, nil
	}
	contents, err := ReadArchive(ctx, file)
	if err == nil {
		x.Note(file, contents)
	}
	return contents, err
}

// Note records what a file holds that the caller has just written.
func (x *ArchiveIndex) Note(file string, contents ArchiveContents) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if info, err := os.Stat(file); err == nil {
		x.entries[file], x.changed = entry{ArchiveContents: contents, Size: info.Size(), Changed: info.ModTime()}, true
	}
}

// Save writes the index if it has changed, without the files that are gone. A failure costs only time, so none is reported.
func (x *ArchiveIndex) Save() {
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
