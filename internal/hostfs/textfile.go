package hostfs

import (
	"bytes"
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
	if err != nil || !utf8.Valid(raw) || bytes.IndexByte(raw, 0) >= 0 {
		return "", errors.New("not UTF-8 text; save it as UTF-8")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(raw)), nil
}
