package node

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"
)

// This file finds the member of etcd that keeps a server from joining or from starting.

var (
	// addingLine is what RKE2 and K3s log before each try at joining: the new member, and those that etcd has. Old releases
	// leave out the new member's name.
	addingLine = regexp.MustCompile(`Adding (?:member )?(?:(\S*)=)?https?://(\S+) to etcd cluster \[([^\]]*)\]`)
	listedPeer = regexp.MustCompile(`(\S*)=https?://(\S+)`)
	// failedDial is how etcd says that it cannot reach another member.
	failedDial = regexp.MustCompile(`dial tcp (\S+:2380): `)
	// memberSuffix is what RKE2 and K3s add to a node's name to name its member.
	memberSuffix = regexp.MustCompile(`-[0-9a-f]{8}$`)
)

// NameOfMember returns the name of the node that an etcd member is named after.
func NameOfMember(member string) string { return memberSuffix.ReplaceAllString(member, "") }

// EtcdObstacle names the member that is in the way of a server whose log shows that etcd does not let it in: one that has
// this host's address, or else those that do not answer. Under --root it dials nothing.
func EtcdObstacle(ctx context.Context, root hostfs.Root, log string) (c Cause, found bool) {
	tries := addingLine.FindAllStringSubmatchIndex(log, -1)
	if len(tries) == 0 {
		return c, false
	}
	// The refusal of the latest try may not have been logged yet.
	since := log[tries[max(0, len(tries)-2)][0]:]
	if !EtcdRefusal.In(since) && !LearnerSeat.In(since) {
		return c, false
	}
	try := addingLine.FindStringSubmatch(log[tries[len(tries)-1][0]:])
	ownName, ownAddress := try[1], try[2]
	var others []Port
	for _, peer := range listedPeer.FindAllStringSubmatch(try[3], -1) {
		switch name, address := peer[1], peer[2]; {
		case address != ownAddress:
			others = append(others, Port{Address: address, Purpose: name})
		case name != "" && name != ownName:
			return Cause{
				Reason: EtcdRefusal.Reason, Seen: fmt.Sprintf("etcd still has the member %s at this host's address, %s", name, address),
				Remedy: "That member is an earlier host's. Take it out with \"nodegate remove " + removalName(name, ownName) + `".`,
			}, true
		}
	}
	// A learner that does not answer is most often another host that is still starting.
	if !root.Live() || !EtcdRefusal.In(since) {
		return c, false
	}
	dead := UnreachablePorts(ctx, others)
	if len(dead) == 0 {
		return c, false
	}
	var seen, nodes []string
	for _, member := range dead {
		name := member.Purpose
		if name == "" {
			name = "that never started"
		}
		seen = append(seen, fmt.Sprintf("the member %s, at %s, does not answer", name, member.Address))
		nodes = append(nodes, removalName(member.Purpose, ownName))
	}
	return Cause{
		Reason: EtcdRefusal.Reason, Seen: "etcd takes no new member, because " + strings.Join(seen, " and "),
		Remedy: "Bring that host back, and open TCP port 2380 between all etcd hosts. " +
			`If it is gone for good, run "nodegate remove ` + strings.Join(nodes, " ") + `".`,
	}, true
}

// removalName returns what "nodegate remove" takes for a member's node. A name that this host has too could mean either.
func removalName(member, own string) string {
	if name := NameOfMember(member); name != "" && name != NameOfMember(own) {
		return name
	}
	return "OLD-MACHINE"
}

// SilentPeers names the members that this host's etcd keeps failing to dial, and that do not answer now. log is the
// journal of the distribution, which on K3s has etcd's lines too.
func SilentPeers(ctx context.Context, root hostfs.Root, log string) (c Cause, found bool) {
	var peers []Port
	for _, dial := range failedDial.FindAllStringSubmatch(Current(log)+Current(LogTail(root, StaticPodLog(root, "etcd"), 0)), -1) {
		host, _, _ := net.SplitHostPort(dial[1])
		if peer := (Port{Address: dial[1], Purpose: "the etcd member on " + host}); !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	if !root.Live() {
		return c, false
	}
	var seen []string
	for _, peer := range UnreachablePorts(ctx, peers) {
		seen = append(seen, peer.String())
	}
	return Cause{
		Reason: "etcd-peers-silent", Seen: strings.Join(seen, "; "),
		Remedy: "etcd serves nothing without a majority. Start those hosts, and open TCP port 2380 between all etcd hosts. " +
			"If most are gone for good, restore a snapshot in Rancher.",
	}, len(seen) > 0
}
