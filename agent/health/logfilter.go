//go:build linux

package health

import (
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/preflight/node"
)

const (
	timestamp = `\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?`
	level     = `(?i:trace|debug|info|warn|warning|error|fatal|panic)`
	source    = `[a-z_/\d]{1,60}\.go:\d{1,5}`
)

var (
	// envelope matches what the journal or the container runtime puts before a program's line. Its group is the time.
	envelope = regexp.MustCompile(`^(` + timestamp + `) (?:std(?:out|err) [FP]|\S+ [\w.@()-]+(?:\[\d+\])?:) `)
	// headers match the start of a line in each format of a node's programs. Their groups are the time, the level and the
	// place in the program's source, which with its version shows the whole message to whoever reads the report.
	headers = []*regexp.Regexp{
		regexp.MustCompile(`^([IWEF]\d{4} \d\d:\d\d:\d\d\.\d{1,6}) +\d+ (` + source + `\]) `),
		regexp.MustCompile(`^time="(` + timestamp + `)" level=(` + level + `) `),
		regexp.MustCompile(`^\{"level":"(` + level + `)","ts":"(` + timestamp + `)"(?:,"logger":"[^"]*")?(?:,"caller":"(` + source + `)")?`),
	}
	// tag matches the level that Rancher's scripts print, also where nodegate relays their lines.
	tag = regexp.MustCompile(`^((?:installer: )?)\[(` + level + `)\]`)
)

// Log reduces each line of a log to its time, its level, its place in the source and the safe words of its message.
func (f filter) Log(text string) string { return eachLine(text, f.logLine) }

func (f filter) logLine(line string) string {
	var kept []string
	if m := envelope.FindStringSubmatch(line); m != nil {
		kept, line = m[1:], line[len(m[0]):]
	}
	// An indented line continues a value that has several lines, such as a probe's output.
	if strings.TrimLeft(line, " \t") != line {
		return ""
	}
	for _, header := range headers {
		if m := header.FindStringSubmatch(line); m != nil {
			kept, line = append(kept, m[1:]...), node.LogMessage(line)
			break
		}
	}
	message := f.Message(tag.ReplaceAllString(line, "$1$2"))
	return strings.Join(strings.Fields(strings.Join(append(kept, message), " ")), " ")
}

// eachLine returns a text with what keep returns for each line. It leaves out the lines of which nothing is kept.
func eachLine(text string, keep func(line string) string) string {
	var out strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		if line = keep(line); line != "" {
			out.WriteString(line + "\n")
		}
	}
	return out.String()
}
