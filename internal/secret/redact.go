package secret

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const (
	// shortest is the length below which a secret is not masked. It would match ordinary words, and so give itself away.
	shortest = 6
	// Distinctive is the length from which a secret, or a piece of one, cannot be in a text by chance.
	Distinctive = 16
	// rancherTokenLength is the length of a registration token, and of the secret half of an API token.
	rancherTokenLength = 54
)

var (
	longWord = regexp.MustCompile(`[A-Za-z0-9]{` + strconv.Itoa(Distinctive) + `,}`)
	// lowercaseRun takes an escape along if one comes first, since the escape's last letter is no part of the run.
	lowercaseRun = regexp.MustCompile(`(?:\x1b\[[0-9;]*[a-z]|\\[nrt]|%20)?([a-z0-9]+)`)

	// In each of these, the first group is the secret.
	secretShapes = []*regexp.Regexp{
		regexp.MustCompile(`://[^/:@\s]*:([^\s/]*)@`),
		// Rancher's agent logs its token whole, or the first half of it.
		regexp.MustCompile(`with token (?:starting with )?([^\s"]+)`),
		regexp.MustCompile(`\b(?:Bearer|Basic) ([\w+/=:.-]{20,})`),
		// The kubelet prints the spec of a container that fails to start, with its arguments and its environment.
		regexp.MustCompile(`Container(?:Common)?\{Name:[^,]*,Image:[^,]*,(.*)\} start failed`),
		// A service account's token, and the token of an RKE2 or K3s cluster.
		regexp.MustCompile(`\b(eyJ[\w-]+\.eyJ[\w.-]*|K10[0-9a-f]{64}::[^\s"']+)`),
	}
)

// Redact masks the known secrets and whatever looks like a secret. It also drops control characters,
// so that text from a server or a host cannot drive the terminal. Call it before cutting a text, or use Excerpt.
func Redact(text string, known ...Value) string {
	text = maskShapes(Hide(text, known...))
	if printable := strings.Map(dropControl, text); printable != text {
		// Dropping a character can join the two halves of a secret.
		return maskShapes(Hide(printable, known...))
	}
	return text
}

// IsControl reports whether a terminal would act on a character, or reorder text by it. Line feeds and tabs are harmless.
func IsControl(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

func dropControl(r rune) rune {
	if IsControl(r) {
		return -1
	}
	return r
}

// Hide masks the known secrets and changes nothing else. It finds a secret as it is, escaped for a URL or for JSON, or in
// base64. It also finds any distinctive piece of one, since a server or a log may have cut or wrapped the text already.
func Hide(text string, known ...Value) string {
	hidden := make(marks, len(text))
	pieces := map[string]bool{}
	// Most texts are sentences, with no word as long as a piece.
	mayHavePiece := longWord.MatchString(text)
	for _, v := range known {
		if len(v) < shortest {
			continue
		}
		for _, form := range spellings(string(v)) {
			hidden.markAll(text, form)
			if !mayHavePiece {
				continue
			}
			for _, run := range longWord.FindAllString(form, -1) {
				for i := 0; i+Distinctive <= len(run); i++ {
					pieces[run[i:i+Distinctive]] = true
				}
			}
		}
	}
	for i := 0; len(pieces) > 0 && i+Distinctive <= len(text); i++ {
		if pieces[text[i:i+Distinctive]] {
			hidden.mark(i, i+Distinctive)
		}
	}
	return hidden.apply(text)
}

// spellings returns the forms in which another program may quote a secret.
func spellings(plain string) []string {
	// A string can always be written as JSON.
	inJSON, _ := json.Marshal(plain)
	forms := []string{plain, url.QueryEscape(plain), url.PathEscape(plain)}
	for _, quoted := range []string{string(inJSON), strconv.Quote(plain)} {
		forms = append(forms, quoted[1:len(quoted)-1])
	}
	// Inside a longer text, such as "user:password", the secret may start at any of three places in a base64 group.
	// The characters at each end also depend on the neighbouring bytes, so they are left out.
	for offset := range 3 {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString([]byte(strings.Repeat(" ", offset) + plain))
			forms = append(forms, encoded[(offset*8+5)/6:(offset+len(plain))*8/6])
		}
	}
	return forms
}

func maskShapes(text string) string {
	hidden := make(marks, len(text))
	for _, shape := range secretShapes {
		for _, m := range shape.FindAllStringSubmatchIndex(text, -1) {
			hidden.mark(m[2], m[3])
		}
	}
	for _, m := range lowercaseRun.FindAllStringSubmatchIndex(text, -1) {
		if m[3]-m[2] == rancherTokenLength {
			hidden.mark(m[2], m[3])
		}
	}
	return hidden.apply(text)
}

// marks says which bytes of a text are secret. Marking first, and replacing last, lets secrets overlap.
type marks []bool

func (m marks) mark(from, to int) {
	for i := from; i < to; i++ {
		m[i] = true
	}
}

func (m marks) markAll(text, part string) {
	for from := 0; ; from += len(part) {
		i := strings.Index(text[from:], part)
		if i < 0 {
			return
		}
		from += i
		m.mark(from, from+len(part))
	}
}

// apply replaces each stretch of marked bytes with one Mask.
func (m marks) apply(text string) string {
	var out strings.Builder
	for i, secret := range m {
		if !secret {
			out.WriteByte(text[i])
		} else if i == 0 || !m[i-1] {
			out.WriteString(Mask)
		}
	}
	return out.String()
}
