package kit

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// failures collects what would have failed a test.
type failures struct{ text string }

func (*failures) Helper()                             {}
func (f *failures) Fatalf(format string, args ...any) { f.text += fmt.Sprintf(format, args...) }

func TestRecordingAddsAndNeverDrops(t *testing.T) {
	t.Setenv("RECORD", "1")
	file := filepath.Join(t.TempDir(), "released.txt")
	Write(t, file, "old\n")
	Released(t, file, []string{"old", "new"})

	var failed failures
	Released(&failed, file, []string{"new", "newer"})
	Contains(t, failed.text, "\nold")
	if raw, _ := os.ReadFile(file); string(raw) != "new\nold\n" {
		t.Errorf("the list is %q", raw)
	}
}
