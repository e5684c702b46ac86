package seal

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/internal/hostfs"
)

func parseYAML(raw []byte) (text string, documents []*yaml.Node, err error) {
	if text, err = hostfs.DecodeText(bytes.NewReader(raw)); err != nil {
		return "", nil, err
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return text, documents, nil
		} else if err != nil {
			return "", nil, err
		}
		documents = append(documents, document)
	}
}

func encodeYAML(document *yaml.Node) (string, error) {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(document), encoder.Close())
	return out.String(), err
}

// editYAML calls edit on each document of a text. edit drops keys from a map with drop, and reports any other change.
// The text comes back as it is if nothing has changed, or with an error.
func editYAML(tokens *knownTokens, text string, edit func(top *yaml.Node, drop func(from *yaml.Node, keys ...string)) bool) (string, error) {
	_, documents, err := parseYAML([]byte(text))
	if err != nil {
		return text, err
	}
	editor := configEditor{tokens: tokens, dropped: map[*yaml.Node]bool{}}
	drop := func(from *yaml.Node, keys ...string) {
		for _, key := range keys {
			if i := indexOf(from, key); i >= 0 {
				editor.changed, editor.dropped[from.Content[i+1]] = true, true
				from.Content = slices.Delete(from.Content, i, i+2)
			}
		}
	}
	written := make([]string, len(documents))
	for i, document := range documents {
		editor.changed = edit(document.Content[0], drop) || editor.changed
		editor.prepareForWriting(document)
		if written[i], err = encodeYAML(document); err != nil {
			return text, err
		}
	}
	if !editor.changed {
		return text, nil
	}
	return strings.Join(written, "---\n"), nil
}

// indexOf returns the place of a key in a map's content, or -1.
func indexOf(mapping *yaml.Node, key string) int {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// lookUp returns the value of a key, or an empty node.
func lookUp(mapping *yaml.Node, key string) *yaml.Node {
	if i := indexOf(mapping, key); i >= 0 {
		return withoutAlias(mapping.Content[i+1])
	}
	return new(yaml.Node)
}

func valuesOf(mapping *yaml.Node) (values []*yaml.Node) {
	for i := 1; i < len(mapping.Content); i += 2 {
		values = append(values, withoutAlias(mapping.Content[i]))
	}
	return values
}

func withoutAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
