package main

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// table lines up the text form of a result.
type table struct{ text strings.Builder }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = oneLine(cell)
	}
	t.text.WriteString(strings.TrimRight(strings.Join(cells, "\t"), "\t") + "\n")
}

// oneLine is for file names and server text, which are not ours.
func oneLine(text string) string {
	return strings.NewReplacer("\n", " ", "\t", " ").Replace(secret.Redact(text))
}

// field is a row that is left out when it has no value.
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
	answer("Node Ready", o.NodeReady)
}

// show prints a result to standard output, in the format that -o asks for.
func show[T any](a *app, result T, asText func(*table)) error {
	if a.output == "json" {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	var t table
	asText(&t)
	return t.write(os.Stdout)
}

func (t *table) write(to io.Writer) error {
	w := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	if _, err := w.Write([]byte(t.text.String())); err != nil {
		return err
	}
	return w.Flush()
}
