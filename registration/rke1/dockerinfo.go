package rke1

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

var infoPending = retry.Wait{Reason: "docker-info-pending", What: "the server to store Docker's info", Remedy: checkTheServer}

// storeDockerInfo adds Docker's info to the record. Rancher makes no plan for a node without it.
func (j *join) storeDockerInfo(ctx context.Context) error {
	params := paramsOf(j.Node)
	refused := refusals{retry.Patience{Limit: j.Settle}}
	missing := retry.Patience{Limit: retry.TimingFor(j.Settle).GoneWhileJoining}
	pause := controllerTime(j.writeTook, retry.BurstLeft(ctx))
	retry.Say(ctx, infoPending.Reason, infoPending.What)
	return infoPending.GaveUp(registerPace.Do(ctx, func() (err error) {
		if params.DockerInfo == nil {
			params.DockerInfo, err = j.dockerInfo(ctx)
			if err != nil {
				return j.warnOfRetry(fmt.Errorf("asking Docker for its info: %w", err))
			}
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
		sent := time.Now()
		reply, stored, err := getConfig(ctx, j.server, j.Token, params)
		// An update that was lost has waited in the queue behind the write that beat it, so little of the controller's work is left.
		pause = time.Since(sent) / 2
		if err != nil || stored {
			return j.warnOfRetry(refused.note(err))
		}
		if classify(reply.Body) == nodeNotFound {
			return missing.After(fault.Rejected.New("record-gone", "the record of %s is gone from the server", j.Node.Name).
				Fix("If it was not deleted on purpose, run join again."))
		}
		missing.Reset()
		return refused.note(j.refusalError(reply))
	}))
}

// controllerTime estimates how long Rancher's node controller needs for a new record, from how long our own write took.
// The controller's writes wait in the same queue as ours, one after the other. An update that is sent before they are through
// is lost, and takes a turn in that queue all the same. Its two writes take twice as long as ours did, and up to
// six times as long while the rest of a burst is still making the queue grow.
func controllerTime(writeTook, burstLeft time.Duration) time.Duration {
	return min(50*time.Millisecond+min(2*writeTook+burstLeft, 6*writeTook), 10*time.Second)
}

// dockerInfo returns the part of Docker's info that Rancher keeps.
func (j *join) dockerInfo(ctx context.Context) (*dockerInfo, error) {
	whole, err := j.Docker.Info(ctx)
	if err != nil {
		return nil, err
	}
	raw, err := json.Marshal(whole)
	if err != nil {
		return nil, err
	}
	kept := new(dockerInfo)
	return kept, json.Unmarshal(raw, kept)
}
