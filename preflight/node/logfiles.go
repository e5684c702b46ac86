package node

import (
	"io"
	"os"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/systemd"
)

// maxTail holds the output of a dozen starts of a kubelet.
const maxTail = 512 << 10

// LogTail returns the end of a log file, from no earlier than offset, or "" if it cannot be read.
// A file that is shorter than offset has been rotated, and is read from its start.
func LogTail(root hostfs.Root, name string, offset int64) string {
	info := stat(root, name)
	if info == nil {
		return ""
	}
	full, _ := root.Path(name)
	file, err := os.Open(full)
	if err != nil {
		return ""
	}
	defer file.Close()
	if offset > info.Size() {
		offset = 0
	}
	// One byte more than is kept shows whether the first line is whole.
	tail, _ := io.ReadAll(io.NewSectionReader(file, max(offset, info.Size()-maxTail-1), maxTail+1))
	return systemd.WholeLines(tail, maxTail)
}

// StaticPodLog returns the path of the newest log of one of RKE2's own pods, or "" if it has none.
func StaticPodLog(root hostfs.Root, name string) string {
	return newestFile(root, "/var/log/pods/kube-system_"+name+"-*/"+name+"/*.log")
}

func newestFile(root hostfs.Root, pattern string) (newest string) {
	var changed time.Time
	for _, log := range root.Glob(pattern) {
		if info := stat(root, log); info != nil && !info.ModTime().Before(changed) {
			newest, changed = log, info.ModTime()
		}
	}
	return newest
}

// stat returns nil for anything but a regular file, since opening a pipe would block.
func stat(root hostfs.Root, name string) os.FileInfo {
	full, err := root.Path(name)
	if err != nil {
		return nil
	}
	info, err := os.Stat(full)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return info
}
