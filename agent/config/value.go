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
}

// text returns a setter that takes a scalar as it was typed. YAML would otherwise read 007 and 1.10 as numbers.
func text(into *string) func(value) error {
	return func(v value) error {
		if v.Kind != yaml.ScalarNode {
			return errors.New("needs a single value; put it in quotes if it starts with { or [")
		}
		*into = ""
		if v.Tag != nullTag {
			*into = strings.TrimSpace(v.Value)
		}
		return nil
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

var errTooMany = fmt.Errorf("is larger than the limit of %d entries", maxItems)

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
			if text(&raw)(v.child(item)) != nil {
				return errors.New("needs a list of plain values, with no space after a colon")
			}
			for part := range strings.SplitSeq(raw, ",") {
				if part = strings.TrimSpace(part); part != "" {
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
		var items []string
		if err := list(&items)(v); err != nil {
			return err
		}
		var name string
		for _, item := range items {
			key, val, ok := strings.Cut(item, "=")
			switch {
			case ok:
				name, into[key] = key, val
			case name == "":
				return fmt.Errorf("%s is not name=value", secret.Quote(item))
			default:
				// The comma was inside a value, as in NO_PROXY=a,b.
				into[name] += "," + item
			}
		}
		return nil
	}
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
