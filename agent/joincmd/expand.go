package joincmd

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// config returns the rules for expanding words: only the script's own variables, no globbing, and no commands run.
func (s *script) config() *expand.Config {
	return &expand.Config{
		Env: expand.FuncEnviron(func(name string) string {
			value, _ := s.lookup(name)
			return value
		}),
		CmdSubst: func(w io.Writer, sub *syntax.CmdSubst) error {
			_, err := io.WriteString(w, hostnameField(sub))
			return err
		},
	}
}

func (s *script) lookup(name string) (string, bool) {
	value, ok := s.vars[name]
	if !ok && name == "HOSTNAME" {
		return "{hostname}", true
	}
	return value, ok
}

var braceList = regexp.MustCompile(`\{[^}]*(,|\.\.)`)

// rejectUnsafeExpansions fails on an expansion that needs a real shell, or that would grow without bound.
func (s *script) rejectUnsafeExpansions(word *syntax.Word) error {
	var errs []error
	syntax.Walk(word, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.Word:
			for _, part := range n.Parts {
				if lit, ok := part.(*syntax.Lit); ok && braceList.MatchString(lit.Value) {
					errs = append(errs, fmt.Errorf("brace expansion in %s is not supported", secret.Quote(lit.Value)))
				}
			}
		case *syntax.ParamExp:
			length, err := s.checkVariable(n)
			if s.expanded += length; length > 0 && s.expanded > maxNesting*maxLength {
				err = errors.New("its variables expand to more than any command needs")
			}
			errs = append(errs, err)
		case *syntax.CmdSubst:
			if hostnameField(n) == "" {
				errs = append(errs, errors.New("nodegate runs no command substitution except $(hostname), $(hostname -s) and "+
					"$(hostname -f); for an address, name an interface, a CIDR or a cloud keyword, and give other values as they are"))
			}
			return false
		case *syntax.ProcSubst, *syntax.ArithmExp, *syntax.ExtGlob:
			errs = append(errs, errNeedsShell)
			return false
		}
		return true
	})
	return fault.List(errs...)
}

var errNeedsShell = errors.New("it has an expansion that needs a shell")

func (s *script) checkVariable(p *syntax.ParamExp) (length int, err error) {
	hasDefault := p.Exp != nil && (p.Exp.Op == syntax.DefaultUnset || p.Exp.Op == syntax.DefaultUnsetOrNull)
	if p.Param == nil || p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil || (p.Exp != nil && !hasDefault) {
		return 0, errNeedsShell
	}
	value, ok := s.lookup(p.Param.Value)
	if name := p.Param.Value; !ok && !hasDefault && p.Short && name != strings.ToUpper(name) && !strings.Contains(name, "token") {
		// The error does not name the variable, since it may be the rest of a password with a $ in it.
		return 0, fmt.Errorf("the variable at line %d, column %d was never filled in; write a literal $ in single quotes", p.Pos().Line(), p.Pos().Col())
	}
	if !ok && !hasDefault {
		return 0, fmt.Errorf("the variable ${%s} was never filled in", p.Param.Value)
	}
	return len(value), nil
}

// hostnameField returns the name template field that a substitution stands for, or nothing.
func hostnameField(sub *syntax.CmdSubst) string {
	if len(sub.Stmts) != 1 || len(sub.Stmts[0].Redirs) > 0 {
		return ""
	}
	cmd, ok := sub.Stmts[0].Cmd.(*syntax.CallExpr)
	if !ok || len(cmd.Assigns) > 0 {
		return ""
	}
	var words []string
	for _, arg := range cmd.Args {
		words = append(words, arg.Lit())
	}
	switch strings.TrimPrefix(strings.TrimPrefix(strings.Join(words, " "), "/usr"), "/bin/") {
	case "hostname", "uname -n":
		return "{hostname}"
	case "hostname -s", "hostname --short":
		return "{short}"
	case "hostname -f", "hostname --fqdn", "hostname --long":
		return "{fqdn}"
	}
	return ""
}
