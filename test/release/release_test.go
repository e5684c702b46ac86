// Package release builds what "make dist" ships, and tests the files. The tests that install them are in test/engine.
package release

import (
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/nodegate/nodegate/test/internal/manual"
)

const version = "1.0.0+1.gabc1234"

// run runs a shell script in a folder, and returns its output.
func run(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func TestRelease(t *testing.T) {
	kit.Program(t, "gpg")
	emulator := kit.Program(t, "qemu-aarch64")
	repo, err := filepath.Abs("../..")
	kit.Must(t, err)
	dir := t.TempDir()
	t.Setenv("REPO", repo)
	t.Setenv("GNUPGHOME", dir+"/gnupg")
	t.Cleanup(func() { run(t, dir, "gpgconf --kill gpg-agent") })
	run(t, dir, `mkdir -m 700 gnupg; gpg --batch --passphrase '' --quick-generate-key release@example.test ed25519
		make -C "$REPO" dist VERSION=`+version+` DIST="$PWD/dist" BIN="$PWD/bin" SIGN_KEY=release@example.test LAPTOPS="darwin/arm64 windows/amd64"
		for arch in amd64 arm64; do mkdir $arch; tar -C $arch -xzf dist/*_linux_$arch.tar.gz; done`)
	tree := filepath.Join(dir, runtime.GOARCH)

	t.Run("the signature covers every file", func(t *testing.T) {
		out := run(t, dir+"/dist", "gpg --verify SHA256SUMS.asc SHA256SUMS; sha256sum --check SHA256SUMS")
		if kit.Contains(t, out, "Good signature"); strings.Count(out, ": OK") != 16 {
			t.Errorf("want five files for each Linux architecture, and three for each laptop:\n%s", out)
		}
	})

	t.Run("a build in another folder, later and with another umask, is the same", func(t *testing.T) {
		again := run(t, dir, `umask 077; cp -r "$REPO" copy; make -C copy dist VERSION=`+version+` ARCHES=`+runtime.GOARCH+` LAPTOPS=windows/amd64 >log 2>&1; cat copy/dist/SHA256SUMS`)
		kit.Contains(t, run(t, dir, "cat dist/SHA256SUMS"), slices.Collect(strings.Lines(again))...)
		kit.Contains(t, again, ".deb", ".rpm", ".tar.gz")
	})

	t.Run("the arm64 binary runs", func(t *testing.T) {
		kit.Write(t, dir+"/config.yaml", "roles: worker\njoinCommand: curl -fL https://127.0.0.1:1/system-agent-install.sh | sudo sh -s - --server https://127.0.0.1:1 --token abcdefghijkl")
		arm := emulator + " arm64/bin/nodegate "
		kit.Contains(t, run(t, dir, arm+"version; "+arm+"config --config config.yaml"), "nodegate "+version, "worker", "https://127.0.0.1:1")
	})

	t.Run("a laptop gets a program for its system, without the code that changes a host", func(t *testing.T) {
		for system, program := range map[string]string{"darwin": "nodegate", "windows": "nodegate.exe"} {
			run(t, dir, "mkdir "+system+"; tar -C "+system+" -xzf dist/*_"+system+"_*.tar.gz")
			info, err := buildinfo.ReadFile(filepath.Join(dir, system, program))
			kit.Must(t, err)
			if !slices.Contains(info.Settings, debug.BuildSetting{Key: "GOOS", Value: system}) || strings.Contains(info.String(), "nftables") {
				t.Errorf("the program for %s is:\n%s", system, info)
			}
		}
	})

	t.Run("the binary is static", func(t *testing.T) {
		binary, err := elf.Open(tree + "/bin/nodegate")
		kit.Must(t, err)
		defer binary.Close()
		if binary.Section(".interp") != nil {
			t.Error("it needs a dynamic loader")
		}
	})

	t.Run("the bill of materials and the notices name every module", func(t *testing.T) {
		info, err := buildinfo.ReadFile(tree + "/bin/nodegate")
		kit.Must(t, err)
		text, err := os.ReadFile(tree + "/share/doc/nodegate/sbom.cdx.json")
		kit.Must(t, err)
		var bill cdx.BOM
		kit.Must(t, json.Unmarshal(text, &bill))
		if strings.Contains(string(text), info.Main.Path) {
			t.Error("the bill points at the module's path, which nobody owns")
		}
		titles := run(t, tree, "grep '^==== ' share/doc/nodegate/THIRD-PARTY-NOTICES.txt")
		kit.Contains(t, titles, "The Go standard library", "NOTICE")
		for _, module := range info.Deps {
			if module.Replace != nil {
				module = module.Replace
			}
			kit.Contains(t, titles, module.Path+" ")
			if !slices.ContainsFunc(*bill.Components, func(c cdx.Component) bool { return c.Name == module.Path && c.Version == module.Version }) {
				t.Errorf("the bill lacks %s %s", module.Path, module.Version)
			}
		}
	})

	t.Run("the installed manual is whole", func(t *testing.T) {
		manual.CheckLinks(t, tree+"/share/doc/nodegate")
		kit.Contains(t, run(t, tree, "zcat share/man/man5/nodegate.yaml.5.gz; ls share/man/man8 lib/systemd/system share/bash-completion/completions"),
			".TH nodegate.yaml 5", "joinCommandFile", "nodegate-join.8.gz", "nodegate-health.service")
	})
}
