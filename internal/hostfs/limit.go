package hostfs

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/docker/go-units"
)

// This file reads no more than a stated size, and says so when there is more.

// ErrTooLarge is wrapped by every error about input that is past its limit.
var ErrTooLarge = errors.New("larger than the limit")

// TooLarge returns an error that wraps ErrTooLarge and names the limit.
func TooLarge(size int64) error {
	return fmt.Errorf("%w of %s", ErrTooLarge, units.CustomSize("%.4g %s", float64(size), 1024, []string{"bytes", "KiB", "MiB"}))
}

// ReadAtMost reads a stream of up to size bytes. For a longer one it returns an error and no content,
// so that no caller can act on a part.
func ReadAtMost(r io.Reader, size int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, size+1))
	if int64(len(content)) > size {
		return nil, TooLarge(size)
	}
	return content, err
}

// ReadFileAtMost reads a file of up to size bytes, as ReadAtMost does.
func ReadFileAtMost(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAtMost(file, size)
	if errors.Is(err, ErrTooLarge) {
		return nil, fmt.Errorf("%s is %w", path, err)
	}
	return content, err
}
