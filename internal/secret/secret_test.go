package secret

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestRedact(t *testing.T) {
	checksum := strings.Repeat("ab", 32)
	for text, want := range map[string]string{
		"login hunter22 failed":                         "login [redacted] failed",
		"via http://me:p@ss@proxy:3128/x":               "via http://me:[redacted]@proxy:3128/x",
		`msg="to wss://r with token starting with k7x"`: `msg="to wss://r with token starting with [redacted]"`,
		"t=" + strings.Repeat("k7", 27) + ";":           "t=[redacted];",
		"\x1b[2Jclear\r\n":                              "[2Jclear\n",
		"https://r:8443/a@b " + checksum:                "https://r:8443/a@b " + checksum,
	} {
		if got := Redact(text, "hunter22", ""); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestValueDoesNotPrint(t *testing.T) {
	holder := struct{ Token Value }{"hunter22"}
	if text := fmt.Sprintf("%v %+v %#v %s %q", holder, holder, holder, holder.Token, holder.Token); strings.Contains(text, "hunter22") {
		t.Fatal(text)
	}
}

const token = "w4q9zt7xkc2hvb6mn8dlp5rsg4fj9wz7tq2xk6cv8bh5mn4dl9ps7r"

// leaks reports whether text holds a distinctive piece of secret.
func leaks(text, secret string) bool {
	for i := 0; i+Distinctive <= len(secret); i++ {
		if strings.Contains(text, secret[i:i+Distinctive]) {
			return true
		}
	}
	return false
}

func TestTokensAreKnownByTheirShape(t *testing.T) {
	for _, text := range []string{
		token + " " + token, "\x1b[31m" + token + "\x1b[0m", `a\n` + token, "Bearer%20" + token, "a\r" + token,
		token[:27] + "\x00" + token[27:], "Authorization: Bearer " + token[:30], "eyJhbGc.eyJzdWI." + token[:30],
	} {
		if got := Redact(text); leaks(got, token) {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestKnownSecretsInOtherSpellings(t *testing.T) {
	const password = `p@ss "wörd"&/?>`
	texts := []string{url.QueryEscape(password), url.PathEscape(password), fmt.Sprintf("%q", password), token[:20], token[30:]}
	for _, user := range []string{"", "a:", "ab:", "abc:"} {
		for _, secret := range []string{password, token} {
			texts = append(texts, base64.StdEncoding.EncodeToString([]byte(user+secret)), base64.URLEncoding.EncodeToString([]byte(user+secret)))
		}
	}
	for _, text := range texts {
		// What stays is the encoded user name, and the padding.
		if got := Redact(text, password, token); !strings.Contains(got, Mask) || len(got) > len(Mask)+9 {
			t.Errorf("%q gave %q", text, got)
		}
	}
	if got := Redact(token[:25]+"\n"+token[25:], token); got != Mask+"\n"+Mask {
		t.Errorf("a wrapped token gave %q", got)
	}
}

func TestExcerptNeverSplitsASecret(t *testing.T) {
	const unknown, spaced = "s3cr3t-of/any.form", "correct horse battery"
	for size := range 120 {
		got := Excerpt("the header was "+unknown+`,"`+spaced+`" and `+token+" too", size, spaced)
		got = Redact(got, unknown)
		if strings.Contains(got, "s3") || strings.Contains(got, "corr") || strings.Contains(got, token[:3]) || len(got) > size+3 {
			t.Errorf("size %d gave %q", size, got)
		}
	}
	if got := Excerpt(" a\n\tb\u009b\u202e\xff ", 10); got != "a b\ufffd" {
		t.Errorf("got %q", got)
	}
}
