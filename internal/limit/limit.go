// Package limit reads no more than a stated size, and says so when there is more.
package limit

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/docker/go-units"
)

// ErrTooLarge is in the error of input that is past its limit.
var ErrTooLarge = errors.New("larger than the limit")

// Exceeded is that error.
func Exceeded(size int64) error {
	return fmt.Errorf("%w of %s", ErrTooLarge, units.CustomSize("%.4g %s", float64(size), 1024, []string{"bytes", "KiB", "MiB"}))
}

// ReadAll returns nothing of a stream that is longer than size.
func ReadAll(r io.Reader, size int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, size+1))
	if int64(len(content)) > size {
		return nil, Exceeded(size)
	}
	return content, err
}

// ReadFile is ReadAll for a file.
func ReadFile(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file, size)
	if errors.Is(err, ErrTooLarge) {
		return nil, fmt.Errorf("%s is %w", path, err)
	}
	return content, err
}
