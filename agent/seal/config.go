package seal

import (
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nodegate/nodegate/agent/config"
)

var (
	configKeys = config.Keys()
	// nestedKeys holds the keys by the last part of their names, which is how they are known at any depth of a file.
	nestedKeys  = config.KeysBy(func(k config.Key) string { return k.Name[strings.LastIndex(k.Name, ".")+1:] })
	variables   = config.KeysBy(config.Key.Variable)
	credentials = config.KeysBy(func(k config.Key) string { return k.Credential })
	// fileRoles says how to read each kind of file that a key names.
	fileRoles = map[string]role{
		"command": asCommand, "token": asToken, "password": asPassword, "kubeconfig": asKubeconfig, "data": asNeeded, "archive": asExempt,
	}
)

// addFiles queues the files that a key's value names, if any. The keys that take a list also take one value with commas.
func (p *places) addFiles(from candidate, key config.Key, value string) {
	names := []string{value}
	if key.IsList {
		names = strings.Split(value, ",")
	}
	for _, name := range names {
		if r, ok := fileRoles[key.File]; ok {
			p.addNamed(from, name, r)
		}
	}
}

// addNamed queues a file that another one names.
func (p *places) addNamed(from candidate, name string, r role) {
	if name = namedBy(from, name); name != "" {
		p.add(name, r)
	}
}

// namedBy returns the path that a name in a file stands for, or "". A relative name starts from that file's folder.
func namedBy(from candidate, name string) string {
	switch name = strings.TrimSpace(name); {
	case name == "", name == "-":
		return ""
	case path.IsAbs(name):
		return name
	}
	return path.Join(path.Dir(from.name), name)
}

func hasOnlyOwnKeys(raw []byte) bool {
	_, documents, err := parseYAML(raw)
	for _, document := range documents {
		for pair := range slices.Chunk(document.Content[0].Content, 2) {
			if _, known := configKeys[pair[0].Value]; !known {
				return false
			}
		}
	}
	return err == nil
}

// judgeConfig takes the tokens out of a config file's settings and comments, and queues the files that it names.
func (f *finder) judgeConfig(c candidate, raw []byte) (verdict, error) {
	text, documents, err := parseYAML(raw)
	if err != nil {
		return verdict{}, err
	}
	editor := configEditor{places: &f.places, tokens: &f.tokens, file: c, dropped: map[*yaml.Node]bool{}}
	var kept []string
	for _, document := range documents {
		settings := document.Content[0]
		editor.dropTokens(settings, "")
		editor.prepareForWriting(document)
		if len(settings.Content) == 0 && settings.Value == "" {
			continue
		}
		out, err := encodeYAML(document)
		if err != nil {
			return verdict{}, err
		}
		kept = append(kept, out)
	}
	if !editor.changed && !f.tokens.edited(text, text, editor.passwords).holds {
		return verdict{}, nil
	}
	v := f.tokens.edited(text, strings.Join(kept, "---\n"), editor.passwords)
	// An empty config.yaml would let the unit start on a clone that has no settings yet, so it is deleted.
	// A file that is named by --config or by a link must go on existing.
	if len(kept) == 0 && c.name != f.places.config && strings.HasPrefix(c.name, configDir+"/") && !f.places.root.IsSymlink(c.name) {
		v.without = nil
	}
	return v, nil
}

// configEditor edits the YAML of one config file.
type configEditor struct {
	places  *places
	tokens  *knownTokens
	file    candidate
	changed bool
	// passwords are registry logins, which are no tokens whatever they look like.
	passwords []string
	dropped   map[*yaml.Node]bool
}

// dropTokens removes the entries of a map that hold a token. section is the top-level key above the map, if any.
func (e *configEditor) dropTokens(node *yaml.Node, section string) {
	if node.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		if e.entryHasToken(section, pair[0].Value, pair[1]) {
			e.changed, e.dropped[pair[1]] = true, true
			continue
		}
		if section == "" {
			e.dropTokens(pair[1], pair[0].Value)
		} else {
			e.dropTokens(pair[1], section)
		}
		kept = append(kept, pair...)
	}
	node.Content = kept
}

func (e *configEditor) entryHasToken(section, name string, value *yaml.Node) bool {
	value = withoutAlias(value)
	key, known := configKeys[name]
	if !known {
		key = nestedKeys[name]
	}
	switch {
	case value.Tag == "!!null":
	case e.dropped[value]:
		// An alias cannot stay without its anchor.
		return true
	case section == "env":
		return name == "CATTLE_TOKEN" && e.tokens.isToken(value.Value)
	case section == "labels":
	case key.File != "":
		for _, item := range append([]*yaml.Node{value}, value.Content...) {
			e.places.addFiles(e.file, key, item.Value)
		}
	case key.Secret == "token":
		return e.tokens.isToken(value.Value)
	case key.Secret == "password":
		e.passwords = append(e.passwords, value.Value)
	case key.Secret == "command":
		has, passwords := e.tokens.commandHasToken(config.CommandText(value))
		e.passwords = append(e.passwords, passwords...)
		return has
	}
	return false
}

// prepareForWriting drops each comment line that holds a token, often an old command,
// and writes out the value of each alias whose anchor was removed.
func (e *configEditor) prepareForWriting(node *yaml.Node) {
	for _, comment := range []*string{&node.HeadComment, &node.LineComment, &node.FootComment} {
		lines := slices.DeleteFunc(strings.Split(*comment, "\n"), e.tokens.isCommentWithToken)
		*comment = strings.Join(lines, "\n")
	}
	// The YAML library does not always write a folded block back with the same line breaks.
	if node.Style == yaml.FoldedStyle {
		node.Style = yaml.LiteralStyle
	}
	for i, child := range node.Content {
		// An alias in a list may outlive its anchor. With the value in its place, the last search sees the token.
		if child.Kind == yaml.AliasNode && e.dropped[child.Alias] {
			node.Content[i] = child.Alias
		}
		e.prepareForWriting(child)
	}
}
