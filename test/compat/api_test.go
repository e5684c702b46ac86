// Package compat checks that the exported Go API stays compatible with every earlier version of it.
//
// testdata holds the type information of each public package, so the check needs no git history.
// To record additions, run the test with RECORD=1. Recording refuses while anything is incompatible.
package compat

import (
	"bytes"
	"compress/gzip"
	"errors"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"

	kit "github.com/nodegate/nodegate/internal/testkit"
)

const module = "github.com/nodegate/nodegate/"

func TestReleasedGoAPI(t *testing.T) {
	current := loadProduct(t)
	baselines, err := filepath.Glob("testdata/*.gz")
	if err != nil || len(baselines) == 0 {
		t.Fatalf("testdata holds no baseline (%v); restore it from git", err)
	}
	var breaks []string
	for _, file := range baselines {
		path := module + strings.ReplaceAll(strings.TrimSuffix(filepath.Base(file), ".gz"), ".", "/")
		raw, err := os.ReadFile(file)
		kit.Must(t, err)
		breaks = append(breaks, incompatibilities(decode(t, raw, path), current)...)
	}
	if len(breaks) > 0 {
		slices.Sort(breaks)
		t.Fatalf("these changes break code that imports nodegate:\n%s", strings.Join(slices.Compact(breaks), "\n"))
	}
	if !kit.Recording() {
		return
	}
	for path, pkg := range current {
		if !isInternal(path) {
			name := strings.ReplaceAll(strings.TrimPrefix(path, module), "/", ".")
			kit.Write(t, "testdata/"+name+".gz", string(encode(t, pkg)))
		}
	}
}

// loadProduct returns the module's libraries by import path, without its programs and its tests.
func loadProduct(t *testing.T) map[string]*types.Package {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Context: t.Context()}, module+"...")
	kit.Must(t, err)
	product := map[string]*types.Package{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatal(p.Errors)
		}
		if p.Name != "main" && !strings.HasPrefix(p.PkgPath+"/", module+"test/") {
			product[p.PkgPath] = p.Types
		}
	}
	return product
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func encode(t *testing.T, pkg *types.Package) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	// An empty file set leaves out positions, so that moving code does not change the baseline.
	kit.Must(t, errors.Join(gcexportdata.Write(zipped, token.NewFileSet(), pkg), zipped.Close()))
	return out.Bytes()
}

func decode(t *testing.T, raw []byte, path string) *types.Package {
	unzipped, err := gzip.NewReader(bytes.NewReader(raw))
	kit.Must(t, err)
	pkg, err := gcexportdata.Read(unzipped, token.NewFileSet(), map[string]*types.Package{}, path)
	kit.Must(t, err)
	return pkg
}
