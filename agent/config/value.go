package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// value is one setting from one source. Variables and flags arrive as YAML scalars.
type value struct {
	*yaml.Node
	// A relative path in the value starts from dir, and any path is placed under root.
	dir  string
	root hostfs.Root
	// named collects the paths that values name.
	named map[string]bool
}

// text returns a setter that takes a scalar as it was typed. YAML would otherwise read 007 and 1.10 as numbers.
func text(into *string) func(value) error {
	return func(v value) error {
		if v.Kind != yaml.ScalarNode {
			return errors.New("needs a single value; put it in quotes if it starts with { or [")
		}
		if strings.HasPrefix(v.Tag, "!") && !strings.HasPrefix(v.Tag, "!!") {
			return errors.New("starts with !, which YAML reads as a tag for another program; give the plain value, in quotes")
		}
		*into = ""
		if v.Tag != nullTag {
			*into = strings.TrimSpace(v.Value)
		}
		if v.Style == 0 {
			*into, _ = unquote(*into, typographicQuotes)
		}
		return nil
	}
}

var (
	// typographicQuotes are what a word processor or a web page makes of plain quotes. To YAML they are part of the value.
	typographicQuotes = [][2]string{{"“", "”"}, {"‘", "’"}, {"„", "“"}, {"”", "”"}}
	anyQuotes         = append([][2]string{{`"`, `"`}, {"'", "'"}}, typographicQuotes...)
)

// unquote removes one pair of quotes that encloses the whole of text, and reports whether there was one.
func unquote(text string, quotes [][2]string) (string, bool) {
	for _, pair := range quotes {
		inner, opened := strings.CutPrefix(text, pair[0])
		inner, closed := strings.CutSuffix(inner, pair[1])
		if opened && closed && !strings.Contains(inner, pair[1]) {
			return inner, true
		}
	}
	return text, false
}

// addressList returns a setter that takes one address or several, and joins them with commas.
func addressList(into *string) func(value) error {
	return func(v value) error {
		var specs []string
		err := list(&specs)(v)
		*into = strings.Join(specs, ",")
		return err
	}
}

const nullTag = "!!null"

// filePath returns a setter that resolves a path. "-", which means standard input, stays as it is.
func filePath(into *string) func(value) error {
	return func(v value) error {
		if err := text(into)(v); err != nil || *into == "" || *into == "-" {
			return err
		}
		if !filepath.IsAbs(*into) {
			*into = filepath.Join(v.dir, *into)
		}
		var err error
		*into, err = v.root.Path(*into)
		v.named[*into] = true
		return err
	}
}

func filePaths(into *[]string) func(value) error {
	return func(v value) error {
		err := list(into)(v)
		for i := range *into {
			err = errors.Join(err, filePath(&(*into)[i])(v.child(&yaml.Node{Kind: yaml.ScalarNode, Value: (*into)[i]})))
		}
		return err
	}
}

func oneOf(into *string, choices ...string) func(value) error {
	return func(v value) error {
		if err := text(into)(v); err != nil {
			return err
		}
		*into = strings.ToLower(*into)
		if !slices.Contains(choices, *into) {
			return fmt.Errorf("%s is not one of %s", secret.Quote(*into), strings.Join(choices, ", "))
		}
		return nil
	}
}

// toggle reads true or false, and also the words that YAML 1.1 and Ansible use for them.
func toggle(into *bool) func(value) error {
	return func(v value) error {
		var word string
		if err := text(&word)(v); err != nil {
			return err
		}
		*into = slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(word))
		if !*into && !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(word)) {
			return fmt.Errorf("%s is not one of true, false", secret.Quote(word))
		}
		return nil
	}
}

func duration(into *time.Duration, least time.Duration) func(value) error {
	return func(v value) error {
		var raw string
		if err := text(&raw)(v); err != nil {
			return err
		}
		d, err := time.ParseDuration(raw)
		if err != nil {
			return fmt.Errorf("%s is not a duration with a unit, such as 30s or 10m", secret.Quote(raw))
		}
		if d < least {
			return fmt.Errorf("%s is below the least value, %s", d, least)
		}
		*into = d
		return nil
	}
}

