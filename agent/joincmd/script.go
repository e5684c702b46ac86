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
)

const maxNesting = 6

// script walks shell syntax, keeping variables as a shell would.
type script struct {
	vars     map[string]string
	exported map[string]string
	depth    int

	download *download
	logins   []Login
	found    *Command
}

// call is one simple command, with its variables expanded.
type call struct {
	args []string
	env  map[string]string
}

func (s *script) read(text string) error {
	s.depth++
	if s.depth > maxNesting {
		return errors.New("it is wrapped in too many levels of quoting")
	}
	defer func() { s.depth-- }()
	text = stripPasteArtifacts(text)
	if err := rejectOtherCommands(text); err != nil {
		return err
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return fmt.Errorf("it is not valid shell syntax: %w", err)
	}
	for _, stmt := range file.Stmts {
		if err := s.statement(stmt); err != nil {
			return err
		}
	}
	return nil
}

var commandLike = regexp.MustCompile(`docker\s+(container\s+)?run\s|` + installer)

// readVariable finds a command that the script stores in a variable and never runs, as in JOIN="sudo docker run ...".
func (s *script) readVariable() error {
	for _, name := range slices.Sorted(maps.Keys(s.vars)) {
		if value := s.vars[name]; commandLike.MatchString(value) {
			delete(s.exported, name)
			if err := s.read(value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *script) statement(stmt *syntax.Stmt) error {
	if and, ok := stmt.Cmd.(*syntax.BinaryCmd); ok && and.Op == syntax.AndStmt {
		if err := s.statement(and.X); err != nil {
			return err
		}
		return s.statement(and.Y)
	}
	if decl, ok := stmt.Cmd.(*syntax.DeclClause); ok {
		if decl.Variant.Value == "export" {
			return s.assign(decl.Args, s.vars, s.exported)
		}
		return s.assign(decl.Args, s.vars)
	}
	if simple, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(simple.Args) == 0 {
		return s.assign(simple.Assigns, s.vars)
	}
	calls, err := s.pipeline(stmt)
	if err != nil {
		return err
	}
	return s.recognize(calls)
}

func (s *script) pipeline(stmt *syntax.Stmt) ([]call, error) {
	for _, redirect := range stmt.Redirs {
		if redirect.Hdoc != nil {
			return nil, errors.New("a here-document is not supported; give the command alone")
		}
		if _, err := s.expand(redirect.Word); err != nil {
			return nil, err
		}
	}
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		c := call{env: maps.Clone(s.exported)}
		if err := s.assign(cmd.Assigns, c.env); err != nil {
			return nil, err
		}
		var err error
		c.args, err = s.expand(cmd.Args...)
		return []call{unwrap(c)}, err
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
	return nil, fmt.Errorf("line %d has shell logic, which nodegate does not run; give the command alone", stmt.Pos().Line())
}

func (s *script) assign(assigns []*syntax.Assign, into ...map[string]string) error {
	for _, a := range assigns {
		if a.Name == nil || a.Array != nil || a.Index != nil {
			return fmt.Errorf("line %d has an assignment that nodegate cannot read", a.Pos().Line())
		}
		var value string
		if a.Naked || a.Append {
			value = s.vars[a.Name.Value]
		}
		if a.Value != nil {
			if err := s.rejectUnsafeExpansions(a.Value); err != nil {
				return err
			}
			more, err := expand.Literal(s.config(), a.Value)
			if err != nil {
				return err
			}
			value += more
		}
		for _, vars := range into {
			vars[a.Name.Value] = value
		}
	}
	return nil
}

func (s *script) expand(words ...*syntax.Word) ([]string, error) {
	if err := s.rejectUnsafeExpansions(words...); err != nil {
		return nil, err
	}
	fields, err := expand.Fields(s.config(), words...)
	if err != nil {
		return nil, err
	}
	// YAML folds a line continuation into a backslash and a space, which the shell reads as an escaped space. Remove it.
	fields = slices.DeleteFunc(fields, func(f string) bool { return f == " " })
	for i := range fields {
		fields[i] = strings.TrimPrefix(fields[i], " ")
	}
	return fields, nil
}
