package hostfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads text as editors and shells save it.

const maxSize = 1 << 20

// ErrNotText is the error for a file in another encoding, or one that is no text at all.
var ErrNotText = errors.New("not UTF-8 text; save it as UTF-8")

// ReadText returns the file's text as UTF-8 with Unix line ends.
func ReadText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := DecodeText(f)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// DecodeText returns a stream of up to 1 MiB as UTF-8 with Unix line ends. It takes UTF-8, or UTF-16 with a byte order mark.
func DecodeText(r io.Reader) (string, error) {
	raw, err := ReadAtMost(r, maxSize)
	if err != nil {
		return "", err
	}
	raw, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), raw)
	if err != nil {
		return "", ErrNotText
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(raw))
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("line %d is %w", i+1, ErrNotText)
		}
	}
	return text, nil
}
