package joincmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"

	"github.com/nodegate/nodegate/internal/secret"
)

// typography undoes what wikis and chat tools do to quotes, dashes and spaces.
var typography = strings.NewReplacer(
	"\u200b", "", "\u00a0", " ", "\u202f", " ",
	"‘", "'", "’", "'", "“", `"`, "”", `"`, " –", " --", " —", " --",
)

var (
	codeFence    = regexp.MustCompile("(?m)^\\s*```\\w*\\s*$")
	prompt       = regexp.MustCompile(`(?m)^[ \t]*(?:[$%❯]|(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+(?:[: ][^\s$#]*)?\]? ?[$#%]|(?:ba)?sh-[\d.]+[$#])[ \t]+`)
	rootPrompt   = regexp.MustCompile(`^# +((?:sudo|docker|curl|wget) )`)
	continuation = regexp.MustCompile(`\\[ \t]*\n(?:> )?`)
	comment      = regexp.MustCompile(`(?m)(^|[ \t])#.*$`)
	// lead matches what comes before the command in a Terraform output or attribute, or in an item of a YAML list.
	lead        = regexp.MustCompile(`^(?:"?[\w.]+"? += +|- +)`)
	placeholder = regexp.MustCompile(`\{\{.*?\}\}|<[A-Za-z][\w .-]*>|\$\{[\w-]+[.\[][^}]*\}|\(sensitive value\)|\(known after apply\)`)
)

// stripPasteArtifacts removes what copying and pasting added, such as prompts and code fences, and leaves shell syntax.
func stripPasteArtifacts(text string) string {
	text = codeFence.ReplaceAllString(typography.Replace(text), "")
	text = continuation.ReplaceAllString(prompt.ReplaceAllString(text, ""), "\\\n")
	text = strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), `\`))
	// "# " before the only command is root's prompt. Among other lines it starts a comment.
	if strings.Count(text, "\n") == strings.Count(text, "\\\n") {
		text = rootPrompt.ReplaceAllString(text, "$1")
	}
	text = lead.ReplaceAllString(text, "")

	var quoted string
	if json.Unmarshal([]byte(text), &quoted) == nil {
		return stripPasteArtifacts(quoted)
	}
	var words []string
	if strings.HasPrefix(text, "[") && yaml.Unmarshal([]byte(text), &words) == nil {
		return quoteAll(words)
	}
	return text
}

func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		// Quote fails only on a NUL byte, which no command can hold.
		quoted[i], _ = syntax.Quote(word, syntax.LangBash)
	}
	return strings.Join(quoted, " ")
}

var lookalikes = []struct {
	sign *regexp.Regexp
	why  string
}{
	{regexp.MustCompile(`(?i)(^|[\s;|])powershell|curl\.exe|\.ps1\b`), "it is for Windows, and nodegate joins Linux hosts only"},
	{regexp.MustCompile(`/v3/import/`), "it is an import command, which adds a whole cluster to Rancher; use the node command of a custom cluster"},
	{regexp.MustCompile(`/v1/scripts/|rancher/agent(:|\s)`), "it is for Rancher 1.x, which nodegate does not support"},
	{regexp.MustCompile(`get\.(rke2|k3s)\.io`), "it installs a standalone RKE2 or K3s; use the registration command of a Rancher custom cluster"},
}

// rejectOtherCommands fails on a command of another kind, or on an unfilled placeholder, and says which.
// The shell parser would only report a puzzling syntax error.
func rejectOtherCommands(text string) error {
	text = comment.ReplaceAllString(text, "")
	for _, l := range lookalikes {
		if l.sign.MatchString(text) {
			return errors.New(l.why)
		}
	}
	if found := placeholder.FindString(text); found != "" {
		return fmt.Errorf("the placeholder %s was never filled in", secret.Quote(found))
	}
	return nil
}
