// Package manual reads the project's Markdown pages for tests.
package manual

import (
	"bytes"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/russross/blackfriday/v2"

	"github.com/nodegate/nodegate/test/kit"
)

// Page is what the tests need to know of one Markdown file.
type Page struct {
	// Links are the targets of its links, and Anchors the fragments that lead to its headings.
	Links   []string
	Anchors map[string]bool
	// Blocks are the texts of its fenced code blocks, by their language.
	Blocks map[string][]string
}

// GitHub drops these characters from a heading to make its anchor.
var notInAnchors = regexp.MustCompile(`[^\p{L}\p{N} _-]`)

// Read returns the README and the pages of the docs below root, by their paths.
func Read(t *testing.T, root string) map[string]Page {
	t.Helper()
	pages := map[string]Page{}
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		files, _ := filepath.Glob(filepath.Join(root, pattern))
		if len(files) == 0 {
			t.Fatalf("%s has no %s", root, pattern)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			kit.Must(t, err)
			pages[file] = parse(text)
		}
	}
	return pages
}

func parse(text []byte) Page {
	page := Page{Anchors: map[string]bool{}, Blocks: map[string][]string{}}
	document := blackfriday.New(blackfriday.WithExtensions(blackfriday.Tables | blackfriday.FencedCode)).Parse(text)
	document.Walk(func(node *blackfriday.Node, entering bool) blackfriday.WalkStatus {
		switch {
		case node.Type == blackfriday.Link && entering:
			page.Links = append(page.Links, string(node.Destination))
		case node.Type == blackfriday.CodeBlock:
			page.Blocks[string(node.Info)] = append(page.Blocks[string(node.Info)], string(node.Literal))
		case node.Type == blackfriday.Heading && entering:
			var title bytes.Buffer
			for part := node.FirstChild; part != nil; part = part.Next {
				title.Write(part.Literal)
			}
			page.Anchors[strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title.String()), ""), " ", "-")] = true
		}
		return blackfriday.GoToNext
	})
	return page
}

// CheckLinks fails the test for each link below root that leads to no file or to no heading, and for each page that
// nothing links to. It does not follow links to other sites.
func CheckLinks(t *testing.T, root string) {
	t.Helper()
	pages, linked := Read(t, root), map[string]bool{filepath.Join(root, "README.md"): true}
	for file, page := range pages {
		for _, link := range page.Links {
			to, err := url.Parse(link)
			kit.Must(t, err)
			if to.IsAbs() {
				continue
			}
			target := file
			if to.Path != "" {
				target = filepath.Join(filepath.Dir(file), to.Path)
				linked[target] = true
			}
			if !kit.Exists(target) || to.Fragment != "" && !pages[target].Anchors[to.Fragment] {
				t.Errorf("%s: the link %s leads nowhere", file, link)
			}
		}
	}
	for file := range pages {
		if !linked[file] {
			t.Errorf("no page links to %s", file)
		}
	}
}
