//go:build linux

package health

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/preflight"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration/rancher"
)

// savedFacts lists what a node's programs have saved, or will derive at their next start, and holds each against what is
// true now. A row fails if the node is broken by it already, and warns if it will be. It is shown under its check, and its
// remedy is for the program that holds the value, since no setting of nodegate's reaches that.
var savedFacts = []struct {
	check   string
	compare func(*look, context.Context) Check
}{
	{"address", (*look).joinedAddress},
	{"address", onDistribution(configuredAddress)},
	{"address", onDistribution(nextAddress)},
	{"certificates", (*look).certificates},
	{"saved", (*look).agentsCA},
	{"saved", onDistribution(agentsServer)},
	{"saved", onDistribution(agentsProxy)},
	{"saved", onDistribution(agentsFile)},
	{"saved", onDistribution(nextName)},
	{"saved", onDistribution(nodePassword)},
	{"saved", onDistribution(clusterToken)},
	{"saved", onDistribution(distributionsProxy)},
	{"saved", onDistribution(configFiles)},
}

// agrees is the result of a row that has nothing to say.
var agrees = Check{}

func onDistribution(compare func(context.Context, *distribution) Check) func(*look, context.Context) Check {
	return func(l *look, ctx context.Context) Check {
		if d, ok := l.setup.(*distribution); ok {
			return compare(ctx, d)
		}
		return agrees
	}
}

// compareSaved returns a check that gives the worst of its rows, together with all that are as bad.
func compareSaved(id string) func(*look, context.Context) Check {
	return func(l *look, ctx context.Context) Check {
		rank := func(c Check) int {
			return slices.Index([]preflight.Status{preflight.Skipped, preflight.Pass, preflight.Warn, preflight.Unproven, preflight.Fail}, c.Status)
		}
		worst := agrees
		for _, fact := range savedFacts {
			if fact.check != id {
				continue
			}
			switch c := fact.compare(l, ctx); {
			case rank(c) > rank(worst):
				worst = c
			case rank(c) == rank(worst) && c.Remedy != "":
				worst.Observed += "; " + c.Observed
				if !strings.Contains(worst.Remedy, c.Remedy) {
					worst.Remedy += " " + c.Remedy
				}
			}
		}
		switch {
		case worst.Status != "":
			return worst
		case ctx.Err() != nil:
			// A row that gets no answer has nothing to say, so its silence counts only while there is time left.
			return unknown("the time ran out before every saved value was compared")
		}
		return passed("nothing that the node's programs have saved is seen to be out of date")
	}
}

func (l *look) joinedAddress(context.Context) Check {
	join := l.join
	switch {
	case join == nil || !join.AddressWasLocal:
		// Only an address that was the host's own can be missed.
		return skipped("nodegate does not know the host to have joined with an address of its own")
	case !l.Settings.Root.Live():
		return unknown(notLive)
	}
	was, _, _ := strings.Cut(cmp.Or(join.Node.InternalAddress, join.LocalAddress), ",")
	if network.HasAddress(was) {
		return passed("the host still has %s", was)
	}
	return failed(node.AddressChanged.Reason, fmt.Sprintf("it joined as %s, which is on no interface now", was), node.AddressChanged.Remedy)
}

// configuredAddress looks at the addresses that the kubelet is told to use, and at the one that etcd last started with.
func configuredAddress(_ context.Context, d *distribution) Check {
	if _, err := net.InterfaceAddrs(); err != nil || !d.Root.Live() {
		return agrees
	}
	gone := func(address string) bool {
		return net.ParseIP(address).IsGlobalUnicast() && !network.HasAddress(address)
	}
	if i := slices.IndexFunc(d.Plan.NodeIPs, gone); i >= 0 {
		return failed(node.AddressChanged.Reason, "the node-ip of "+d.Plan.Distribution+" is "+d.Plan.NodeIPs[i]+", which is on no interface now",
			node.AddressChanged.Remedy)
	}
	var etcd struct {
		Peer string `json:"initial-advertise-peer-urls"`
	}
	if yaml.Unmarshal([]byte(d.Root.Text(d.DataDir()+"/server/db/etcd/config")), &etcd) == nil && gone(hostOf(etcd.Peer)) {
		return failed(node.AddressChanged.Reason, "this host's etcd member is at "+hostOf(etcd.Peer)+", which is on no interface now", node.AddressChanged.Remedy)
	}
	return agrees
}

// nextAddress looks at a node with no node-ip, which takes an address of the default route's card at each start.
func nextAddress(_ context.Context, d *distribution) Check {
	c := d.Plan.Config
	chosenElsewhere := c.CloudProvider+c.KubeletArgs["cloud-provider"]+c.FlannelInterface+c.KubeletArgs["node-ip"] != "" || c.OwnVPN
	if !d.Root.Live() || len(c.NodeIPs) > 0 || chosenElsewhere {
		return agrees
	}
	all, _ := network.Addresses()
	all = slices.DeleteFunc(all, func(a network.Address) bool { return !a.Default })
	inUse := d.ownNode().InternalIPs
	if len(all) == 0 || len(inUse) == 0 || slices.ContainsFunc(all, func(a network.Address) bool { return slices.Contains(inUse, a.Addr.String()) }) {
		return agrees
	}
	return warned(node.AddressChanged.Reason,
		fmt.Sprintf("the Node has the address %s, and at its next start it will take %s, by the default route", inUse[0], all[0].Addr),
		"Give the host its address and its default route back. If it still has the address, set node-ip to it in "+d.configDir()+".")
}

