package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var noticeName = regexp.MustCompile(`(?i)^((un)?licen[cs]e|notice|copying|copyright|patents)([-_.].*)?$`)

// linkedPackage is what "go list" says of a package. Module is nil for the standard library, which is below Root.
type linkedPackage struct {
	Dir, Root string
	Module    *struct {
		Path, Version, Dir string
		Main               bool
	}
}

// notices returns the text of every licence and notice that covers a package in the binary. A module may keep code under
// another licence in a folder of its own, so each folder from the package up to its module is searched.
func notices(info *buildinfo.BuildInfo) ([]byte, error) {
	packages, err := linkedPackages(info)
	if err != nil {
		return nil, err
	}
	fileByTitle := map[string]string{}
	for _, p := range packages {
		owner, top := "The Go standard library "+info.GoVersion, p.Root
		if p.Module != nil {
			if p.Module.Main {
				continue
			}
			owner, top = p.Module.Path+" "+p.Module.Version, p.Module.Dir
		}
		files, err := noticesBetween(p.Dir, top)
		if err != nil {
			return nil, err
		}
		if len(files) == 0 {
			return nil, fmt.Errorf("%s has no licence file, so it cannot be released", owner)
		}
		for _, file := range files {
			fileByTitle[owner+": "+strings.TrimPrefix(file, top+"/")] = file
		}
	}

	out := bytes.NewBufferString("nodegate contains the following software. These are its licences and notices.\n")
	for _, title := range slices.Sorted(maps.Keys(fileByTitle)) {
		text, err := os.ReadFile(fileByTitle[title])
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(out, "\n==== %s ====\n\n%s", title, text)
	}
	return out.Bytes(), nil
}

// linkedPackages lists the packages of the binary's program, for the binary's architecture.
func linkedPackages(info *buildinfo.BuildInfo) (packages []linkedPackage, err error) {
	cmd := exec.Command("go", "list", "-deps", "-json=Dir,Root,Module", info.Path)
	cmd.Env, cmd.Stderr = os.Environ(), os.Stderr
	for _, setting := range info.Settings {
		if slices.Contains([]string{"GOOS", "GOARCH", "CGO_ENABLED"}, setting.Key) {
			cmd.Env = append(cmd.Env, setting.Key+"="+setting.Value)
		}
	}
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p linkedPackage
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// noticesBetween returns the licences and notices in dir and in each folder above it, up to and including top.
func noticesBetween(dir, top string) (files []string, err error) {
	for ; len(dir) >= len(top) && dir != "/"; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() && noticeName.MatchString(entry.Name()) && filepath.Ext(entry.Name()) != ".go" {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return files, nil
}
