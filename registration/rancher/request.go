package rancher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

const needsRights = "Use the token of a user who owns the cluster. Repairs need an administrator's."

const reasonInvalid fault.Reason = "api-request-invalid"

var errNotFound = errors.New("it does not exist, or the token may not see it")

// get reads one object or one page.
func get[T any](ctx context.Context, c Client, path string) (T, error) {
	return exchange[T](ctx, c, http.MethodGet, path, nil)
}

// send makes a request with a body in JSON.
func send[T, Body any](ctx context.Context, c Client, method, path string, body Body) (result T, err error) {
	content, err := json.Marshal(body)
	if err != nil {
		return result, err
	}
	return exchange[T](ctx, c, method, path, content)
}

// exchange makes a request, and decodes the answer if the request was a GET. The error is final only if Rancher itself
// refused the request, and went on refusing it for the client's Patience.
func exchange[T any](ctx context.Context, c Client, method, path string, content []byte) (T, error) {
	return insist(ctx, c, func(c Client) (result T, err error) {
		reply, err := c.Server.Send(ctx, method, path, c.header(method), content)
		if err != nil {
			return result, err
		}
		if err := judge(method, path, reply); err != nil || method != http.MethodGet {
			return result, retry.AsAsked(err, reply.Header)
		}
		if err := json.Unmarshal([]byte(reply.Body), &result); err != nil {
			return result, notRancher(method, path, "JSON of another shape")
		}
		return result, nil
	})
}

// insist repeats ask while Rancher rejects it, until the rejection has lasted for the client's Patience. A server that has
// just started refuses good tokens and has empty lists. ask gets a client with no patience, so that the waits do not add up.
func insist[T any](ctx context.Context, c Client, ask func(Client) (T, error)) (T, error) {
	patience := retry.Patience{Limit: c.Patience}
	for {
		result, err := ask(c.impatient())
		if !isRejection(err) || patience.Lasted() {
			return result, err
		}
		if retry.Sleep(ctx, min(c.Patience/4, time.Second)) != nil {
			return result, fault.Passing(err)
		}
	}
}

// isRejection reports whether err is a no from Rancher that may pass. A request that Rancher calls invalid is not sent again,
// and neither is one whose answer is past one of our size limits.
func isRejection(err error) bool {
	lasting := fault.ReasonOf(err) == reasonInvalid || errors.Is(err, hostfs.ErrTooLarge) || errors.Is(err, errEndless)
	return fault.KindOf(err) == fault.Rejected && fault.Final(err) && !lasting
}

// impatient returns a client that takes Rancher's first refusal as its answer. It is for requests that may well get 404.
func (c Client) impatient() Client {
	c.Patience = 0
	return c
}

func (c Client) header(method string) http.Header {
	header := http.Header{"Authorization": {"Bearer " + string(c.Token)}, "Accept": {"application/json"}, "Content-Type": {"application/json"}}
	if c.Token == "" {
		header.Del("Authorization")
	}
	if method == http.MethodPatch {
		header.Set("Content-Type", "application/merge-patch+json")
	}
	return header
}

// judge returns nil if Rancher carried the request out, a fault if Rancher refused it, and a passing error otherwise.
func judge(method, path string, reply Reply) error {
	if reply.Status < http.StatusMultipleChoices {
		if isAPIObject(reply.Body) || method != http.MethodGet && isEmpty(reply.Body) {
			return nil
		}
		return notRancher(method, path, reply.String())
	}
	message, isRancher := errorMessage(reply.Body)
	if !isRancher {
		return notRancher(method, path, reply.String())
	}
	path, _, _ = strings.Cut(path, "?")
	answered := strings.TrimSpace(fmt.Sprintf("%s %s answered %s %s", method, path, reply, secret.Excerpt(message, 300)))
	switch {
	case reply.Status == http.StatusUnauthorized:
		return fault.Rejected.New("api-token-refused", "Rancher does not accept the API token").
			Fix("It may have expired. Make a new one, with no cluster scope.")
	case reply.Status == http.StatusForbidden:
		return fault.Rejected.New("api-forbidden", "the API token may not %s %s", method, path).Fix(needsRights)
	case reply.Status == http.StatusNotFound:
		return fault.Rejected.New("api-object-missing", "%s %s: %w", method, path, errNotFound).Fix(needsRights)
	case reply.Status == http.StatusConflict && method == http.MethodPatch:
		return fault.Refused.New("api-object-changed", "%s changed after it was read, so nothing was done", path).Fix("Run the repair again.")
	case reply.Status == http.StatusUnprocessableEntity:
		return fault.Rejected.New(reasonInvalid, "%s", answered).Fix("See the node and its cluster in Rancher.")
	}
	return errors.New(answered)
}

// notRancher is the error for an answer that an ingress, a firewall or a proxy gave in Rancher's place. It is never final.
func notRancher(method, path, answer string) error {
	path, _, _ = strings.Cut(path, "?")
	return fault.Passing(fault.Timeout.New("api-not-rancher", "the answer to %s %s is not that of Rancher's API: %s", method, path, answer).
		Fix("Something in front of Rancher answered in its place. Check that Rancher is up, and that the ingress, firewall or proxy passes /v3 and /v1."))
}

// errorMessage returns the message of an error in the format of Rancher's API, or of the Kubernetes API behind it.
func errorMessage(body string) (message string, ok bool) {
	var refusal struct{ Type, Kind, Message string }
	ok = json.Unmarshal([]byte(body), &refusal) == nil && (refusal.Type == "error" || refusal.Kind == "Status")
	return refusal.Message, ok
}

// isAPIObject reports whether body is a JSON object with one of the keys that every list, object or setting has.
func isAPIObject(body string) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal([]byte(body), &fields) == nil &&
		slices.ContainsFunc([]string{"baseType", "id", "kind", "metadata", "data", "value", "systemImages"}, func(key string) bool { return fields[key] != nil })
}

// isEmpty reports whether body is what an action or a deletion answers when it has nothing to say.
func isEmpty(body string) bool {
	return slices.Contains([]string{"", "{}", "null"}, strings.TrimSpace(body))
}