// certificateWarning is how long before its end a certificate is warned of. RKE2 and K3s renew one at a restart from 90 days before.
const certificateWarning = 30 * 24 * time.Hour

func (l *look) certificates(context.Context) Check {
	var end time.Time
	var next Check
	var invalid, remedies []string
	for _, file := range l.setup.certificateFiles() {
		// A file that holds no certificate, such as a key, is passed over.
		chain, err := cert.ParseCertsPEM([]byte(l.Settings.Root.Text(file)))
		if err != nil {
			continue
		}
		c := chain[0]
		seen, remedy := file+" "+node.Validity(c), node.RenewalOf(file, c)
		if now := time.Now(); now.After(c.NotAfter) || now.Before(c.NotBefore) {
			if invalid = append(invalid, seen); !slices.Contains(remedies, remedy) {
				remedies = append(remedies, remedy)
			}
		}
		if end.IsZero() || c.NotAfter.Before(end) {
			end, next = c.NotAfter, warned("node-certificate-expiring", seen, remedy)
		}
	}
	const named = 3
	if len(invalid) > named {
		invalid = append(invalid[:named:named], fmt.Sprintf("and %d more", len(invalid)-named))
	}
	switch {
	case end.IsZero():
		return unknown("no certificate of the node could be read")
	case len(invalid) > 0:
		return failed(node.CertificateExpired, strings.Join(invalid, "; "), strings.Join(remedies, " "))
	case time.Until(end) < certificateWarning:
		return next
	}
	return passed("the first certificate to expire does so on %s", end.UTC().Format(time.DateOnly))
}

// agentsCA fails if the agent does not trust its server, and the CA that the server offers would vouch for it.
func (l *look) agentsCA(ctx context.Context) Check {
	if l.link == nil || !rancher.UnknownCA(l.ping()) {
		return agrees
	}
	return l.setup.staleCA(ctx)
}

// answers reports whether Rancher answers on a link, and closes the link.
func answers(ctx context.Context, link *rancher.Link) bool {
	defer link.Close()
	reply, err := link.Verified().Get(ctx, "/ping", nil)
	// A certificate that is not trusted still shows that the way is open.
	return err == nil && reply.IsPong() || rancher.UnknownCA(err)
}

// agentIsCutOff reports whether the agent's way does not lead to Rancher at all.
func (d *distribution) agentIsCutOff() bool {
	return d.link != nil && d.ping() != nil && !rancher.UnknownCA(d.ping())
}

func agentsServer(ctx context.Context, d *distribution) Check {
	now := d.Settings.Server
	if !d.agentIsCutOff() || now == "" || network.SameServer(now, d.host.Connection.Server) {
		return agrees
	}
	if !answers(ctx, rancher.AgentLink(rancher.Trust{URL: now, Env: d.saved.Env}, d.host.Connection.CA, false)) {
		return agrees
	}
	return failed("agent-server-stale", "Rancher's agent has saved the server "+d.host.Connection.Server+", which does not answer, while "+now+" does",
		"If Rancher has moved, check its server-url setting. "+node.ReinstallAgent)
}

func agentsProxy(ctx context.Context, d *distribution) Check {
	if !d.agentIsCutOff() {
		return agrees
	}
	present := d.saved
	present.Env = d.Settings.AgentEnv()
	was, now := describeWay(d.saved.Env, present.Connection.Server), describeWay(present.Env, present.Connection.Server)
	if was == now || !answers(ctx, present.Way(present.Connection.CA)) {
		return agrees
	}
	return failed("agent-proxy-stale", "Rancher's agent goes to Rancher "+was+", which fails, while Rancher answers "+now,
		"Correct HTTPS_PROXY and NO_PROXY in /etc/systemd/system/rancher-system-agent.env, restart rancher-system-agent, "+
			"and correct the cluster's agent variables in Rancher.")
}

func describeWay(env map[string]string, server string) string {
	if proxy := network.ProxyFor(env, server); proxy != nil {
		return "through the proxy " + proxy.Host
	}
	return "directly"
}

