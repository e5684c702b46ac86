package node

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// podPrefix is what the container runtime puts before each line of a pod's log.
	podPrefix = regexp.MustCompile(`^\d{4}-\S+ std(?:out|err) [FP] `)
	// klogPrefix is the level, time, process id and source line that Kubernetes' programs put before a message.
	klogPrefix = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] `)

	// fatalLine matches what a program prints as it gives up. Since Kubernetes moved to structured logging, most of the
	// kubelet's are ordinary errors followed by an exit, so only their text tells them from errors that it survives.
	fatalLine = regexp.MustCompile(`^F\d{4} |^panic: |^fatal error: |^Error: |^FATA|^\[FATAL\]|level=(fatal|panic)|"level":"(fatal|panic)"|` +
		`\] "(command failed|Failed to run kubelet|Failed to start (ContainerManager|cAdvisor)|` +
		`Failed to initialize internal modules|Failed to listen and serve)"|Failed (at step|to execute|to locate executable) |` +
		`^containerd: |\[(FATAL|PANIC)\]\[`)
	// errorLine matches an error that a program may survive. RKE2 and K3s log at the level "info" why they cannot start yet.
	errorLine = regexp.MustCompile(`^E\d{4} |^ERRO|^\[ERROR\]|level=error|"level":"error"|Waiting to retrieve .*: |` +
		`Waiting for containerd startup: |Waiting for other members to finish joining|Failed to test (data store|etcd) connection: |\[ERROR\]\[|failed to load plugin.*\.cri\b`)
	// exitLine matches what RKE2 and K3s print when their kubelet has ended. RKE2 gives only the exit status.
	exitLine = regexp.MustCompile(`[Kk]ubelet (exited|panic): `)
	// noiseLine matches errors that say nothing about the program itself: those about a client of a healthy server, and those
	// that Rancher's agent logs on every probe until the distribution has made its certificates.
	noiseLine = regexp.MustCompile(`Unable to authenticate|rejected connection|TLS handshake error|unable to verify (hash|password) for node|` +
		`for probe|^FATAL: Module`)
	// systemdLine matches what systemd itself writes to a unit's journal.
	systemdLine = regexp.MustCompile(`^(\S+\.service[: ]|(Starting|Started|Stopping|Stopped|Failed to start|Unit) |\+ |-- )`)
	// waitingLine matches an error that comes of something else not being up yet.
	waitingLine = regexp.MustCompile(`(?i)connection (refused|reset)|timed? ?out|deadline exceeded|no route to host|unreachable|no such host|` +
		`\bEOF\b|not ready|unavailable|leader ?election|waiting (for|to)|etcdserver:`)
)

// LogMessage returns what a line of a log says, without its time and level, so that the text stays the same while the cause does.
func LogMessage(line string) string {
	line = strings.TrimSpace(podPrefix.ReplaceAllString(line, ""))
	// Rancher's programs log in logrus's text format.
	if _, rest, found := strings.Cut(line, " msg="); found {
		quoted, _ := strconv.QuotedPrefix(rest)
		if message, err := strconv.Unquote(quoted); err == nil {
			return message + rest[len(quoted):]
		}
		return rest
	}
	// etcd logs in JSON.
	var entry struct{ Msg, Error string }
	if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &entry) == nil && entry.Msg != "" {
		return strings.TrimSuffix(entry.Msg+": "+entry.Error, ": ")
	}
	return klogPrefix.ReplaceAllString(line, "")
}

// lastMatch returns how many lines of a log match, and the message of the last of them.
func lastMatch(log string, pattern *regexp.Regexp) (count int, message string) {
	var last string
	for line := range strings.Lines(log) {
		if line = podPrefix.ReplaceAllString(line, ""); pattern.MatchString(line) && !noiseLine.MatchString(line) {
			count, last = count+1, line
		}
	}
	return count, LogMessage(last)
}

// lastError returns the message in a log that best says why the program fails now, or "". That is its last fatal message,
// or else a known error that it repeats, or else the last error that it repeats or has only just logged. It does not mask secrets.
func lastError(log string) string {
	log = Current(log)
	if count, message := lastMatch(log, fatalLine); count > 0 {
		return message
	}
	lines, end := datedLines(log)
	seen := map[string]bool{}
	var known, last string
	for _, line := range lines {
		text := podPrefix.ReplaceAllString(line.text, "")
		if !errorLine.MatchString(text) || noiseLine.MatchString(text) {
			continue
		}
		// A quiet pod's log may have ended months ago. A journal is only read as far back as it counts.
		now := end
		if text != line.text {
			now = time.Now()
		}
		message := LogMessage(text)
		kind := varying.ReplaceAllString(message, "")
		if seen[kind] || line.at.IsZero() || now.Sub(line.at) < justNow {
			last = message
		}
		if seen[kind] && isKnown(message) {
			known = message
		}
		seen[kind] = true
	}
	return cmp.Or(known, last)
}

// kubeletExits reads a kubelet's log, or the journal of the unit that runs it, or both. It returns how many times the
// kubelet is seen to exit there, and the last reason that it gave. It does not mask secrets.
func kubeletExits(log string) (count int, reason string) {
	exits, status := lastMatch(log, exitLine)
	fatal, reason := lastMatch(log, fatalLine)
	if fatal == 0 {
		return exits, status
	}
	return max(fatal, exits), reason
}

// lastLine returns the last thing that the program itself wrote. If it wrote nothing, that is systemd's word on how it ended.
func lastLine(log string) string {
	var ended string
	for _, line := range slices.Backward(strings.Split(log, "\n")) {
		switch {
		case strings.TrimSpace(line) == "", noiseLine.MatchString(line):
		case !systemdLine.MatchString(line):
			return LogMessage(line)
		case ended == "" && strings.Contains(line, " exited, code="):
			ended = line
		}
	}
	return ended
}

// MayPass reports whether an error reads as if it could end by itself, as when a server is not up yet.
func MayPass(message string) bool {
	if symptom, known := Recognize(message); known {
		return !symptom.Final
	}
	return waitingLine.MatchString(message)
}

// exitLines returns the lines of RKE2's journal that say that its kubelet has ended.
func exitLines(journal string) string {
	var kept strings.Builder
	for line := range strings.Lines(journal) {
		if exitLine.MatchString(line) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
