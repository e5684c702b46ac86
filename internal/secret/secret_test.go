package secret

import (
	"fmt"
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
