package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// readImageFiles reads the image lists and the checksums, and checks that the archives exist.
func (l *loader) readImageFiles() error {
	s := l.settings
	for _, path := range s.ImageLists {
		if err := readImageList(s, path); err != nil {
			return fmt.Errorf("imageLists: %w", err)
		}
	}
	published := map[string][]string{}
	for _, path := range s.ChecksumFiles {
		if err := readChecksums(path, published); err != nil {
			return fmt.Errorf("imageChecksums: %w", err)
		}
	}
	if len(s.ChecksumFiles) > 0 && len(s.ImageArchives) == 0 {
		s.warn("imageChecksums is not used, since imageArchives is empty")
	}
	s.ArchiveChecksums = map[string]string{}
	for i, item := range s.ImageArchives {
		path, sum, inline := strings.Cut(item, "@sha256:")
		sum = strings.ToLower(sum)
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("imageArchives: %w", err)
		}
		listed := published[filepath.Base(path)]
		switch {
		case inline && !checksumForm.MatchString(sum):
			return fmt.Errorf("imageArchives: the checksum of %s is not 64 hex digits", path)
		case inline:
		case len(listed) == 1:
			sum = listed[0]
		case len(listed) > 1:
			return fmt.Errorf("imageChecksums: %s has more than one checksum; write the right one after the archive's path, as @sha256:HEX", path)
		case len(s.ChecksumFiles) > 0:
			s.warn("imageChecksums has no line for %s, so its checksum is not verified", filepath.Base(path))
		}
		s.ImageArchives[i], s.ArchiveChecksums[path] = path, sum
	}
	return nil
}

// readImageList reads a file such as rancher-images.txt: one image on a line, with comments.
func readImageList(s *Settings, path string) error {
	text, err := readDownload(path)
	if err != nil {
		return err
	}
	seen, named := map[string]bool{}, false
	for _, image := range s.Images {
		seen[image] = true
	}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		image := strings.Trim(strings.TrimSpace(line), `"'`)
		named = named || image != ""
		if image == "" || seen[image] {
			continue
		}
		if _, err := reference.ParseNormalizedNamed(image); err != nil {
			return fmt.Errorf("%s: line %d: %s is not an image: %w", path, i+1, secret.Quote(image), err)
		}
		if !strings.ContainsAny(image, "/:@") {
			s.warn("%s: line %d: %s is read as the image %s:latest; if it is a heading, start it with #", path, i+1, secret.Quote(image), image)
		}
		seen[image] = true
		s.Images = append(s.Images, image)
		if len(s.Images) > maxItems {
			return fmt.Errorf("%s %w", path, errTooMany)
		}
	}
	if !named {
		s.warn("%s holds only comments", path)
	}
	return nil
}

// readDownload reads a list that was published with a release.
func readDownload(path string) (string, error) {
	text, err := hostfs.ReadText(path)
	if err == nil && strings.TrimSpace(text) == "" {
		err = fmt.Errorf("%s is empty; its download may have failed", path)
	}
	return text, err
}

// checksumLines are the forms of sha256sum, and of "sha256sum --tag", BSD's sha256 and OpenSSL.
var checksumLines = []*regexp.Regexp{
	regexp.MustCompile(`^\\?(?P<sum>[0-9a-fA-F]{64})\s+\*?(?P<file>.+)$`),
	regexp.MustCompile(`^\\?SHA(?:2-)?256 ?\((?P<file>.+)\) ?= ?(?P<sum>[0-9a-fA-F]{64})$`),
}

// parseChecksum returns the base name and the checksum on a line. The path may have been written on Windows.
func parseChecksum(line string) (name, sum string, ok bool) {
	for _, form := range checksumLines {
		if m := form.FindStringSubmatch(line); m != nil {
			file := m[form.SubexpIndex("file")]
			return file[strings.LastIndexAny(file, `/\`)+1:], strings.ToLower(m[form.SubexpIndex("sum")]), true
		}
	}
	return "", "", false
}

// readChecksums reads a file that sha256sum wrote, and adds its checksums to into, by the base name of each file.
func readChecksums(path string, into map[string][]string) error {
	text, err := readDownload(path)
	if err != nil {
		return err
	}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, sum, ok := parseChecksum(line)
		if !ok {
			return fmt.Errorf("%s: line %d is not a SHA-256 checksum and a file name, as sha256sum writes them: %s", path, i+1, secret.Quote(line))
		}
		if !slices.Contains(into[name], sum) {
			into[name] = append(into[name], sum)
		}
	}
	return nil
}
