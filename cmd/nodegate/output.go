package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// table lines up the text form of a result.
type table struct {
	text strings.Builder
	// preformatted is text that is printed as it is, after the rows.
	preformatted string
}

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = oneLine(cell)
	}
	t.text.WriteString(strings.TrimRight(strings.Join(cells, "\t"), "\t") + "\n")
}

// oneLine redacts a text and puts it on one line, so that a file name or a server's text cannot forge a row.
func oneLine(text string) string {
	return strings.NewReplacer("\n", " ", "\t", " ").Replace(secret.Redact(text))
}

// field adds a row of the form "name: value", unless the value is empty.
func (t *table) field(name, value string) {
	if value != "" {
		t.row(name+":", value)
	}
}

func (t *table) outcome(o *registration.Outcome) {
	if o == nil {
		return
	}
	answer := func(name string, a registration.Answer) {
		if a.Detail != "" {
			a.State += " (" + a.Detail + ")"
		}
		t.field(name, a.State)
	}
	answer("Registered", o.Registered)
	answer("Agent running", o.AgentRunning)
	answer("Kubelet healthy", o.KubeletHealthy)
	answer("Node exists", o.NodeExists)
	answer("Node Ready", o.NodeReady)
}

// show prints a result to standard output, in the format that -o asks for.
func show[T any](a *app, result T, asText func(*table)) error {
	var out bytes.Buffer
	if a.output == "json" {
		encoder := newEncoder(&out)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(result); err != nil {
			return err
		}
		return a.print(escapeControls(out.String()))
	}
	var t table
	asText(&t)
	if err := t.write(&out); err != nil {
		return err
	}
	return a.print(out.String())
}

// print writes a result to standard output. As a last guard, it masks the settings' tokens and long passwords.
// A short password could also be a word such as "rancher", and masking that would corrupt the names in the result.
func (a *app) print(text string) error {
	long := slices.DeleteFunc(slices.Clone(a.format.secrets), func(v secret.Value) bool { return len(v) < secret.Distinctive })
	a.printed = true
	_, err := os.Stdout.WriteString(secret.Hide(text, long...))
	return err
}

// escapeControls escapes the control characters that JSON allows in a string as they are, such as U+009B.
// A program reads the same values, and a terminal gets nothing to act on.
func escapeControls(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if secret.IsControl(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func (t *table) write(to io.Writer) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	if _, err := w.Write([]byte(t.text.String())); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(to, t.preformatted)
	return err
}

// writeNew writes a file that only its owner can read. It fails rather than replace a file that exists.
func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fault.Usage.New("file-not-written", "%w", err).Fix("Give a file that does not exist yet, in a directory that does.")
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Sync(), file.Close())
}
