package joincmd

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodegate/nodegate/internal/secret"
)

const maxNesting = 6

// script walks shell syntax, keeping variables as a shell would.
type script struct {
	vars     map[string]string
	exported map[string]string
	depth    int
	// expanded counts the bytes that variables have given so far.
	expanded int

	download *download
	logins   []Login
	found    *Command

	refused []error
	said    map[string]bool
	// line is where the present statement starts. Refusals name it if the text is numbered, which one of a single line is not.
	line     uint
	numbered bool
	// incomplete means that some value is not known, because its word was refused.
	incomplete bool
	// otherKind says what the text is, if it is a command that people take for a join command.
	otherKind error
}

// call is one simple command, with its variables expanded.
type call struct {
	args []string
	env  map[string]string
	// redirected means that it reads or writes a file.
	redirected bool
}

func (s *script) read(text string) {
	s.depth++
	defer func() { s.depth-- }()
	if s.depth > maxNesting {
		s.refuse(errors.New("it is wrapped in too many levels of quoting"))
		return
	}
	for _, stmt := range s.parse(stripPasteArtifacts(text)) {
		s.statement(stmt)
	}
}

var commandLike = regexp.MustCompile(`docker\s+(container\s+)?run\s|` + installer)

// readVariable finds a command that the script stores in a variable and never runs, as in JOIN="sudo docker run ...".
func (s *script) readVariable() {
	// Lines within the variable's value are not those of the file.
	s.numbered = false
	for _, name := range slices.Sorted(maps.Keys(s.vars)) {
		if value := s.vars[name]; commandLike.MatchString(value) {
			delete(s.exported, name)
			s.read(value)
		}
	}
}

func (s *script) statement(stmt *syntax.Stmt) {
	s.at(stmt.Pos().Line())
	switch cmd := stmt.Cmd.(type) {
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.AndStmt {
			s.statement(cmd.X)
			s.statement(cmd.Y)
			return
		}
	case *syntax.DeclClause:
		if cmd.Variant.Value == "export" {
			s.assign(cmd.Args, s.vars, s.exported)
		} else {
			s.assign(cmd.Args, s.vars)
		}
		return
	case *syntax.CallExpr:
		if len(cmd.Args) == 0 {
			s.assign(cmd.Assigns, s.vars)
			return
		}
	}
	calls, err := s.pipeline(stmt)
	if err == nil {
		err = s.recognize(calls)
	}
	s.refuse(err)
}

func (s *script) pipeline(stmt *syntax.Stmt) ([]call, error) {
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		c := call{env: maps.Clone(s.exported), redirected: len(stmt.Redirs) > 0}
		s.assign(cmd.Assigns, c.env)
		c.args = s.expand(cmd.Args...)
		c = unwrap(c)
		for _, redirect := range stmt.Redirs {
			if redirect.Op == syntax.Hdoc || redirect.Op == syntax.DashHdoc {
				return nil, fmt.Errorf("it gives a here-document to %s, which nodegate does not run", secret.Quote(c.program()))
			}
			s.expand(redirect.Word)
		}
		return []call{c}, nil
	case *syntax.BinaryCmd:
		if cmd.Op == syntax.Pipe || cmd.Op == syntax.PipeAll {
			left, err := s.pipeline(cmd.X)
			if err != nil {
				return nil, err
			}
			right, err := s.pipeline(cmd.Y)
			return append(left, right...), err
		}
	}
	return nil, errors.New("it has shell logic, which nodegate does not run; give the command alone")
}

func (s *script) assign(assigns []*syntax.Assign, into ...map[string]string) {
	for _, a := range assigns {
		if a.Name == nil || a.Array != nil || a.Index != nil {
			s.refuse(errors.New("it has an assignment that nodegate cannot read"))
			continue
		}
		var value string
		if a.Naked || a.Append {
			value = s.vars[a.Name.Value]
		}
		if a.Value != nil {
			more, err := "", s.rejectUnsafeExpansions(a.Value)
			if err == nil {
				more, err = expand.Literal(s.config(), a.Value)
			}
			if value += more; err != nil {
				value = s.standIn(err)
			}
		}
		for _, vars := range into {
			vars[a.Name.Value] = value
		}
	}
}

// standIn refuses a word, and returns what takes its place.
func (s *script) standIn(err error) string {
	s.incomplete = true
	s.refuse(err)
	return unfilled
}

func (s *script) expand(words ...*syntax.Word) (fields []string) {
	for _, word := range words {
		var more []string
		err := s.rejectUnsafeExpansions(word)
		if err == nil {
			more, err = expand.Fields(s.config(), word)
		}
		if err != nil {
			more = []string{s.standIn(err)}
		}
		for _, field := range more {
			// YAML folds a line continuation into a backslash and a space, which the shell reads as an escaped space. Remove it.
			if field != " " {
				fields = append(fields, strings.TrimPrefix(field, " "))
			}
		}
	}
	return fields
}
