package node

import (
	"regexp"
	"strings"
	"time"
)

const (
	// currentFor is how far back from its end a log still describes the program. It is twice the kubelet's longest pause
	// between two starts of a container.
	currentFor = 10 * time.Minute
	// justNow is how long an error that has not been repeated counts.
	justNow = time.Minute
)

var (
	// fullTime matches the time that the journal, the container runtime, logrus or etcd gives a line.
	fullTime = regexp.MustCompile(`^(?:time="|\{"level":"\w+","ts":")?(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:?\d\d)`)
	klogTime = regexp.MustCompile(`^[IWEF](\d{4} \d\d:\d\d:\d\d)`)
	// varying matches what differs between two lines about the same thing: times, ports, counts and ids.
	varying = regexp.MustCompile(`[0-9a-f]*\d[0-9a-f]*`)
)

type datedLine struct {
	text string
	// at is the time of the line before, for a line that has none. It is zero until a line has one.
	at time.Time
}

// datedLines returns the lines of a log with their times, and the last of those times.
func datedLines(log string) (lines []datedLine, end time.Time) {
	for text := range strings.Lines(log) {
		if at, dated := timeOf(text, end); dated {
			end = at
		}
		lines = append(lines, datedLine{text, end})
	}
	return lines, end
}

// timeOf reads a line's time. Kubernetes' programs log no year and no zone, so those are taken from the time before.
func timeOf(line string, before time.Time) (at time.Time, dated bool) {
	if m := fullTime.FindStringSubmatch(line); m != nil {
		at, err := time.Parse("2006-01-02T15:04:05Z0700", m[1]+strings.ReplaceAll(m[2], ":", ""))
		return at, err == nil
	}
	m := klogTime.FindStringSubmatch(line)
	if m == nil {
		return at, false
	}
	if before.IsZero() {
		before = time.Now()
	}
	at, err := time.ParseInLocation("2006 0102 15:04:05", before.Format("2006 ")+m[1], before.Location())
	if before.Month() == time.December && at.Month() == time.January {
		at = at.AddDate(1, 0, 0)
	}
	return at, err == nil
}

// Current returns the end of a log, without what the program has long since got past.
func Current(log string) string {
	lines, end := datedLines(log)
	var kept strings.Builder
	for _, line := range lines {
		if line.at.IsZero() || end.Sub(line.at) <= currentFor {
			kept.WriteString(line.text)
		}
	}
	return kept.String()
}
