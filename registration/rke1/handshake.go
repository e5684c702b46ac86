package rke1

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

// registerPace starts with short pauses and goes on for long, because a conflict clears in milliseconds on an idle server,
// and took up to 11 s in a burst on Rancher 2.4.5. It eases by 20 s, because each try at the handshake is two requests.
// So long a pause is safe even if a failed try has made a record, since Rancher's agent is running and opens a tunnel for it.
var registerPace = retry.Policy{First: 25 * time.Millisecond, Max: 3 * time.Second, Within: 5 * time.Minute, Ease: 20 * time.Second}

const checkTheServer = "Check that Rancher and the ingress in front of it are up, then run join again; it resumes here."

var recordPending = retry.Wait{Reason: "record-pending", What: "the server to accept the registration", Remedy: checkTheServer}

// handshake creates the record unless an earlier run has, and opens our tunnel for it.
func (j *join) handshake(ctx context.Context, a registration.Attempt) error {
	// mayExist means that a request of ours may have created the record, so a record of this name is not another host's.
	mayExist := j.Resumed
	refused := refusals{retry.Patience{Limit: j.Settle}}
	return recordPending.GaveUp(registerPace.Do(ctx, func() error {
		if err := a.Admit(ctx); err != nil {
			return err
		}
		retry.Say(ctx, recordPending.Reason, recordPending.What)
		// Look the name up first, and use /register only if it is free, because /register overwrites an existing node's roles.
		answer, err := lookup(ctx, j.server, j.Token, j.Node.Name)
		switch {
		case err != nil:
			return j.warnOfRetry(refused.note(err))
		case answer.Refused:
			return refused.note(errTokenRefused)
		case answer.Exists && !mayExist:
			return confirmTaken(ctx, j.server, j.Token, j.Node.Name, j.Settle)
		}
		path := connectPath
		if !answer.Exists {
			path = registerPath
			if a.Lapsed() {
				return errors.New("the slot lapsed while the server was answering")
			}
			if err := a.Sending(); err != nil {
				return fault.KindOf(err).New(fault.ReasonOf(err), "%w", err)
			}
		}
		sent := time.Now()
		ws, reply, err := j.dial(ctx, path)
		if ws != nil {
			j.writeTook = time.Since(sent)
			j.tunnel = j.serve(ctx, ws)
			return nil
		}
		j.Log.Debug("the handshake was refused")
		if classify(reply.Body) == alreadyExists && !mayExist {
			return nameTaken(j.Node.Name)
		}
		// With no clear answer, this request may have created the record.
		mayExist = true
		if err != nil {
			return j.warnOfRetry(refused.note(err))
		}
		return refused.note(j.refusalError(reply))
	}))
}

var errTokenRefused = fault.Rejected.New("registration-token-refused", "the server no longer accepts the token").
	Fix("The token or its cluster was deleted. Copy the current join command from Rancher and run join again.")

// refusalError returns a fault for a refusal that is final if it lasts, and a plain error for any other.
func (j *join) refusalError(reply rancher.Reply) error {
	switch classify(reply.Body) {
	case tokenRefused:
		return errTokenRefused
	case clusterDeleted:
		return fault.Rejected.New("cluster-being-deleted", "the cluster is being deleted (%s)", reply).Fix("Use the join command of a live cluster.")
	case badRequest:
		return fault.Rejected.New("handshake-invalid", "the server refused the request (%s)", reply).Fix("Please report this, with the Rancher version.")
	case upgradeStripped:
		return fault.Rejected.New("websocket-stripped",
			"something between this host and Rancher strips websocket upgrades; a record for %s now exists without a tunnel", j.Node.Name).
			Fix("Let the load balancer or proxy pass the Upgrade and Connection headers, then run join again.")
	case conflict, alreadyExists, nodeNotFound:
		j.Log.Debugf("trying again after %s", reply)
		return fmt.Errorf("the server answered %s", reply)
	default:
		return j.warnOfRetry(retry.AsAsked(fmt.Errorf("the server answered %s", reply), reply.Header))
	}
}

// warnOfRetry logs an error that is about to be retried, and returns it.
func (j *join) warnOfRetry(err error) error {
	if err != nil && !fault.Final(err) {
		j.Log.Warnf("trying again: %v", err)
	}
	return err
}

// refusals makes a rejection final only once the server has given nothing but rejections for a while. One replica whose
// cache is empty, or one balancer that is set up wrongly, must not end the join.
type refusals struct{ patience retry.Patience }

// note takes the error of one try, and returns it as final or as passing.
func (r *refusals) note(err error) error {
	rejection, ok := errors.AsType[*fault.Error](err)
	if !ok || fault.KindOf(rejection) != fault.Rejected || errors.Is(err, hostfs.ErrTooLarge) {
		r.patience.Reset()
		return err
	}
	return r.patience.After(rejection)
}
