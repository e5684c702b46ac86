package retry

import "time"

// Timing names every duration that is derived from the settleTime setting, which is 15 s by default.
type Timing struct {
	// Absence is how long a denial or an absence must last before it is believed. It is the settle time itself.
	Absence time.Duration
	// Resurvey is the pause between two rounds of questions that must give the same answer.
	Resurvey time.Duration
	// Poll is the longest pause between two looks at something that Rancher is working on.
	Poll time.Duration
	// Ask is the usual pause between two requests to Rancher by a host whose wait has lasted. Every host of a fleet may be waiting.
	Ask time.Duration
	// BehindWatch is the pause between two readings of an object whose watch works.
	BehindWatch time.Duration
	// Rewatch is the least time between the starts of two watches.
	Rewatch time.Duration
	// DeletedClusterLinger is how long a deleted cluster may go on answering as if it were alive. Up to 30 s was seen.
	DeletedClusterLinger time.Duration
	// SurveyLimit is how long the server may stay silent about a host before the host's state is unknown.
	SurveyLimit time.Duration
	// SurveyGrace is added to SurveyLimit while the server answers, so that a denial which began late can last for Absence.
	SurveyGrace time.Duration
	// TokenRefusal is how long the server must refuse a token before the token counts as wrong.
	// A server that has just restarted refuses good tokens for a moment.
	TokenRefusal time.Duration
	// TokenRecheck is the pause between two tries at confirming a token that is in doubt.
	TokenRecheck time.Duration
	// SideQuestion bounds a round of questions that the command can do without, so that a silent server does not hold it up.
	SideQuestion time.Duration
	// ProvisioningGrace is how long a new RKE1 cluster gets to dial an etcd host before it counts as waiting for more roles.
	ProvisioningGrace time.Duration
	// SteadyKubelet is how long a kubelet must stay healthy, without a restart, before the host counts as joined.
	SteadyKubelet time.Duration
	// FinalError is how long a program must keep giving an error that is known not to pass before a join stops.
	FinalError time.Duration
	// CrashLoop is the same for a program that keeps exiting with an error that is not known.
	CrashLoop time.Duration
	// GoneWhileJoining is how long a joining host's record or plan must stay deleted or abandoned before the join stops.
	GoneWhileJoining time.Duration
	// StuckHolder is how long a removal may hold a cluster's lock before a node that is down is removed beside it.
	StuckHolder time.Duration
	// NoticeSilence is how long a Node may go on reading as Ready after its host has died. Kubernetes takes up to 55 s.
	NoticeSilence time.Duration
	// Dead is how long a node must have been down, by default, before a host of its name replaces it.
	// Kubernetes gives up on the node's pods after the same 5 minutes.
	Dead time.Duration
	// AskWhy is the pause before a question to Rancher about why a wait lasts, and AskWhyAgain the pause after an answer that was not new.
	AskWhy, AskWhyAgain time.Duration
	// Prefetch is how long a host waits for its plan before it starts to pull the images that the plan will need.
	Prefetch time.Duration
	// TunnelClosed is how long after its last connection has closed an RKE1 tunnel counts as unused.
	TunnelClosed time.Duration
	// TunnelSilent is how long an RKE1 tunnel with an open connection must carry no data to count as unused.
	TunnelSilent time.Duration
}

// TimingFor derives the durations from a settle time.
func TimingFor(settle time.Duration) Timing {
	return Timing{
		Absence:              settle,
		Resurvey:             min(settle/5, time.Second),
		Poll:                 min(settle/3, 5*time.Second),
		Ask:                  settle,
		BehindWatch:          2 * settle,
		Rewatch:              4 * settle,
		DeletedClusterLinger: 3 * settle,
		SurveyLimit:          20 * settle,
		SurveyGrace:          3 * settle,
		TokenRefusal:         min(settle, 10*time.Second),
		TokenRecheck:         min(settle, 10*time.Second) / 4,
		SideQuestion:         2 * settle,
		ProvisioningGrace:    2 * settle,
		SteadyKubelet:        min(settle/3, 5*time.Second),
		FinalError:           2 * settle,
		CrashLoop:            8 * settle,
		GoneWhileJoining:     4 * settle,
		StuckHolder:          8 * settle,
		NoticeSilence:        6 * settle,
		Dead:                 20 * settle,
		AskWhy:               2 * settle,
		AskWhyAgain:          16 * settle,
		Prefetch:             min(settle/5, 3*time.Second),
		TunnelClosed:         settle / 5,
		TunnelSilent:         4 * settle,
	}
}

// Polling is the pace at which to look at something that Rancher is working on.
func (t Timing) Polling() Policy { return Policy{First: 100 * time.Millisecond, Max: t.Poll} }

// Asking is the pace for a host that waits for long, and whose every look is one request to Rancher.
func (t Timing) Asking() Policy { return Policy{First: 100 * time.Millisecond, Max: t.Ask} }
