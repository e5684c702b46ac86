package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/test/kit"
)

const (
	hostileName = "rancher\x1b[2J\r\x7f\u009b\u202e\u2028\nforged"
	password    = "a-long-registry-password"
)

func wantHarmless(t *testing.T, form, shown string) {
	t.Helper()
	kit.Contains(t, shown, "rancher", secret.Mask)
	if strings.ContainsFunc(shown, secret.IsControl) || strings.Contains(shown, password) || strings.Contains(shown, "\nforged") {
		t.Errorf("%s shows %q", form, shown)
	}
}

func TestResultsCannotDriveTheTerminal(t *testing.T) {
	defer func(original *os.File) { os.Stdout = original }(os.Stdout)
	for _, form := range []string{"text", "json"} {
		a, path := newApp(), filepath.Join(t.TempDir(), "out")
		a.output, a.format.secrets = form, []secret.Value{password, "rancher"}
		var err error
		os.Stdout, err = os.Create(path)
		kit.Must(t, err)
		result := []string{hostileName, password}
		kit.Must(t, errors.Join(show(a, result, func(t *table) { t.row(result...) }), os.Stdout.Close()))
		shown, err := os.ReadFile(path)
		kit.Must(t, err)
		wantHarmless(t, form, string(shown))
		if form == "json" && (json.Unmarshal(shown, &result) != nil || result[0] != hostileName) {
			t.Errorf("escaping changed the value: %s", shown)
		}
	}
}

func TestLogsCannotDriveTheTerminal(t *testing.T) {
	for _, style := range []string{"text", "json", "journal"} {
		a := newApp()
		var shown strings.Builder
		a.log.SetOutput(&shown)
		a.format.style, a.format.secrets = style, []secret.Value{password}
		a.report(fault.Check.New("hostile", "%s %s", hostileName, password).Fix(hostileName + password))
		wantHarmless(t, style, shown.String())
	}
}
