package trial

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nearest returns dir if it exists, and otherwise the last path above it that does. That is where mkdir -p would begin.
func Nearest(dir string) string {
	for {
		if _, err := os.Lstat(dir); err == nil || dir == filepath.Dir(dir) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

// Write returns the error that making dir, or a file in it, would give. The file that it makes has no name.
func Write(dir string) error {
	dir = Nearest(dir)
	fd, err := unix.Open(dir, unix.O_WRONLY|unix.O_TMPFILE|unix.O_CLOEXEC, 0o600)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EISDIR):
		// The file system or the kernel has no nameless files.
		return unix.Access(dir, unix.W_OK)
	}
	return err
}

// inScratch calls do with an empty folder on the file system that dir has or would have, and then removes that folder.
func inScratch(dir string, do func(scratch string) error) error {
	scratch, err := os.MkdirTemp(Nearest(dir), ".nodegate-trial-")
	if err != nil {
		return untried(err)
	}
	defer os.RemoveAll(scratch)
	return do(scratch)
}

// Execute runs a new program in dir, which is a copy of the shell with nothing to do. It returns the kernel's refusal, if any.
func Execute(ctx context.Context, dir string) error {
	shell, err := os.ReadFile("/bin/sh")
	if err != nil {
		return untried(err)
	}
	return inScratch(dir, func(scratch string) error {
		// BusyBox goes by the name that it is called by.
		program := filepath.Join(scratch, "sh")
		// A child that another goroutine forked now would hold the file open for writing, and the kernel would not run it.
		syscall.ForkLock.RLock()
		err := os.WriteFile(program, shell, 0o700)
		syscall.ForkLock.RUnlock()
		if err != nil {
			return untried(err)
		}
		err = exec.CommandContext(ctx, program, "-c", ":").Run()
		if errors.Is(err, fs.ErrPermission) {
			return errors.Unwrap(err)
		} else if err != nil {
			return untried(err)
		}
		return nil
	})
}

// Overlay makes the two tests that containerd makes of its folder: entries must have their type, and an overlay with two
// lower layers must mount (containerd/containerd, overlayutils.Supported).
func Overlay(dir string) error {
	return inScratch(dir, func(scratch string) error {
		for _, name := range []string{"lower1", "lower2", "upper", "work", "merged"} {
			if err := os.Mkdir(filepath.Join(scratch, name), 0o700); err != nil {
				return untried(err)
			}
		}
		if lacksEntryTypes(scratch) {
			return errors.New("the file system has no d_type, as XFS that was made with ftype=0")
		}
		return Isolated(unix.CLONE_NEWNS, func() error {
			// The thread has a working directory of its own. Relative names keep odd characters of dir out of the options.
			if err := unix.Chdir(scratch); err != nil {
				return untried(err)
			}
			const layers = "lowerdir=lower2:lower1,upperdir=upper,workdir=work"
			// Unmounting syncs the whole file system below, unless the overlay is volatile, which takes Linux 5.10.
			err := unix.Mount("overlay", "merged", "overlay", 0, layers+",volatile")
			if errors.Is(err, unix.EINVAL) {
				err = unix.Mount("overlay", "merged", "overlay", 0, layers)
			}
			if err != nil {
				return fmt.Errorf("mounting an overlay: %w", err)
			}
			_ = unix.Unmount("merged", unix.MNT_DETACH)
			return nil
		})
	})
}

// lacksEntryTypes reads a folder's raw entries, because os.ReadDir makes up for a missing type.
func lacksEntryTypes(dir string) bool {
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	buffer := make([]byte, 4096)
	size, _ := unix.Getdents(int(file.Fd()), buffer)
	var entry unix.Dirent
	for at := 0; at < size; at += int(binary.NativeEndian.Uint16(buffer[at+int(unsafe.Offsetof(entry.Reclen)):])) {
		if buffer[at+int(unsafe.Offsetof(entry.Type))] == unix.DT_UNKNOWN {
			return true
		}
	}
	return false
}
