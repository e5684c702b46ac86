package kit

import (
	"os"
	"slices"
	"strings"
)

// Recording reports whether this run should add what is new to the lists of what has been released.
func Recording() bool { return os.Getenv("RECORD") == "1" }

// Released fails the test if a line of the file is not among the current ones. When recording, it then adds the current
// lines to the file. It never takes a line out, and never starts a file afresh.
func Released(t Failer, file string, current []string) {
	t.Helper()
	raw, err := os.ReadFile(file)
	Must(t, err)
	released := strings.Split(strings.TrimSpace(string(raw)), "\n")
	lost := slices.DeleteFunc(released, func(line string) bool { return slices.Contains(current, line) })
	if len(lost) > 0 {
		t.Fatalf("these were released, and must keep working (%s):\n%s", file, strings.Join(lost, "\n"))
	} else if Recording() {
		Write(t, file, strings.Join(slices.Compact(slices.Sorted(slices.Values(current))), "\n")+"\n")
	}
}
