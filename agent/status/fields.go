package status

import (
	"sync/atomic"

	"github.com/sirupsen/logrus"
)

// ReasonField is the log field that holds a reason id.
const ReasonField = "reason"

// logFields are the fields of every log entry of a run.
type logFields struct{ node, cluster, phase liveField }

func (f *logFields) addTo(log logrus.FieldLogger) logrus.FieldLogger {
	return log.WithFields(logrus.Fields{"node": &f.node, "cluster": &f.cluster, "phase": &f.phase})
}

// liveField is a log field that is read when an entry is written. Each part of a run is given its logger once, and
// its entries still carry the phase of the moment.
type liveField struct{ value atomic.Pointer[string] }

func (f *liveField) set(value string) { f.value.Store(&value) }

// String returns the field's present value.
func (f *liveField) String() string {
	if value := f.value.Load(); value != nil {
		return *value
	}
	return ""
}

// MarshalText returns the field's present value, for logrus's JSON formatter.
func (f *liveField) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// Log returns the run's logger, whose entries have the fields node, cluster and phase.
func (r *Reporter) Log() logrus.FieldLogger { return r.log }

// Identify sets the node and the cluster that log entries name. An empty value leaves its field as it is.
func (r *Reporter) Identify(node, cluster string) {
	if node != "" {
		r.fields.node.set(node)
	}
	if cluster != "" {
		r.fields.cluster.set(cluster)
	}
}
