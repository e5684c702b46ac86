package joincmd

import (
	"encoding/json"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"
)

// typography undoes what wikis, chat tools and HTML templates do to quotes, dashes and spaces.
var typography = strings.NewReplacer(
	"\u200b", "", "\u00a0", " ", "\u202f", " ",
	"‘", "'", "’", "'", "“", `"`, "”", `"`, "„", `"`, " –", " --", " —", " --",
	"&#39;", "'", "&#x27;", "'", "&apos;", "'", "&quot;", `"`, "&#34;", `"`,
)

// undoTypography leaves alone what the shell parser finds in plain quotes, such as a password.
// If plain and typographic quotes are mixed up, the parser's view is of no use, and the whole text is changed.
func undoTypography(text string) string {
	stmts, err := statementsOf(text)
	if err != nil {
		return typography.Replace(text)
	}
	var plain strings.Builder
	done := 0
	for _, stmt := range stmts {
		syntax.Walk(stmt, func(node syntax.Node) bool {
			switch node.(type) {
			case *syntax.SglQuoted, *syntax.DblQuoted:
				if start, end := int(node.Pos().Offset()), int(node.End().Offset()); done <= start && start < end && end <= len(text) {
					plain.WriteString(typography.Replace(text[done:start]) + text[start:end])
					done = end
				}
			}
			return true
		})
	}
	plain.WriteString(typography.Replace(text[done:]))
	if _, err := statementsOf(plain.String()); err != nil {
		return typography.Replace(text)
	}
	return plain.String()
}

var (
	colour    = regexp.MustCompile(`\x1b\[[\d;]*[mK]`)
	codeFence = regexp.MustCompile("(?m)^[ \t]*```\\w*[ \t]*$")
	// prompt matches a bare sign, user@host with a folder, a bare shell's prompt, and root's on SUSE.
	prompt = regexp.MustCompile(`(?m)^[ \t]*(?:[$%❯]|(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+(?:[: ][^\s$#>]*)?\]? ?[$#%>]|` +
		`(?:ba)?sh-[\d.]+[$#]|[\w.-]+:[~/]\S* ?#)[ \t]+`)
	rootPrompt   = regexp.MustCompile(`^# +((?:sudo|docker|curl|wget) )`)
	continuation = regexp.MustCompile(`\\[ \t]*\n(?:> )?`)
	// lead matches what comes before the command in a Terraform output or attribute, or in an item of a YAML list.
	lead = regexp.MustCompile(`^(?:"?[\w.]+"? += +|- +)`)
	// enclosed matches Markdown's inline code, and Terraform's way to print a value that ends in a line break.
	enclosed = regexp.MustCompile("(?s)^(?:`([^`]+)`|<<-?EOT(\n.*)\n\\s*EOT)$")
)

// stripPasteArtifacts removes what copying and pasting added, such as prompts and code fences, and leaves shell syntax.
// Each line keeps its number.
func stripPasteArtifacts(text string) string {
	text = codeFence.ReplaceAllString(undoTypography(colour.ReplaceAllString(text, "")), "")
	text = continuation.ReplaceAllString(prompt.ReplaceAllString(text, ""), "\\\n")
	above := strings.Repeat("\n", strings.Count(text[:len(text)-len(strings.TrimLeft(text, " \t\n"))], "\n"))
	text = strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), `\`))
	// "# " before the only command is root's prompt. Among other lines it starts a comment.
	if strings.Count(text, "\n") == strings.Count(text, "\\\n") {
		text = rootPrompt.ReplaceAllString(text, "$1")
	}
	text = enclosed.ReplaceAllString(lead.ReplaceAllString(text, ""), "$1$2")

	var quoted string
	if json.Unmarshal([]byte(text), &quoted) == nil {
		return above + stripPasteArtifacts(quoted)
	}
	var words []string
	if strings.HasPrefix(text, "[") && yaml.Unmarshal([]byte(text), &words) == nil {
		return above + quoteAll(words)
	}
	if value, ok := fieldValue(text); ok {
		return above + value
	}
	return above + text
}

var fieldName = regexp.MustCompile(`^(\{\s*)?"?[\w.]+"?:\s`)

// fieldValue returns the value of a lone field of YAML or JSON, such as kubectl's nodeCommand or Ansible's shell.
func fieldValue(text string) (string, bool) {
	var fields map[string]string
	if fieldName.MatchString(text) && yaml.Unmarshal([]byte(strings.TrimSuffix(text, ",")), &fields) == nil && len(fields) == 1 {
		for _, value := range fields {
			return value, true
		}
	}
	return "", false
}

func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		// Quote fails only on a NUL byte, which no command can hold.
		quoted[i], _ = syntax.Quote(word, syntax.LangBash)
	}
	return strings.Join(quoted, " ")
}
