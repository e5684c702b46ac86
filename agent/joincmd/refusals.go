package joincmd

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file collects what is refused, and explains placeholders and commands of other kinds.

// unfilled stands in for a word that has been refused, so that the rest of its command can still be read.
const unfilled = "_unfilled_"

// maxPlaceholders bounds how often one text is parsed again.
const maxPlaceholders = 30

// refuse notes each error with the present line, and lets the reading go on. It drops an error about a stand-in,
// since the word behind that has been refused already.
func (s *script) refuse(err error) {
	for _, err := range fault.Each(err) {
		if s.numbered {
			err = fmt.Errorf("line %d: %w", s.line, err)
		}
		if !strings.Contains(err.Error(), unfilled) && !s.said[err.Error()] {
			s.refused, s.said[err.Error()] = append(s.refused, err), true
		}
	}
}

// at sets the line that refusals name. Text within quotes keeps the line of the command that holds it.
func (s *script) at(line uint) {
	if s.depth == 1 {
		s.line = line
	}
}

// placeholder matches what Ansible, Helm, Terraform or a person should have replaced.
var placeholder = regexp.MustCompile(
	`\{\{.*?\}\}|\{%.*?%\}|<[A-Za-z][\w.:/-]*( [A-Za-z][\w.-]*)*>|\$\{[\w-]+[.\[][^}]*\}|\(sensitive value\)|\(known after apply\)`)

func (s *script) refusePlaceholder(text string) {
	s.incomplete = true
	s.refuse(fmt.Errorf("the placeholder %s was never filled in", secret.Quote(text)))
}

// parse returns the statements of a text. It refuses each placeholder that upsets the shell's syntax,
// and parses again with a stand-in. After any other syntax error it returns the statements that come before.
func (s *script) parse(text string) []*syntax.Stmt {
	for tries := 0; ; tries++ {
		stmts, err := statementsOf(text)
		start, end := strayPlaceholder(text, stmts, err)
		if start < 0 || tries == maxPlaceholders {
			if err != nil {
				s.refuseSyntax(text, err)
			}
			return stmts
		}
		s.at(lineAt(text, start))
		s.refusePlaceholder(text[start:end])
		text = text[:start] + unfilled + text[end:]
	}
}

func statementsOf(text string) (stmts []*syntax.Stmt, _ error) {
	var failure error
	for stmt, err := range syntax.NewParser().StmtsSeq(strings.NewReader(text)) {
		if err != nil {
			failure = err
		} else if failure == nil {
			stmts = append(stmts, stmt)
		}
	}
	return stmts, failure
}

func lineAt(text string, offset int) uint { return uint(strings.Count(text[:offset], "\n")) + 1 }

// offsetOf returns the start of the line that a syntax error names.
func offsetOf(err error, text string) int {
	var pos syntax.Pos
	if invalid, ok := errors.AsType[syntax.ParseError](err); ok {
		pos = invalid.Pos
	} else if foreign, ok := errors.AsType[syntax.LangError](err); ok {
		pos = foreign.Pos
	}
	return strings.LastIndexByte(text[:min(int(pos.Offset()), len(text))], '\n') + 1
}

func (s *script) refuseSyntax(text string, err error) {
	offset := offsetOf(err, text)
	s.incomplete = true
	s.at(lineAt(text, offset))
	line, _, _ := strings.Cut(text[offset:], "\n")
	if !s.refuseOtherKind(line) {
		s.refuse(fmt.Errorf("it is not valid shell syntax: %w", err))
	}
}

// strayPlaceholder returns the place of the first placeholder that the parser took for something else, or -1.
// It reads <token> as two redirects, and {{ token }} as three words. Other forms are on the line that does not parse.
func strayPlaceholder(text string, stmts []*syntax.Stmt, err error) (start, end int) {
	start = -1
	try := func(offset int) {
		if offset = min(offset, len(text)); start < 0 || offset < start {
			line, _, _ := strings.Cut(text[offset:], "\n")
			if found := placeholder.FindStringIndex(line); found != nil && found[0] == 0 {
				start, end = offset, offset+found[1]
			}
		}
	}
	for _, stmt := range stmts {
		syntax.Walk(stmt, func(node syntax.Node) bool {
			switch n := node.(type) {
			case *syntax.Redirect:
				try(int(n.OpPos.Offset()))
				// The body of a here-document is no shell.
				return n.Hdoc == nil
			case *syntax.Lit:
				if i := strings.IndexByte(n.Value, '{'); i >= 0 && !isLogTag(n.Value) {
					try(int(n.Pos().Offset()) + i)
				}
			case *syntax.DblQuoted:
				return false
			}
			return true
		})
	}
	if start < 0 && err != nil {
		offset := offsetOf(err, text)
		line, _, _ := strings.Cut(text[offset:], "\n")
		if found := placeholder.FindStringIndex(line); found != nil {
			return offset + found[0], offset + found[1]
		}
	}
	return start, end
}

// isLogTag reports whether a word is Docker's log option "tag", whose {{.Name}} is Docker's own to fill in.
func isLogTag(word string) bool {
	return strings.HasPrefix(strings.TrimPrefix(word, "--log-opt="), "tag=")
}

// refuseQuotedPlaceholders looks within the words and variables of the join command itself. Those of other commands
// are left alone, since a password may hold anything.
func (s *script) refuseQuotedPlaceholders(c call) {
	for _, word := range slices.Concat(c.args, slices.Sorted(maps.Values(c.env))) {
		if found := placeholder.FindString(word); found != "" && !isLogTag(word) {
			s.refusePlaceholder(found)
		}
	}
}

var otherKinds = []struct {
	sign *regexp.Regexp
	why  string
}{
	{regexp.MustCompile(`(?i)(^|[\s;|])powershell|curl\.exe|\.ps1\b`), "it is for Windows, and nodegate joins Linux hosts only"},
	{regexp.MustCompile(`/v3/import/`), "it is an import command, which adds a whole cluster to Rancher; use the node command of a custom cluster"},
	{regexp.MustCompile(`/v1/scripts/|rancher/agent(:|\s|$)`), "it is for Rancher 1.x, which nodegate does not support"},
	{regexp.MustCompile(`get\.(rke2|k3s)\.io`), "it installs a standalone RKE2 or K3s; use the registration command of a Rancher custom cluster"},
}

// refuseOtherKind refuses text that is known not to be a join command if it is one of those that people take for one.
func (s *script) refuseOtherKind(text string) bool {
	for _, kind := range otherKinds {
		if kind.sign.MatchString(text) {
			s.otherKind = errors.New(kind.why)
			s.refuse(s.otherKind)
			return true
		}
	}
	return false
}
