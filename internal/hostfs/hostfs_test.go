package hostfs

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// linked returns a root whose symlinks lead inside it, out of it and nowhere.
func linked(t *testing.T) Root {
	t.Helper()
	root, err := At(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{"/usr/lib/unit.service", "/etc/passwd", "/data/deep/file"} {
		if err := root.WriteFile(file, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for link, target := range map[string]string{"/lib": "usr/lib", "/out": "/etc", "/up": "../../../etc", "/down": "/data/deep", "/nowhere": "/gone"} {
		if err := os.Symlink(target, root.Literal(link)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestPathsFollowSymlinksAsAChrootWould(t *testing.T) {
	plain := linked(t)
	scanning, forget := plain.Remember()
	defer forget()
	for _, dir := range []string{"/", "/lib", "/data", "/missing"} {
		scanning.Match(dir + "/*")
	}
	for path, exists := range map[string]bool{
		"/etc/passwd": true, "/lib/unit.service": true, "/out/passwd": true, "/up/passwd": true, "/down/../deep/file": true, "etc/passwd": true,
		"/out/hostname": false, "/nowhere": false, "/nowhere/file": false, "/missing/below/it": false, "/etc/passwd/below": false, "/down/../etc": false,
	} {
		want, _ := securejoin.SecureJoin(plain.dir, path)
		for _, root := range []Root{plain, scanning} {
			if got, err := root.Path(path); got != want || err != nil {
				t.Errorf("%s leads to %s, want %s: %v", path, got, want, err)
			}
			if _, err := root.ReadFile(path); root.Exists(path) != exists || exists != (err == nil) {
				t.Errorf("%s: Exists says %v, and reading it gave %v", path, root.Exists(path), err)
			}
		}
	}
}

func TestAScanListsADirectoryOnceAndThenForgetsIt(t *testing.T) {
	plain := linked(t)
	scanning, forget := plain.Remember()
	before := scanning.Match("/etc/*")
	if err := os.WriteFile(filepath.Join(plain.dir, "etc/new"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if during := scanning.Match("/etc/*"); !slices.Equal(during, before) || !plain.Exists("/etc/new") {
		t.Errorf("the scan saw %v and then %v", before, during)
	}
	forget()
	if after := scanning.Match("/etc/*"); len(after) != 2 || !scanning.Exists("/etc/new") {
		t.Errorf("after the scan its root still shows %v", after)
	}
}

func TestAListingThatFailedHidesNothing(t *testing.T) {
	seen := &listings{dirs: map[string]listing{"/private": {}, "/empty": {whole: true}}}
	if seen.lack("/private/file") || !seen.lack("/empty/dir/file") {
		t.Error("only a whole listing shows that a file is missing")
	}
}