const maxItems = 5000

var (
	errTooMany     = fmt.Errorf("is larger than the limit of %d entries", maxItems)
	errPlainValues = errors.New("needs a list of plain values, with no space after a colon")
)

// list returns a setter that takes a YAML list, or one value with commas.
func list(into *[]string) func(value) error {
	return func(v value) error {
		items := []*yaml.Node{v.Node}
		if v.Kind == yaml.SequenceNode {
			items = v.Content
		}
		*into = nil
		count := 0
		for _, item := range items {
			var raw string
			if v.child(item).Kind != yaml.ScalarNode {
				return errPlainValues
			}
			if err := text(&raw)(v.child(item)); err != nil {
				return err
			}
			for part := range strings.SplitSeq(raw, ",") {
				part = strings.TrimSpace(part)
				if part != "" {
					*into = append(*into, part)
				}
				// Check the limit at each part, even an empty one, since YAML aliases can make a small file expand hugely.
				count++
				if count > maxItems {
					return errTooMany
				}
			}
		}
		return nil
	}
}

// pairs returns a setter that takes a YAML map, or a list of name=value, and adds it to into.
func pairs(into map[string]string) func(value) error {
	return func(v value) error {
		if v.Kind == yaml.MappingNode {
			return v.entries(func(key string, v value) error {
				var item string
				err := text(&item)(v)
				into[key] = item
				return err
			})
		}
		// In a list with one item on each line, every item starts a pair. Elsewhere a comma may have split a value.
		lines := []*yaml.Node{v.Node}
		if v.Kind == yaml.SequenceNode && v.Style != yaml.FlowStyle {
			lines = v.Content
		}
		count := 0
		for _, line := range lines {
			var items []string
			if err := list(&items)(v.child(line)); err != nil {
				return err
			}
			count += len(items)
			if count > maxItems || len(lines) > maxItems {
				return errTooMany
			}
			if err := addPairs(into, items); err != nil {
				return err
			}
		}
		return nil
	}
}

// addPairs adds items of the form name=value to into. The items come from a text that was split at commas, so an item
// with no "=", or within quotes, continues the value before it, as in NO_PROXY=a,b. Quotes around a value are removed.
func addPairs(into map[string]string, items []string) error {
	var name, text string
	for _, item := range items {
		_, closed := unquote(text, anyQuotes)
		inQuotes := !closed && slices.ContainsFunc(anyQuotes, func(pair [2]string) bool { return strings.HasPrefix(text, pair[0]) })
		key, rest, isPair := strings.Cut(item, "=")
		switch {
		case isPair && !inQuotes:
			name, text = strings.TrimSpace(key), strings.TrimSpace(rest)
		case name == "":
			return fmt.Errorf("%s is not name=value", secret.Quote(item))
		default:
			text += "," + item
		}
		into[name], _ = unquote(text, anyQuotes)
	}
	return nil
}

// child returns a nested node as a value of the same file, following an alias.
func (v value) child(node *yaml.Node) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.Node = node
	return v
}

// entries calls visit for each entry of a YAML map, in order. It rejects a key that is given twice.
func (v value) entries(visit func(key string, v value) error) error {
	if v.Tag == nullTag {
		return nil
	}
	if v.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected lines of the form key: value", v.Line)
	}
	if len(v.Content) > 2*maxItems {
		return fmt.Errorf("line %d: %w", v.Line, errTooMany)
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(v.Content, 2) {
		key := pair[0]
		if line, ok := seen[key.Value]; ok {
			return fmt.Errorf("line %d: %s is already set on line %d", key.Line, secret.Quote(key.Value), line)
		}
		if key.Tag == "!!merge" {
			return fmt.Errorf("line %d: YAML's merge key << is not supported; write the entries out", key.Line)
		}
		seen[key.Value] = key.Line
		// Give the value its key's line number for error messages, since a nested value starts on a later line.
		node := *v.child(pair[1]).Node
		node.Line = key.Line
		if err := visit(key.Value, v.child(&node)); err != nil {
			return err
		}
	}
	return nil
}
