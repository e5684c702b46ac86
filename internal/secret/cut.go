package secret

import (
	"regexp"
	"strconv"
	"strings"
)

// Excerpt returns the start of a text on one line, redacted, and cut to about size bytes.
// It cuts only between words. A secret that the caller does not know thus stays whole, and the log can still mask it.
func Excerpt(text string, size int, known ...Value) string {
	// The rest of a long text cannot be shown, and would be slow to redact.
	text, long := cutBetweenWords(strings.Join(strings.Fields(text), " "), size+8<<10)
	text, cut := cutBetweenWords(Redact(text, known...), size)
	if cut || long {
		return text + "..."
	}
	return text
}

func cutBetweenWords(text string, size int) (start string, cut bool) {
	if len(text) <= size {
		return text, false
	}
	// Compact JSON and markup have no spaces, but no token has these other characters in it either.
	return text[:max(0, strings.LastIndexAny(text[:size+1], ` ",<>`))], true
}

var (
	longRun   = regexp.MustCompile(`[A-Za-z0-9]{20,}`)
	invisible = regexp.MustCompile(`[^\pL\pM\pN\pP\pS ]`)
)

// Quote returns a word of unparsed input, quoted and shortened for an error message.
// The word could be a misplaced token, so long runs of letters and digits are masked.
// A character that cannot be seen, such as a byte order mark, is written as an escape.
func Quote(word string) string {
	word = longRun.ReplaceAllString(Redact(word), Mask)
	if runes := []rune(word); len(runes) > 80 {
		word = string(runes[:80]) + "..."
	}
	return `"` + invisible.ReplaceAllStringFunc(word, func(char string) string { return strings.Trim(strconv.QuoteToASCII(char), `"`) }) + `"`
}
