package main

import (
	"encoding"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/cluster"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/agent/health"
	"github.com/nodegate/nodegate/agent/join"
	"github.com/nodegate/nodegate/agent/state"
	"github.com/nodegate/nodegate/agent/status"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/netcheck"
	"github.com/nodegate/nodegate/test/kit"
)

func TestReleasedCommandsAndFlags(t *testing.T) {
	var current []string
	root := newApp().rootCommand()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	all := verbs(root)
	all["nodegate"] = root
	for verb, cmd := range all {
		current = append(current, verb)
		for _, argument := range cmd.ValidArgs {
			current = append(current, verb+" "+argument)
		}
		current = append(current, acceptedFlags(verb, cmd)...)
	}
	kit.Released(t, "testdata/released-commands.txt", current)
}

// acceptedFlags lists each spelling of a command's flags, and whether it takes a value.
func acceptedFlags(verb string, cmd *cobra.Command) (lines []string) {
	add := func(f *pflag.Flag) {
		value := " VALUE"
		if f.NoOptDefVal != "" {
			value = ""
		}
		lines = append(lines, verb+" --"+f.Name+value)
		if f.Shorthand != "" {
			lines = append(lines, verb+" -"+f.Shorthand+value)
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	return lines
}

// resultTypes are what the commands print with -o json, and the saved state.
var resultTypes = map[string]reflect.Type{
	"join": reflect.TypeFor[join.Result](), "config": reflect.TypeFor[config.View](), "check": reflect.TypeFor[join.Report](),
	"clean": reflect.TypeFor[agent.Cleaned](), "pull": reflect.TypeFor[join.Staged](), "seal": reflect.TypeFor[agent.Sealed](),
	"leave": reflect.TypeFor[agent.Departure](), "doctor": reflect.TypeFor[health.Diagnosis](), "repair": reflect.TypeFor[repaired](),
	"status": reflect.TypeFor[status.Status](), "version": reflect.TypeFor[versionResult](),
	"lease-init": reflect.TypeFor[agent.LeaseSetup](), "lease-status": reflect.TypeFor[slotList](),
	"health": reflect.TypeFor[health.Report](), "fleet": reflect.TypeFor[fleet.View](), "remove": reflect.TypeFor[agent.Removal](),
	"move": reflect.TypeFor[agent.Move](), "report": reflect.TypeFor[fleet.Report](),
	"maintain":   reflect.TypeFor[cluster.Maintenance](),
	"netcheck":   reflect.TypeFor[netcheck.Report](),
	"state.json": reflect.TypeFor[state.State](), "template.json": reflect.TypeFor[state.Template](),
}

func TestReleasedJSONKeys(t *testing.T) {
	var current []string
	for name, result := range resultTypes {
		current = append(current, jsonKeys(name+" ", result)...)
	}
	kit.Released(t, "testdata/released-json.txt", current)
}

// jsonKeys lists the path and type of each value in a type's JSON, and the keys that are there even when they are empty.
func jsonKeys(path string, t reflect.Type) (lines []string) {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()), kind == reflect.String:
		return []string{path + " is a string"}
	case kind == reflect.Bool:
		return []string{path + " is a boolean"}
	case kind == reflect.Pointer:
		return jsonKeys(path, t.Elem())
	case kind == reflect.Slice:
		return jsonKeys(path+"[]", t.Elem())
	case kind == reflect.Map:
		return jsonKeys(path+".*", t.Elem())
	case kind != reflect.Struct:
		return []string{path + " is a number"}
	}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			lines = append(lines, jsonKeys(path, field.Type)...)
			continue
		}
		if name == "" {
			name = field.Name
		}
		if !field.IsExported() || name == "-" {
			continue
		}
		lines = append(lines, jsonKeys(path+"."+name, field.Type)...)
		if !strings.Contains(options, "omit") {
			lines = append(lines, path+"."+name+" is always there")
		}
	}
	return lines
}

func TestReleasedIDsAndExitCodes(t *testing.T) {
	var current []string
	for name, kind := range map[string]fault.Kind{
		"unexpected": fault.Unexpected, "usage": fault.Usage, "check": fault.Check,
		"refused": fault.Refused, "rejected": fault.Rejected, "timeout": fault.Timeout,
	} {
		current = append(current, fmt.Sprint("exit ", name, " ", int(fault.KindOf(fmt.Errorf("wrapped: %w", kind.New("", ""))))))
	}
	// The remedy for an unknown check lists the known ones.
	_, ids, _ := strings.Cut(fault.RemedyOf((&preflight.Subject{Ignore: []string{"?"}}).Validate()), ": ")
	for id := range strings.SplitSeq(strings.TrimSuffix(ids, "."), ", ") {
		current = append(current, "check "+id)
	}
	for _, id := range findingIDs(t) {
		current = append(current, "finding "+id)
	}
	kit.Released(t, "testdata/released-ids.txt", current)
}

// findingIDs returns the ids in the manual's tables of findings that the code which diagnoses still has as strings.
func findingIDs(t *testing.T) (ids []string) {
	var source strings.Builder
	kit.Must(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		raw, err := os.ReadFile(path)
		if text := string(raw); strings.Contains(text, "var Symptoms") || strings.Contains(text, "Finding{") {
			source.WriteString(text)
		}
		return err
	}))
	fromLogs, err := os.ReadFile("../../docs/reasons/node.md")
	kit.Must(t, err)
	others, err := os.ReadFile("../../docs/reasons/health.md")
	kit.Must(t, err)
	for _, firstCell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(string(fromLogs)+string(others), -1) {
		for _, id := range regexp.MustCompile(`[a-z][a-z0-9-]+`).FindAllString(firstCell, -1) {
			if strings.Contains(firstCell, "`"+id+"`") && strings.Contains(source.String(), `"`+id+`"`) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
