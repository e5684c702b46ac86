package network

import (
	"net/http"

	"github.com/nodegate/nodegate/internal/fault"
)

func (a *Attempt) exchangeFailure(err error) cause {
	if isTimeout(err) {
		return cause{"http-no-answer", "the request went to " + a.dialled + by(routeTo(a.dialled)) + ", and no whole answer came",
			"The connection works, so the server or its load balancer is slow or stuck. Read their logs. If only large answers hang, check the path MTU."}
	}
	return cause{"http-broken", "the request went to " + a.dialled + ", and the exchange broke off",
		"The server may be restarting. If this lasts, read the logs of the server and its load balancer, and check the balancer's idle timeout."}
}

// BadAnswer explains an HTTP answer that the expected service would not give, from its status. The message is shown as it is.
func BadAnswer(status int, message string) error {
	c := cause{reason: "http-wrong-service", remedy: "Another service answers at this URL, or the ingress has no rule for its host name yet. Check the URL."}
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
		c = cause{reason: "http-unavailable", remedy: "The network and TLS work, and the service behind them is down, starting or overloaded. Check its pods and its load balancer's backends."}
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		c = cause{reason: "http-denied", remedy: "This request needs no login, so a gateway or web firewall in front of the server refused it. Allow this host there."}
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		c = cause{reason: "http-redirect", remedy: "nodegate follows no redirect. Use the final URL, and exempt nodes from any login page. " +
			"A load balancer that ends TLS must send the header X-Forwarded-Proto: https."}
	}
	return fault.Passing(fault.Unexpected.New(c.reason, "%s", message).Fix(c.remedy))
}
