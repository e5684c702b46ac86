package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"

	kit "github.com/nodegate/nodegate/internal/testkit"
)

// subject matches the name that one of apidiff's messages is about, as in "Host.Paths: removed" or "(*Host).Has: removed".
var subject = regexp.MustCompile(`\w+`)

// incompatibilities compares a released public package with the current product.
// apidiff takes a type from another package by its name alone, so the internal types that show through are compared too.
func incompatibilities(released *types.Package, current map[string]*types.Package) (messages []string) {
	visible := visibleTypes{released: nil}
	for _, name := range released.Scope().Names() {
		visible.addObject(released.Scope().Lookup(name))
	}
	for old, names := range visible {
		if current[old.Path()] == nil {
			messages = append(messages, old.Path()+": the package was removed")
			continue
		}
		for _, change := range apidiff.Changes(old, current[old.Path()]).Changes {
			if !change.Compatible && (old == released || slices.Contains(names, subject.FindString(change.Message))) {
				messages = append(messages, old.Path()+": "+change.Message)
			}
		}
	}
	slices.Sort(messages)
	return messages
}

// visibleTypes holds, by package, the names of this module's types that an importer can reach.
type visibleTypes map[*types.Package][]string

func (v visibleTypes) addObject(object types.Object) {
	// An unexported embedded field still passes on its own exported fields and methods.
	if field, ok := object.(*types.Var); object.Exported() || ok && field.Embedded() {
		v.add(object.Type())
	}
}

func (v visibleTypes) add(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			v.add(argument)
		}
		pkg, name := t.Obj().Pkg(), t.Obj().Name()
		if pkg == nil || !strings.HasPrefix(pkg.Path(), module) || slices.Contains(v[pkg], name) {
			return
		}
		v[pkg] = append(v[pkg], name)
		v.add(t.Underlying())
		for method := range t.Methods() {
			v.addObject(method)
		}
	case *types.Struct:
		for field := range t.Fields() {
			v.addObject(field)
		}
	case *types.Interface:
		for method := range t.Methods() {
			v.addObject(method)
		}
	case *types.Signature:
		for _, variable := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			v.add(variable.Type())
		}
	case *types.Map:
		v.add(t.Key())
		v.add(t.Elem())
	case interface{ Elem() types.Type }:
		v.add(t.Elem())
	}
}

// toy is a product of two small packages, by import path.
type toy map[string]*types.Package

func (p toy) Import(path string) (*types.Package, error) { return p[path], nil }

// compile builds a toy from the sources of its internal and its public package, with "---" between them.
func compile(t *testing.T, sources string) toy {
	product, files := toy{}, token.NewFileSet()
	internal, public, _ := strings.Cut(sources, "---")
	for _, p := range [][2]string{{"internal/in", "package in;" + internal}, {"pub", `package pub; import "` + module + `internal/in";` + public}} {
		file, err := parser.ParseFile(files, "", p[1], 0)
		kit.Must(t, err)
		product[module+p[0]], err = (&types.Config{Importer: product}).Check(module+p[0], files, []*ast.File{file}, nil)
		kit.Must(t, err)
	}
	return product
}

func TestTheCheckTellsBreaksFromAdditions(t *testing.T) {
	const sources = `
		type Host struct { Paths []Path; cache *Cache }
		type Path struct { Name string }
		func (*Host) Has() bool { return true }
		type Cache struct { Size int }
		func Take() {}
		---
		const Code = 3
		type Options struct { DryRun bool }
		func Plan(h *in.Host) {}`
	released := decode(t, encode(t, compile(t, sources)[module+"pub"]), module+"pub")
	for _, c := range []struct{ from, to, want string }{
		{"DryRun bool", "DryRun, Force bool", ""},
		{"Name string", "Name, Kind string", ""},
		{"func Take", "func take", ""},
		{"Size int", "Size string", ""},
		{"func Plan", "func plan", "Plan: removed"},
		{"h *in.Host", "h *in.Host, force bool", "Plan: changed"},
		{"Code = 3", "Code = 4", "Code: value changed"},
		{"DryRun bool", "DryRun bool; Keep []string", "Options: old is comparable"},
		{"Has()", "has()", "(*Host).Has: removed"},
		{"Name string", "File string", "Path.Name: removed"},
	} {
		got := strings.Join(incompatibilities(released, compile(t, strings.Replace(sources, c.from, c.to, 1))), "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("from %q to %q: got %q, want %q", c.from, c.to, got, c.want)
		}
	}
	kit.Contains(t, strings.Join(incompatibilities(released, toy{}), "\n"), "pub: the package was removed")
}
