package compat

import (
	"go/types"
	"strings"
	"testing"
)

// TestLayout holds the product to the sizes that docs/architecture.md promises.
func TestLayout(t *testing.T) {
	product := productPackages(t)
	if len(product) > 40 {
		t.Errorf("the product has %d packages", len(product))
	}
	for _, p := range product {
		ours := 0
		for _, imported := range p.Types.Imports() {
			if strings.HasPrefix(imported.Path(), module) {
				ours++
			}
		}
		if ours > 20 {
			t.Errorf("%s imports %d of our packages", p.PkgPath, ours)
		}
		for _, name := range p.Types.Scope().Names() {
			if named, ok := p.Types.Scope().Lookup(name).Type().(*types.Named); ok && named.Obj().Name() == name && named.NumMethods() > 25 {
				t.Errorf("%s.%s has %d methods", p.PkgPath, name, named.NumMethods())
			}
		}
	}
}
