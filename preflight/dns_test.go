package preflight

import (
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/nodegate/nodegate/test/kit"
)

func TestNameServersDenialIsToldFromItsFailure(t *testing.T) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	kit.Must(t, err)
	defer conn.Close()
	alias, err := dns.NewRR("known.test. CNAME real.test.")
	kit.Must(t, err)
	address, err := dns.NewRR("real.test. A 192.0.2.1")
	kit.Must(t, err)
	codes := map[string]int{"missing.test.": dns.RcodeNameError, "broken.test.": dns.RcodeServerFailure}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		reply := new(dns.Msg).SetRcode(question, codes[question.Question[0].Name])
		if reply.Rcode == dns.RcodeSuccess {
			reply.Answer = []dns.RR{alias, address}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()

	for name, want := range map[string]string{"known.test.": "192.0.2.1", "missing.test.": "", "broken.test.": ""} {
		found, err := ask(t.Context(), conn.LocalAddr().(*net.UDPAddr).AddrPort(), name, dns.TypeA)
		if strings.Join(found, " ") != want || (err != nil) != (name == "broken.test.") {
			t.Errorf("%s: got %v, %v", name, found, err)
		}
	}
}
