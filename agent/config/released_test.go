package config

import (
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestReleasedKeys(t *testing.T) {
	var current []string
	for name, key := range Keys() {
		if !key.isSection() {
			current = append(current, "key "+name)
		}
	}
	for name := range KeysBy(Key.Variable) {
		current = append(current, "variable "+name)
	}
	for name, key := range credentials {
		current = append(current, "credential "+name+" sets "+key.Name)
	}
	kit.Released(t, "testdata/released.txt", current)
}
