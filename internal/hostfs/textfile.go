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

// YAMLSlip looks for the usual invisible causes of a YAML syntax error, such as a tab, which parsers do not name and often
// put on the wrong line. It returns a sentence with the line and the remedy, or "".
func YAMLSlip(text string) string {
	for i, line := range strings.Split(text, "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("Line %d is indented with a tab. Use spaces.", i+1)
		case strings.Contains(line, ":\u00a0") || strings.HasPrefix(strings.TrimLeft(line, " -"), "\u00a0"):
			return fmt.Sprintf("Line %d has a no-break space, as text from a web page does. Type a plain one.", i+1)
		case strings.Contains(line, "\ufeff"):
			return fmt.Sprintf("Line %d has a byte order mark, as where two files were joined. Delete it.", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("Line %d is a Markdown fence. Delete it.", i+1)
		}
	}
	return ""
}
