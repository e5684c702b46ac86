package rancher

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// watchTimeout is how long the API server is asked to keep a watch open.
const watchTimeout = 10 * time.Minute

// Watch opens a watch in a Kubernetes API, and gives saw the resource version of each object that is added, changed or
// deleted. path must have a query. It returns when the stream ends. Like Get, it follows no redirect.
func (s *Server) Watch(ctx context.Context, path string, header http.Header, saw func(version string)) error {
	// The deadline ends a stream whose connection has died without a word.
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s%s&watch=true&timeoutSeconds=%.0f", s.URL, path, watchTimeout.Seconds()), nil)
	if err != nil {
		return err
	}
	req.Header = header
	resp, err := s.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	events := bufio.NewScanner(resp.Body)
	events.Buffer(nil, maxReply)
	for events.Scan() {
		var event struct {
			Object struct {
				Metadata struct{ ResourceVersion string }
			}
		}
		// A refusal, an error event and a proxy's page all lack the version.
		if json.Unmarshal(events.Bytes(), &event) != nil || event.Object.Metadata.ResourceVersion == "" {
			return fmt.Errorf("the watch was answered with %s, and no object", resp.Status)
		}
		saw(event.Object.Metadata.ResourceVersion)
	}
	return events.Err()
}
