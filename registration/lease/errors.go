package lease

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/nodegate/nodegate/internal/hostfs"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// maxReply bounds every answer. A watch ends when it has sent this much, and its caller then starts another.
const maxReply = 4 << 20

// sizeLimit cuts off answers that are longer than maxReply, since client-go reads an answer of any size.
type sizeLimit struct{ next http.RoundTripper }

func (s sizeLimit) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReply)
	}
	return resp, err
}

// statusError is an answer other than success.
type statusError struct {
	Code    int
	Message string
	// FromAPI is false for the error page of a proxy in front of the API server.
	FromAPI bool
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the lease store answered %d %s: %s", e.Code, http.StatusText(e.Code), e.Message), ": ")
}

// HasStatus reports whether err is an answer with that HTTP status.
func HasStatus(err error, code int) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.Code == code
}

// notFound reports whether the API server itself said that the object does not exist.
func notFound(err error) bool {
	e, ok := errors.AsType[*statusError](err)
	return ok && e.Code == http.StatusNotFound && e.FromAPI
}

// Denied reports whether the store refused the credentials, or what was asked with them.
func Denied(err error) bool {
	return HasStatus(err, http.StatusUnauthorized) || HasStatus(err, http.StatusForbidden)
}

// explain turns an error of client-go into one that names the lease store, with a remedy where there is one.
func explain(err error) error {
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fault.Rejected.New("lease-store-answer-too-large", "the lease store's answer is %w", hostfs.TooLarge(maxReply)).
			Fix("Give the slots a namespace of their own.")
	}
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return err
	}
	answer := &statusError{Code: int(refusal.ErrStatus.Code)}
	// An answer that is not a Kubernetes Status is a proxy's error page, which has no message worth showing.
	if !apierrors.IsUnexpectedServerError(err) {
		answer.Message, answer.FromAPI = secret.Excerpt(refusal.ErrStatus.Message, 500), true
	}
	if Denied(answer) {
		return fault.Rejected.New("lease-store-denied", "%w", answer).
			Fix("Use the credentials that \"nodegate lease init\" prints. Before 2.6, Rancher takes only its own API tokens here.")
	}
	return answer
}