// agentsFile looks at the connection file, which the agent reads only as it starts, and refuses with any mode but 0600.
func agentsFile(_ context.Context, d *distribution) Check {
	file := inventory.AgentVarDir + "/" + inventory.ConnectionFile
	if d.host.Connection != nil {
		file = d.host.Connection.File
	}
	info, err := os.Stat(d.Root.Literal(file))
	_, unread := d.Root.ReadFile(file)
	switch installed := d.Root.Exists("/etc/systemd/system/" + inventory.AgentUnit); {
	case d.host.Connection == nil && (unread == nil || installed && os.IsNotExist(err)):
		return failed("agent-file-unusable", "the connection file of Rancher's agent, "+file+", is missing or damaged", node.ReinstallAgent)
	case err == nil && info.Mode().Perm() != 0o600:
		return warned("agent-file-unusable", "Rancher's agent will refuse "+file+" at its next start, for its mode", "Run: chmod 600 "+file)
	}
	return agrees
}

// nextName compares the Node's name with the one that the distribution derives at each start, and with its etcd member's.
func nextName(_ context.Context, d *distribution) Check {
	c, was := d.Plan.Config, d.CertifiedName()
	hostname, _ := os.Hostname()
	variable := node.UnitVariables(d.Root, d.enabledUnit())[strings.ToUpper(d.Plan.Distribution)+"_NODE_NAME"]
	next := strings.ToLower(cmp.Or(c.NodeName, variable, hostname))
	if was == "" || !d.Root.Live() && c.NodeName == "" || c.CloudProvider != "" || d.Plan.Distribution == "" {
		return agrees
	}
	// The setting with-node-id adds the same kind of suffix as a member's name has.
	same := func(a, b string) bool { return node.NameOfMember(a) == node.NameOfMember(b) }
	remedy := func(name string) string {
		return "Set node-name to " + name + " in a file in " + d.configDir() + ", or give the host that name back and keep cloud-init and DHCP from changing it."
	}
	// Old releases name the member after the hostname's first label, whatever the Node's name is.
	renamedFrom := func(first string) bool {
		return first != "" && c.NodeName+variable == "" && same(was, next) && !same(first, was) && !strings.HasPrefix(was, strings.ToLower(first)+".")
	}
	first := node.NameOfMember(d.Root.Text(d.DataDir() + "/server/db/etcd/name"))
	if first == "" && d.join != nil {
		first = d.join.Node.Name
	}
	switch {
	case renamedFrom(first):
		return warned("name-changed", "this host joined as "+first+", and has since started as "+was+", which is a second Node",
			remedy(first)+" Then restart "+d.Plan.Distribution+", and delete the Node "+was+".")
	case !same(was, next):
		return warned("name-changed", "the Node is "+was+", and at its next start "+d.Plan.Distribution+" will register "+next+" as a second Node", remedy(was))
	}
	return agrees
}

func nodePassword(_ context.Context, d *distribution) Check {
	if _, err := d.Root.ReadFile(inventory.NodePassword); !os.IsNotExist(err) || !d.Root.Live() || d.CertifiedName() == "" {
		return agrees
	}
	return warned(node.NodePassword.Reason, inventory.NodePassword+" is gone, so the next start makes a password that the cluster will reject",
		"Put the file back, or delete the Secret "+d.CertifiedName()+".node-password."+d.Plan.Distribution+" in the cluster's namespace kube-system.")
}

// clusterToken compares a server's configured token with the one that its datastore is encrypted with.
func clusterToken(_ context.Context, d *distribution) Check {
	// A full token has the form K10HASH::USER:PASSWORD, and the config may give only the password.
	password := func(token string) string { return token[strings.LastIndexByte(token, ':')+1:] }
	file := d.DataDir() + "/server/token"
	saved, configured := password(d.Root.Text(file)), password(string(d.Plan.Token))
	if saved == "" || configured == "" || saved == configured {
		return agrees
	}
	return warned("cluster-token-differs", "the token in the config of "+d.Plan.Distribution+" is not the one in "+file+", so its next start may fail",
		"Take any token of this host's own out of "+d.configDir()+". If the token was rotated by hand, put the new one in the cluster's state Secret in Rancher.")
}

// distributionsProxy dials the proxy through which the distribution and its containerd pull images.
func distributionsProxy(ctx context.Context, d *distribution) Check {
	unit := d.enabledUnit()
	env := node.UnitVariables(d.Root, unit)
	proxy, err := url.Parse(cmp.Or(env["CONTAINERD_HTTPS_PROXY"], network.ProxyVariable(env, "HTTPS_PROXY")))
	if err != nil || proxy.Port() == "" || unit == "" || !d.Root.Live() {
		return agrees
	}
	for _, port := range node.UnreachablePorts(ctx, []node.Port{{Address: proxy.Host, Purpose: "the proxy that the unit " + unit + " has saved"}}) {
		return warned("node-proxy-stale", port.String(),
			"Images cannot be pulled through it. Correct the cluster's agent variables in Rancher, or the unit's own file in /etc/default.")
	}
	return agrees
}

func configFiles(_ context.Context, d *distribution) Check {
	if file := d.Plan.BrokenConfig(d.Root); d.Plan.Distribution != "" && file != "" {
		return warned("argument-refused", file+" is not a YAML map, so "+d.Plan.Distribution+" cannot start again", "Correct that file.")
	}
	return agrees
}
