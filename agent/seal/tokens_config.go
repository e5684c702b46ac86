package seal

import (
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// fileKeys are the config keys that name files, at any depth.
var fileKeys = map[string]role{
	"joinCommandFile": asCommand, "tokenFile": asToken, "apiTokenFile": asToken, "kubeconfig": asKubeconfig,
	"lease.tokenFile": asToken, "lease.kubeconfig": asKubeconfig,
	"caFile": asNeeded, "imageLists": asNeeded, "passwordFile": asPassword, "imageArchives": asExempt,
	"webhookTokenFile": asPassword, "report.webhookTokenFile": asPassword,
}

// addNamed queues a file that another one names.
func (f *Finder) addNamed(from candidate, name string, r role) {
	if name = namedBy(from, name); name != "" {
		f.add(name, r)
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

func (f *Finder) hasOnlyOwnKeys(raw []byte) bool {
	_, documents, err := parseYAML(raw)
	for _, document := range documents {
		for pair := range slices.Chunk(document.Content[0].Content, 2) {
			if !f.IsKey(pair[0].Value) {
				return false
			}
		}
	}
	return err == nil
}

// judgeConfig takes the tokens out of a config file's settings and comments, and queues the files that it names.
func (f *Finder) judgeConfig(c candidate, raw []byte) (verdict, error) {
	text, documents, err := parseYAML(raw)
	if err != nil {
		return verdict{}, err
	}
	editor := configEditor{Finder: f, file: c, dropped: map[*yaml.Node]bool{}}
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
	if !editor.changed && !f.edited(text, text, editor.passwords).holds {
		return verdict{}, nil
	}
	v := f.edited(text, strings.Join(kept, "---\n"), editor.passwords)
	// An empty config.yaml would let the unit start on a clone that has no settings yet, so it is deleted.
	// A file that is named by --config or by a link must go on existing.
	if len(kept) == 0 && c.name != f.Config && strings.HasPrefix(c.name, configDir+"/") && !f.Root.IsSymlink(c.name) {
		v.without = nil
	}
	return v, nil
}

// configEditor edits the YAML of one config file.
type configEditor struct {
	*Finder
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

func (e *configEditor) entryHasToken(section, key string, value *yaml.Node) bool {
	value = withoutAlias(value)
	switch r, namesFiles := fileKeys[key]; {
	case value.Tag == "!!null":
	case e.dropped[value]:
		// An alias cannot stay without its anchor.
		return true
	case section == "env":
		return key == "CATTLE_TOKEN" && e.isToken(value.Value)
	case section == "labels":
	case namesFiles:
		for _, item := range append([]*yaml.Node{value}, value.Content...) {
			e.addFiles(key, item.Value, r)
		}
	case key == "token", key == "apiToken", key == "lease.token":
		return e.isToken(value.Value)
	case key == "password":
		e.passwords = append(e.passwords, value.Value)
	case key == "joinCommand":
		has, passwords := e.commandHasToken(commandText(value))
		e.passwords = append(e.passwords, passwords...)
		return has
	}
	return false
}

// addFiles queues what a key names. The keys that take a list also take one value with commas.
func (e *configEditor) addFiles(key, value string, r role) {
	names := []string{value}
	if strings.HasPrefix(key, "image") {
		names = strings.Split(value, ",")
	}
	for _, name := range names {
		e.addNamed(e.file, name, r)
	}
}

// commandText gives a command in list form to the parser in YAML's flow style, as loading the config does.
func commandText(value *yaml.Node) string {
	if value.Kind != yaml.SequenceNode {
		return value.Value
	}
	flow := *value
	flow.Style = yaml.FlowStyle
	// A node that was just parsed can be written again.
	out, _ := yaml.Marshal(&flow)
	return string(out)
}

// prepareForWriting drops each comment line that holds a token, often an old command,
// and writes out the value of each alias whose anchor was removed.
func (e *configEditor) prepareForWriting(node *yaml.Node) {
	for _, comment := range []*string{&node.HeadComment, &node.LineComment, &node.FootComment} {
		lines := slices.DeleteFunc(strings.Split(*comment, "\n"), e.isCommentWithToken)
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
