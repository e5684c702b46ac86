package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/nodegate/nodegate/internal/secret"
)

// webhook posts each report as JSON.
type webhook struct {
	// URL is treated as a secret, since many services put their token in its path.
	URL secret.Value
	// Token, if set, is sent as a bearer token.
	Token     secret.Value
	Transport http.RoundTripper
}

// Send posts one report. It follows no redirect, which could carry the token to another host.
func (w webhook) Send(ctx context.Context, r Report) error {
	if r.State.isRehearsal() {
		// A receiver that keeps each host's last report must not lose that of its join.
		r.Host += "-rehearsal"
	}
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w.URL), bytes.NewReader(content))
	if err != nil {
		// The library's error would quote the URL.
		return errors.New("its URL is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "nodegate")
	if w.Token != "" {
		req.Header.Set("Authorization", "Bearer "+string(w.Token))
	}
	resp, err := w.Transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s answered %d %s", req.URL.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return nil
}
