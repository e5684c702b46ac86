package cluster

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
)

// This file words what keeps a run from taking or freeing its lock.

// The reasons for which the cluster's own lock cannot be used.
const (
	reasonLockDenied      fault.Reason = "cluster-lock-denied"
	reasonLockUnreachable fault.Reason = "cluster-lock-unreachable"
)

// explain turns a failed request for a Lease into a wait, or into a fault once the failure has lasted.
func (l *lock) explain(p *part, err error) error {
	patience := &p.denied
	if !lease.Denied(err) {
		p.denied.Reset()
		patience = &p.failing
	}
	switch {
	case errors.Is(err, lease.ErrChanged):
		return p.wait()
	case fault.Final(err) && !lease.Denied(err):
		return err
	case p.inStore && !patience.Lasted():
		return retry.Wait{Reason: "lease-store-unreachable", What: fmt.Sprintf("the lease store to answer (%v)", err)}
	case p.inStore && lease.Denied(err):
		return err
	case p.inStore:
		return lease.OutOfReach(patience.Limit, err)
	case !patience.Lasted() || l.patient && !lease.Denied(err):
		return retry.Wait{Reason: reasonLockUnreachable, What: fmt.Sprintf("the cluster's lock to be within reach (%v)", err), Remedy: seeToConnection}
	case lease.Denied(err) && l.Settings.APIToken == "":
		return fault.Rejected.New(reasonLockDenied, "the lease store's account may not use the cluster's lock: %w", err).Fix("Run nodegate lease init again.")
	case lease.Denied(err):
		return fault.Rejected.New(reasonLockDenied, "the API token may not use the cluster's lock, the Lease kube-system/%s", lease.ClusterLock).
			Fix("Use the token of a Cluster Owner.")
	}
	return fault.Timeout.New(reasonLockUnreachable, "the cluster's lock was out of reach for %s: %w", patience.Limit, err).Fix(seeToConnection)
}

const seeToConnection = "See that the cluster is connected to Rancher, then run the command again."

// wait names the Lease's holder.
func (p *part) wait() retry.Wait {
	h := p.claim.Holder
	wait := retry.Wait{Reason: "cluster-lock", What: "the cluster's lock"}
	if p.inStore {
		wait = retry.Wait{Reason: "etcd-slot", What: "the etcd slot"}
	}
	if p.claim.Free {
		return wait
	}
	wait.What += " (held by " + h.Node + ")"
	if h.Verb == "" {
		// A host's claim in format 1 names no Machine, so remove cannot tell that it is that node's.
		wait.Remedy = "Run nodegate again on that host. If it is gone for good, run: nodegate lease release " + h.Node
		return wait
	}
	// The remedy names the Machine, because a replacement may have the node's name by now.
	wait.What += ", for " + string(h.Verb)
	if h.Verb == lease.Maintain {
		wait.Remedy = awaitMaintenance(h.Node).Remedy
		return wait
	}
	wait.Remedy = fmt.Sprintf("If that run was cut off, run it again. If its host is gone for good, run: nodegate remove %s. "+
		"As a last resort, run: nodegate lease release %s", cmp.Or(h.Machine, h.Node), h.Node)
	return wait
}

func (l *lock) notReleased(cause error) error {
	return fault.Timeout.New("etcd-slot-not-released", "the etcd slot could not be released, and other etcd hosts are waiting for it: %w", cause).
		Fix("Run nodegate again, or: nodegate lease release " + l.me.Node)
}
