package lease

import "strings"

// Verb is the command for which an etcd slot or a cluster's lock is held.
type Verb string

// The verbs.
const (
	Join   Verb = "join"
	Leave  Verb = "leave"
	Remove Verb = "remove"
	// Maintain holds a Lease from "maintain begin" to "maintain end".
	Maintain Verb = "maintain"
)

// Holder says who holds a Lease, and for what. A Lease stores it as NODE/HOST/VERB/MACHINE, and leaves out empty parts at
// the end. Registration slots have only NODE/HOST, and so do the etcd slots of format 1, which wrote NODE/remove for remove.
type Holder struct {
	// Node is for people to read. It identifies nothing, since names are reused.
	Node string
	// Host is the id in the host's state. For remove, which keeps no state, it is a random id of the run.
	// For maintain it is the Node's UID, which is the same from every machine, and under which no join frees anything.
	Host string
	Verb Verb
	// Machine is the Machine that is being added or removed, or on RKE1 the node's record as ID@UUID. A joining RKE1 host has none yet.
	Machine string
}

// ParseHolder reads a Lease's holderIdentity.
func ParseHolder(identity string) Holder {
	parts := append(strings.SplitN(identity, "/", 4), "", "", "")
	if parts[1] == string(Remove) {
		return Holder{Node: parts[0], Verb: Remove}
	}
	return Holder{Node: parts[0], Host: parts[1], Verb: Verb(parts[2]), Machine: parts[3]}
}

// MarshalText makes JSON show a Holder as a Lease stores it.
func (h Holder) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

func (h Holder) String() string {
	if h.Host == "" && h.Verb == Remove {
		return h.Node + "/" + string(Remove)
	}
	return strings.TrimRight(strings.Join([]string{h.Node, h.Host, string(h.Verb), h.Machine}, "/"), "/")
}
