package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/test/kit"
)

func TestAFailureIsOneJSONDocument(t *testing.T) {
	defer func(original *os.File) { os.Stdout = original }(os.Stdout)
	type result struct {
		Reason string `json:"reason"`
	}
	cause := fault.Check.New("disk-full", "no room for <%s>", password).Fix("Make room.")
	want := failure{Reason: "disk-full", Message: "no room for <" + secret.Mask + ">", Remedy: "Make room.", ExitCode: 3}
	for name, c := range map[string]struct {
		command func(*app) error
		reason  string
	}{
		"with no result":    {func(*app) error { return cause }, ""},
		"with a nil result": {func(a *app) error { return showFailure(a, (*result)(nil), cause, nil) }, ""},
		"with a result":     {func(a *app) error { return showFailure(a, result{"a {sentence}"}, cause, nil) }, "a {sentence}"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
			kit.Must(t, err)
			defer out.Close()
			os.Stdout = out
			a := &app{output: "json", format: &logFormat{secrets: []secret.Value{password}}}
			if err := a.showError(c.command(a)); fault.KindOf(err) != fault.Check {
				t.Errorf("the exit code was lost: %v", err)
			}
			printed, err := os.ReadFile(out.Name())
			kit.Must(t, err)
			var got struct {
				result
				Error failure `json:"error"`
			}
			kit.Must(t, json.Unmarshal(printed, &got))
			if got.Error != want || got.Reason != c.reason || strings.Contains(string(printed), password) {
				t.Errorf("want %+v beside the reason %q, got %s", want, c.reason, printed)
			}
		})
	}
}
