// Package compat checks that no reason id which was released is lost.
package compat

import (
	"go/constant"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/nodegate/nodegate/test/kit"
)

const module = "github.com/nodegate/nodegate/"

var (
	kebabCase = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)
	reasonRow = regexp.MustCompile("(?m)^\\| `([^`]+)` \\|")
)

// TestReasons requires that the product and the manual have the same reason ids, and that no released id is lost.
func TestReasons(t *testing.T) {
	used, documented := usedReasons(t), documentedReasons(t)
	for reason, place := range used {
		if !kebabCase.MatchString(reason) {
			t.Errorf("%s: the reason %q is not in kebab case", place, reason)
		}
		if documented[reason] == "" {
			t.Errorf("%s: the reason %q has no row in docs/reasons", place, reason)
		}
	}
	for reason, page := range documented {
		if used[reason] == "" {
			t.Errorf("%s has a row for %q, which the product does not use", page, reason)
		}
	}
	if !t.Failed() {
		kit.Released(t, "testdata/released-reasons.txt", slices.Collect(maps.Keys(used)))
	}
}

// productPackages loads every package outside test.
func productPackages(t *testing.T) []*packages.Package {
	mode := packages.NeedName | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Mode: mode, Context: t.Context()}, module+"...")
	kit.Must(t, err)
	return slices.DeleteFunc(loaded, func(p *packages.Package) bool { return strings.HasPrefix(p.PkgPath+"/", module+"test/") })
}

// usedReasons returns every constant of type fault.Reason in the product, with one place where it stands.
func usedReasons(t *testing.T) map[string]string {
	used := map[string]string{}
	for _, p := range productPackages(t) {
		for expr, tv := range p.TypesInfo.Types {
			if tv.Value != nil && tv.Type.String() == module+"internal/fault.Reason" && constant.StringVal(tv.Value) != "" {
				used[constant.StringVal(tv.Value)] = p.Fset.Position(expr.Pos()).String()
			}
		}
	}
	return used
}

// documentedReasons returns the first cell of every table row in docs/reasons, with its page.
func documentedReasons(t *testing.T) map[string]string {
	pages, err := filepath.Glob("../../docs/reasons/*.md")
	kit.Must(t, err)
	documented := map[string]string{}
	for _, page := range pages {
		raw, err := os.ReadFile(page)
		kit.Must(t, err)
		for _, row := range reasonRow.FindAllStringSubmatch(string(raw), -1) {
			if other := documented[row[1]]; other != "" {
				t.Errorf("%s and %s both have a row for %q", other, page, row[1])
			}
			documented[row[1]] = page
		}
	}
	return documented
}
