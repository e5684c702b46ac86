package main

import (
	"encoding/json"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

// table lines up the text form of a result.
type table struct{ text strings.Builder }

func (t *table) row(cells ...string) {
	// File names and server text are not ours, and must stay on their line.
	for i, cell := range cells {
		cells[i] = strings.NewReplacer("\n", " ", "\t", " ").Replace(secret.Redact(cell))
	}
	t.text.WriteString(strings.TrimRight(strings.Join(cells, "\t"), "\t") + "\n")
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
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if _, err := w.Write([]byte(t.text.String())); err != nil {
		return err
	}
	return w.Flush()
}
