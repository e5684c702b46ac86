package config

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/nodegate/nodegate/internal/secret"
)

// Key is one key of the config, as the tags of its field describe it.
type Key struct {
	// Name is such as "roles", "lease.token" or "registries.*.password".
	Name string
	// Secret says what the value is, if it is a "command", a "token" or a "password".
	Secret string
	// File is set if the value is a path. It says what lies there: a secret as above, a "kubeconfig", other "data" that a join
	// reads, an image "archive", or a "folder".
	File string
	// Credential is the name of the systemd credential that sets the key, if any.
	Credential string
	IsList     bool

	tag   reflect.StructTag
	field reflect.Value
}

// keysOf returns the keys of a tagged struct by name, each bound to its field. A nested struct is a section, whose keys take its name.
func keysOf(tagged reflect.Value, prefix string) map[string]Key {
	keys := map[string]Key{}
	for i := range tagged.NumField() {
		tag, field := tagged.Type().Field(i).Tag, tagged.Field(i)
		name := prefix + tag.Get("key")
		if name == prefix {
			continue
		}
		keys[name] = Key{name, tag.Get("secret"), tag.Get("file"), tag.Get("credential"), field.Kind() == reflect.Slice, tag, field}
		if keys[name].isSection() {
			maps.Copy(keys, keysOf(field, name+"."))
		}
	}
	return keys
}

// Keys returns every key and section of the config by name.
func Keys() map[string]Key {
	keys := keysOf(reflect.ValueOf(Settings{}), "")
	maps.Copy(keys, keysOf(reflect.ValueOf(Registry{}), "registries.*."))
	return keys
}

func (k Key) isSection() bool { return k.field.Kind() == reflect.Struct }

var wordStart = regexp.MustCompile(`([a-z])\.?([A-Z])|([a-z])\.([a-z])`)

// Variable returns the key's environment variable, such as NODEGATE_LEASE_TOKEN_FILE, or "" if it has none.
func (k Key) Variable() string {
	if k.isSection() || strings.Contains(k.Name, "*") {
		return ""
	}
	return envPrefix + strings.ToUpper(wordStart.ReplaceAllString(k.Name, "${1}${3}_${2}${4}"))
}

// KeysBy returns the keys by another of their names, such as Key.Variable. It leaves out those that have none.
func KeysBy(name func(Key) string) map[string]Key {
	keys := map[string]Key{}
	for _, key := range Keys() {
		keys[name(key)] = key
	}
	delete(keys, "")
	return keys
}

// credentials holds the key that each systemd credential sets.
var credentials = KeysBy(func(k Key) string { return k.Credential })

// variables holds the key that each environment variable sets.
var variables = KeysBy(Key.Variable)

func unknownKey(name string, known map[string]Key) error {
	return fmt.Errorf("unknown key %s; the nearest known key is %q", secret.Quote(name), nearest(name, known))
}

// nearest returns the known word that is most like a misspelt one.
func nearest(word string, known map[string]Key) string {
	word = strings.ToLower(word[:min(len(word), 100)])
	distance := func(to string) int {
		to = strings.ToLower(to)
		d := levenshtein.ComputeDistance(word, to)
		if strings.Contains(to, word) {
			// Favour a key that contains the word: "command" means joinCommand, although it is many edits away.
			return d / 4
		}
		return d
	}
	return slices.MinFunc(slices.Sorted(maps.Keys(known)), func(a, b string) int { return distance(a) - distance(b) })
}
