package config

import (
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestReleasedKeys(t *testing.T) {
	var current []string
	for key := range Defaults(hostfs.Root{}).keys() {
		current = append(current, "key "+key, "variable "+variableFor(key))
	}
	for key := range registryKeys(new(Registry), new(string)) {
		current = append(current, "key registries.*."+key)
	}
	for name, key := range credentials {
		current = append(current, "credential "+name+" sets "+key)
	}
	kit.Released(t, "testdata/released.txt", current)
}
