package images

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// This file decides which failures of a pull are worth another try.

var pullPace = retry.Policy{First: time.Second, Max: 30 * time.Second, Within: 5 * time.Minute}

const unavailableRemedy = "See that the registry can be reached from this host, set a mirror, or bake the image into the template."

// fetch calls once for each origin until one works, and starts over while any failure may pass.
// A refusal is final only when it comes twice in a row, since a registry's balancer may refuse while it restarts.
func (s Source) fetch(ctx context.Context, ref reference.Named, origins []origin, once func(origin) error) error {
	image, started := reference.FamiliarString(ref), time.Now()
	var lastRefusal fault.Reason
	err := pullPace.Do(ctx, func() error {
		var passing, refusal error
		var slowest origin
		for _, from := range origins {
			err := once(from)
			if err == nil || ctx.Err() != nil || fault.Final(err) {
				return err
			}
			if refused := refusalOf(from, err); refused != nil {
				refusal = cmp.Or(refusal, refused)
				continue
			}
			s.Log.Warnf("pulling %s failed, trying again: %v", reference.FamiliarString(from.ref), err)
			// The failure that asks for the longest pause is the one to return, so that the next round honours them all.
			if passing == nil || !isUnreachable(err) && retry.PauseOf(err) >= retry.PauseOf(passing) {
				passing, slowest = err, from
			}
		}
		// A pause counts only now, since the next origin may have had the image.
		if err := announcePause(ctx, slowest, passing); err != nil {
			return err
		}
		// Behind an air gap the registry itself never answers, so the mirror's refusal is the one that counts.
		if refusal == nil || passing != nil && !isUnreachable(passing) {
			lastRefusal = ""
			return passing
		}
		if fault.ReasonOf(refusal) == lastRefusal {
			return refusal
		}
		lastRefusal = fault.ReasonOf(refusal)
		return fault.Passing(refusal)
	})
	if err != nil && !fault.Final(err) {
		return fault.Timeout.New("registry-unavailable", "gave up pulling %s: %w", image, err).Fix(unavailableRemedy)
	}
	if err == nil {
		s.Log.Infof("pulled %s in %s", image, time.Since(started).Round(100*time.Millisecond))
	}
	return err
}

// announcePause says so if the registry has asked for a pause. It fails at once if that would outlast the deadline.
func announcePause(ctx context.Context, from origin, err error) error {
	pause := retry.PauseOf(err)
	if pause == 0 {
		return nil
	}
	image := reference.FamiliarString(from.ref)
	if deadline, ok := ctx.Deadline(); ok && pause > time.Until(deadline) {
		return fault.Timeout.New("registry-limit", "pulling %s: the registry limits pulls (429), and asks for a wait of %s", image, pause).
			Fix("Log in to it under registries, set a mirror, or bake the image into the template.")
	}
	retry.Say(ctx, "registry-limit", pause.String()+", as the registry of "+image+" asks")
	return nil
}

// refusal is a failure that another try will not mend.
type refusal struct {
	reason      fault.Reason
	why, remedy string
	// sign recognises it in the text that Docker passes on, which is all that Docker gives.
	sign *regexp.Regexp
}

var (
	noSpace   = refusal{"images-no-space", "the disk is full", "Free space where images are kept.", regexp.MustCompile(`(?i)no space left`)}
	untrusted = refusal{"registry-untrusted", "the registry is not trusted", "Give its CA as caFile under registries.",
		regexp.MustCompile(`(?i)x509:|HTTP response to HTTPS`)}
	denied = refusal{"registry-denied", "access is denied (401)", "Check the image's name, and give the registry's login under registries in the config.",
		regexp.MustCompile(`(?i)unauthorized|denied|authentication required|no basic auth|incorrect username|forbidden`)}
	noClientCertificate = refusal{"registry-denied", "the registry wants a client certificate that it trusts",
		"Give cert_file and key_file for it in registries.yaml.",
		regexp.MustCompile(`remote error: tls: (certificate required|(bad|expired|unknown) certificate)`)}
	otherArchitecture = refusal{"image-architecture", "it is not built for this host", "Use an image that is published for this architecture.",
		regexp.MustCompile(`(?i)no matching manifest|no child with platform`)}
	unknownImage = refusal{"image-missing", "it does not exist (404)", "Check the name and tag. A mirror must hold this exact version.",
		regexp.MustCompile(`(?i)manifest.unknown|name.unknown|not found`)}
)

// In Docker's text, these show a failure of the way to the registry, or of the registry itself, whatever words follow.
var (
	unreachableText = regexp.MustCompile(`dial tcp|no such host|Client\.Timeout`)
	troubledText    = regexp.MustCompile(`(?i)(status|HTTP|code):? (5\d\d|429)|: 5\d\d [A-Z]|toomanyrequests`)
)

func isUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" || unreachableText.MatchString(err.Error())
}

// refusalOf returns the fault for a failure that will not pass by itself, and nil for any other.
func refusalOf(from origin, err error) error {
	r := kindOfRefusal(err)
	if r == nil {
		return nil
	}
	return fault.Check.New(r.reason, "pulling %s: %s: %w", reference.FamiliarString(from.ref), r.why, err).Fix(r.remedy)
}

func kindOfRefusal(err error) *refusal {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.Is(err, errUnprotectedLogin):
		return &untrusted
	case answered && (answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden):
		return &denied
	case answered && answer.StatusCode == http.StatusNotFound && len(answer.Errors) > 0:
		// A 404 without the registry's own list of errors is the page of a proxy in front of it.
		return &unknownImage
	case answered, isUnreachable(err), troubledText.MatchString(err.Error()):
		return nil
	}
	for _, r := range []*refusal{&noSpace, &untrusted, &noClientCertificate, &denied, &otherArchitecture, &unknownImage} {
		if r.sign.MatchString(err.Error()) {
			return r
		}
	}
	return nil
}
