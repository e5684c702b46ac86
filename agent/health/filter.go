//go:build linux

package health

import (
	_ "embed"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// This file reduces logs, messages and facts about a host to what may go into a public bug report.
//
// A workload's secret can have any form, and the kubelet, containerd and Rancher all quote workloads in their messages.
// So nothing is copied because it looks harmless: only what is known to be safe is kept.

// gap stands for one or more words that were left out.
const gap = "…"

// vocabulary holds the words of nodegate's own messages, and of the usual errors of a node's programs.
// A word that it lacks only makes a gap.
//
//go:embed words.txt
var vocabulary string

var (
	// structure matches printed objects and lists, such as a container's spec, including one that was cut short.
	structure = regexp.MustCompile(`[{\[](?:.*[}\]](?:.*[{\[].*)?|.*)`)
	// explanation matches the start of a field whose value is a message. field matches any field, with its value.
	explanation = regexp.MustCompile(`\b(err|error|reason|message|code|status|result)=`)
	field       = regexp.MustCompile(`=(?:\\*"(?:\\.|[^"\\])*"?|'[^']*'?|\S*)`)
	// measure matches a version of Kubernetes or one of its programs, a duration, a size and a percentage.
	measure = regexp.MustCompile(`^(v\d{1,2}(\.\d{1,3}){2}([+-](rke2r|k3s)\d)?|(\d{1,3}(\.\d{1,3})?(ms|s|m|h)){1,3}|\d{1,4}(\.\d{1,3})?([kKMGT]i?B|%))$`)
	webURL  = regexp.MustCompile(`^((?:https?|wss?)://)([^/?#@]+)($|/)`)
	port    = regexp.MustCompile(`:\d{1,5}$`)

	// counted matches a number between its two neighbours if one of them says what it is, since a secret may be a number too.
	counted = regexp.MustCompile(`^(ports?|TCP|UDP|MTU) \d{1,5} |^(HTTP|status|code|answers|answered|line) \d{1,3} |` +
		` \d{1,4}(\.\d)? ([KMG]i?B|CPUs?|restarts?|days|minutes|ports|nodes)$`)
)

// filter keeps the parts of a text that are known to be safe.
type filter struct{ words map[string]bool }

// newFilter returns a filter that also keeps the given names, such as those of the node and of its server.
func newFilter(names ...string) filter {
	f := filter{words: map[string]bool{}}
	for _, word := range append(strings.Fields(vocabulary), names...) {
		f.words[word] = true
	}
	return f
}

// Message returns a text on one line, with a gap for each run of words that are not known to be safe.
// Structures and the values of fields are left out whatever words they have, since that is where programs print data.
func (f filter) Message(text string) string {
	text = structure.ReplaceAllString(strings.Join(strings.Fields(text), " "), " "+gap+" ")
	text = field.ReplaceAllString(explanation.ReplaceAllString(text, "$1: "), ": "+gap)
	words := strings.Fields(text)
	bare := func(i int) string {
		if i < 0 || i >= len(words) {
			return ""
		}
		return strings.TrimRight(strings.TrimLeft(words[i], `\"'(`), `\"').,:;`)
	}
	var kept []string
	for i, word := range words {
		safe := f.safePart(bare(i))
		if counted.MatchString(bare(i-1) + " " + bare(i) + " " + bare(i+1)) {
			safe = bare(i)
		}
		if last := word[len(word)-1:]; safe != gap && strings.Contains(".,:;", last) {
			safe += last
		}
		if safe != gap || len(kept) == 0 || kept[len(kept)-1] != gap {
			kept = append(kept, safe)
		}
	}
	return strings.Join(kept, " ")
}

// safePart returns a word if it is safe, the safe start of a URL or a path, or else a gap.
func (f filter) safePart(word string) string {
	if f.knows(word) || f.isHost(word) || measure.MatchString(word) {
		return word
	}
	if m := webURL.FindStringSubmatch(word); m != nil && f.isHost(m[2]) {
		return m[1] + m[2] + f.safePath(word[len(m[1]+m[2]):])
	}
	if strings.HasPrefix(word, "/") {
		return f.safePath(word)
	}
	return gap
}

func (f filter) safePath(path string) string {
	parts := strings.Split(path, "/")
	if i := slices.IndexFunc(parts, func(part string) bool { return part != "" && !f.words[part] }); i >= 0 {
		parts = append(parts[:i], gap)
	}
	return strings.Join(parts, "/")
}

// knows reports whether a word is in the vocabulary, also with a capital first letter, as a possessive or as a flag.
func (f filter) knows(word string) bool {
	word = strings.TrimPrefix(strings.TrimSuffix(word, "'s"), "--")
	return word != "" && (f.words[word] || f.words[strings.ToLower(word[:1])+word[1:]])
}

// isHost reports whether a word is an address, a range or a known name, with or without a port.
func (f filter) isHost(word string) bool {
	host := port.ReplaceAllString(word, "")
	address, err := netip.ParseAddr(host)
	_, notRange := netip.ParsePrefix(word)
	// An IPv6 address's zone may be any text.
	return host != "" && f.words[host] || err == nil && address.Zone() == "" || notRange == nil
}
