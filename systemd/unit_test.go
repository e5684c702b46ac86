package systemd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestUnitVerifies(t *testing.T) {
	dir := t.TempDir()
	args := []string{"verify", "--man=no"}
	for _, name := range []string{"nodegate.service", "nodegate-wait.service", "nodegate-health.service"} {
		unit, err := os.ReadFile(name)
		kit.Must(t, err)
		// systemd-analyze wants the program to exist.
		kit.Write(t, filepath.Join(dir, name), strings.ReplaceAll(string(unit), "/usr/local/bin/nodegate", kit.Program(t, "true")))
		args = append(args, filepath.Join(dir, name))
	}
	out, err := exec.Command(kit.Program(t, "systemd-analyze"), args...).CombinedOutput()
	if err != nil || strings.Contains(string(out), "nodegate") {
		t.Fatalf("%v\n%s", err, out)
	}
}
