package test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

// Nobody owns the module's path, so whoever registered it could serve any program from there.
func TestNothingPointsAtTheModulePath(t *testing.T) {
	t.Parallel()
	for _, start := range []string{"README.md", "CHANGELOG.md", "Makefile", "docs", "packaging", "systemd"} {
		kit.Must(t, filepath.WalkDir("../"+start, func(file string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || filepath.Ext(file) == ".go" {
				return err
			}
			text, err := os.ReadFile(file)
			for _, place := range []string{"github.com/nodegate", "github.com:nodegate", "githubusercontent.com/nodegate", "ghcr.io/nodegate"} {
				if strings.Contains(string(text), place) {
					t.Errorf("%s names %s", file, place)
				}
			}
			return err
		}))
	}
}

func TestBuildSaysWhichGoItNeeds(t *testing.T) {
	t.Parallel()
	const needed = "Go 1.21 or later"
	page, err := os.ReadFile("../docs/service.md")
	kit.Must(t, err)
	kit.Contains(t, string(page), needed)
	for version, enough := range map[string]bool{"go1.19.8": false, "go1.20": false, "go1.21.0": true, "go1.100.1": true} {
		cmd := exec.Command(kit.Program(t, "make"), "-C", "..", "toolchain", "GO_VERSION="+version)
		if out, err := cmd.CombinedOutput(); (err == nil) != enough || strings.Contains(string(out), needed) == enough {
			t.Errorf("%s: %v\n%s", version, err, out)
		}
	}
}
