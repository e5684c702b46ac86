package netcheck

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Over TCP, the listener speaks first, with the greeting. A dialler that gets none has reached a real service, and leaves
// without sending it a byte. Otherwise the dialler sends its status, and the listener answers with its own.
const greeting = "nodegate netcheck 1\n"

// maxStatus bounds what is read from a peer.
const maxStatus = 32 << 10

// status is what one host tells another. It has no free text, so nothing that a peer sends is ever printed.
type status struct {
	// Digest covers the list of hosts and ports, which the indexes below refer to.
	Digest string `json:"digest"`
	// IsNode means that the host belongs to a cluster, and leaves the ports to that cluster's services.
	IsNode bool `json:"node,omitempty"`
	// Listening has a bit for each port that the sender listens on.
	Listening portSet `json:"listening"`
	// Paths holds the sender's results, one for each host.
	Paths []pathStatus `json:"paths"`
}

// pathStatus is what one host knows of its path to another.
type pathStatus struct {
	// Heard means that netcheck is known to run on the other host.
	Heard bool `json:"heard,omitempty"`
	Done  bool `json:"done,omitempty"`
	// Received has a bit for each UDP port on which a probe from the other host arrived.
	Received portSet `json:"received,omitempty"`
	// Ports has a result for each port.
	Ports []result `json:"ports"`
	MTU   pathMTU  `json:"mtu,omitzero"`
}

// portSet is a set of indexes into the list of ports.
type portSet uint64

func (s portSet) has(port int) bool { return s&(1<<port) != 0 }
func (s *portSet) add(port int)     { *s |= 1 << port }

func digestOf(hosts []Host, ports []Port) string {
	sum := sha256.New()
	// Addresses are left out, because a host often looks its own name up as a loopback address.
	for _, host := range hosts {
		fmt.Fprintln(sum, host.Name, host.Roles)
	}
	for _, port := range ports {
		fmt.Fprintln(sum, port, port.from, port.to)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

var errBadStatus = errors.New("the peer's status does not fit the list")

// readStatus reads a peer's status. If its digest is ours, its indexes and results are known to be in range.
func (s *session) readStatus(from io.Reader) (status, error) {
	var theirs status
	if err := json.NewDecoder(io.LimitReader(from, maxStatus)).Decode(&theirs); err != nil {
		return status{}, err
	}
	malformed := func(p pathStatus) bool {
		return len(p.Ports) != len(s.ports) || slices.Max(p.Ports) > lastResult
	}
	if theirs.Digest == "" || theirs.Digest == s.digest && (len(theirs.Paths) != len(s.hosts) || slices.ContainsFunc(theirs.Paths, malformed)) {
		return status{}, errBadStatus
	}
	return theirs, nil
}

// A datagram is one of these marks, then the size of the probe as two bytes, and in a probe any padding. An answer is thus
// never larger than its probe. The marks start with a zero byte, so that VXLAN and WireGuard discard a probe that reaches them.
const probeMark, answerMark = "\x00nodegate netcheck?", "\x00nodegate netcheck!"

const smallestDatagram = len(probeMark) + 2

func datagram(mark string, probeSize, padTo int) []byte {
	packet := binary.BigEndian.AppendUint16([]byte(mark), uint16(probeSize))
	return append(packet, make([]byte, max(0, padTo-len(packet)))...)
}

// parseDatagram returns the size that a datagram with that mark carries.
func parseDatagram(mark string, packet []byte) (probeSize int, ok bool) {
	if len(packet) < smallestDatagram || !bytes.HasPrefix(packet, []byte(mark)) {
		return 0, false
	}
	return int(binary.BigEndian.Uint16(packet[len(mark):])), true
}
