package systemd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/nodegate/nodegate/internal/testkit"
)

func TestUnitVerifies(t *testing.T) {
	unit, err := os.ReadFile("nodegate.service")
	kit.Must(t, err)
	// systemd-analyze wants the program to exist.
	path := filepath.Join(t.TempDir(), "nodegate.service")
	kit.Write(t, path, strings.Replace(string(unit), "/usr/local/bin/nodegate", kit.Program(t, "true"), 1))
	out, err := exec.Command(kit.Program(t, "systemd-analyze"), "verify", "--man=no", path).CombinedOutput()
	if err != nil || strings.Contains(string(out), "nodegate.service") {
		t.Fatalf("%v\n%s", err, out)
	}
}
