package config

import (
	"cmp"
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
//
// YAML's own decoding into a struct is not used, since its errors name Go types rather than keys, and quote the start of
// a value that may be a token. It also cannot clear a key, or merge the entries of a registry, from a later file.
type value struct {
	*yaml.Node
	// A relative path in the value starts from dir, and any path is placed under root.
	dir  string
	root hostfs.Root
	// named collects the paths that values name.
	named map[string]bool
}

const (
	nullTag  = "!!null"
	maxItems = 5000
)

var errTooMany = fmt.Errorf("is larger than the limit of %d entries", maxItems)

// assign parses the value into a key's field. Maps merge across sources; everything else is replaced.
func (v value) assign(key Key) (err error) {
	switch into := key.field.Addr().Interface().(type) {
	case *map[string]string:
		return v.addPairs(*into)
	case *[]string:
		*into, err = v.list()
		for i := 0; key.File != "" && err == nil && i < len(*into); i++ {
			(*into)[i], err = v.path((*into)[i])
		}
		return err
	}
	text, err := v.text()
	if key.tag.Get("list") == "joined" {
		var items []string
		items, err = v.list()
		text = strings.Join(items, ",")
	} else if key.Secret == "command" && v.Kind == yaml.SequenceNode {
		text, err = CommandText(v.Node), nil
	}
	if err == nil && key.File != "" {
		text, err = v.path(text)
	}
	if err != nil {
		return err
	}
	return key.setText(text)
}

// switchWords are true and false, with the words that YAML 1.1 and Ansible use for them.
var switchWords = map[string]bool{"true": true, "yes": true, "on": true, "1": true, "false": false, "no": false, "off": false, "0": false}

// setText parses a single value into the key's field.
func (k Key) setText(text string) error {
	switch into := k.field.Addr().Interface().(type) {
	case *bool:
		var known bool
		if *into, known = switchWords[strings.ToLower(text)]; !known {
			return fmt.Errorf("%s is not one of true, false", secret.Quote(text))
		}
	case *time.Duration:
		least, _ := time.ParseDuration(k.tag.Get("least"))
		var err error
		if *into, err = time.ParseDuration(text); err != nil {
			return fmt.Errorf("%s is not a duration with a unit, such as 30s or 10m", secret.Quote(text))
		}
		if *into < least {
			return fmt.Errorf("%s is below the least value, %s", *into, least)
		}
	default:
		if choices := k.tag.Get("oneOf"); choices != "" {
			if text = strings.ToLower(text); !slices.Contains(strings.Split(choices, ", "), text) {
				return fmt.Errorf("%s is not one of %s", secret.Quote(text), choices)
			}
		}
		if k.Secret == "command" && text == "" {
			return errors.New("the join command is empty")
		}
		k.field.SetString(text)
	}
	return nil
}

// CommandText returns the value of joinCommand as the command parser takes it. cloud-init's list form is put in YAML's flow style.
func CommandText(node *yaml.Node) string {
	if node.Kind != yaml.SequenceNode {
		return node.Value
	}
	flow := *node
	flow.Style = yaml.FlowStyle
	// A node that was just parsed can be written again.
	out, _ := yaml.Marshal(&flow)
	return string(out)
}

// text returns a scalar as it was typed. YAML would otherwise read 007 and 1.10 as numbers.
func (v value) text() (string, error) {
	switch {
	case v.Kind != yaml.ScalarNode:
		return "", errors.New("needs a single value; put it in quotes if it starts with { or [")
	case v.Tag == nullTag:
		return "", nil
	case strings.HasPrefix(v.Tag, "!") && !strings.HasPrefix(v.Tag, "!!"):
		return "", errors.New("starts with !, which YAML reads as a tag for another program; give the plain value, in quotes")
	}
	text := strings.TrimSpace(v.Value)
	if v.Style == 0 {
		text, _ = unquote(text, typographicQuotes)
	}
	return text, nil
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

// path resolves a path that the value names. "-", which means standard input, stays as it is.
func (v value) path(name string) (string, error) {
	if name == "" || name == "-" {
		return name, nil
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(v.dir, name)
	}
	full, err := v.root.Path(name)
	v.named[full] = true
	return full, err
}

// list takes a YAML list, or one value with commas.
func (v value) list() ([]string, error) {
	nodes := []*yaml.Node{v.Node}
	if v.Kind == yaml.SequenceNode {
		nodes = v.Content
	}
	var items []string
	for _, node := range nodes {
		if v.child(node).Kind != yaml.ScalarNode {
			return nil, errors.New("needs a list of plain values, with no space after a colon")
		}
		text, err := v.child(node).text()
		if err != nil {
			return nil, err
		}
		// Empty parts count towards the limit too, since YAML aliases can make a small file expand hugely.
		for part := range strings.SplitSeq(text, ",") {
			if items = append(items, strings.TrimSpace(part)); len(items) > maxItems {
				return nil, errTooMany
			}
		}
	}
	return slices.DeleteFunc(items, func(item string) bool { return item == "" }), nil
}

// addPairs takes a YAML map, or a list of name=value, and adds it to into.
func (v value) addPairs(into map[string]string) error {
	if v.Kind == yaml.MappingNode {
		return v.entries(func(name string, v value) (err error) {
			into[name], err = v.text()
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
		items, err := v.child(line).list()
		if count += len(items); count > maxItems || len(lines) > maxItems {
			return errTooMany
		}
		if err := cmp.Or(err, joinPairs(into, items)); err != nil {
			return err
		}
	}
	return nil
}

// joinPairs adds items of the form name=value to into. The items come from a text that was split at commas, so an item
// with no "=", or within quotes, continues the value before it, as in NO_PROXY=a,b. Quotes around a value are removed.
func joinPairs(into map[string]string, items []string) error {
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
