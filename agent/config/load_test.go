package config

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/test/kit"
)

const minimal = "joinCommand: " + rke1 + "\n"

// withFiles writes files below /etc/nodegate in a new root.
func withFiles(t *testing.T, files map[string]string) Sources {
	root := emptyRoot(t)
	for name, content := range files {
		kit.Write(t, root.Literal("/etc/nodegate/"+name), content)
	}
	return Sources{Root: root}
}

func TestLaterSourcesWin(t *testing.T) {
	src := withFiles(t, map[string]string{
		"config.yaml":         "joinCommandFile: join.txt\njitter: 1s\ntimeout: 1s\nsettleTime: 1s\nnodeName: file\nlabels: {b: file, c: 1.10}\n",
		"join.txt":            rke1 + " --node-name command --label a=command --label b=command --taints t:NoSchedule",
		"config.d/20.yaml":    "timeout: 3s\nsettleTime: 3s\nlease:\n  tokenFile: /etc/nodegate/token\n",
		"config.d/10.yaml":    "timeout: 2s\njitter: 2s\nroles: [Control-Plane]\ntaints: ['u:NoExecute']\n",
		"config.d/30.yaml.sw": "not: [read",
		"token":               "token-abc:def\n",
	})
	src.Environ = []string{"NODEGATE_SETTLE_TIME=4s", "NODEGATE_NODE_NAME=variable", "NODEGATE_LEASE_STORE_TIMEOUT=4s", "NODEGATE_ENV=NO_PROXY=a,b", "NODEGATE_ROLES="}
	src.Flags = []Flag{{"node-name", "nodeName", "flag"}}
	got, err := viewOf(src)
	kit.Must(t, err)
	kit.Contains(t, asJSON(t, got), `"jitter":"2s"`, `"timeout":"3s"`, `"settleTime":"4s"`, `"nodeName":"flag"`, `"roles":["controlplane"]`,
		`"labels":{"a":"command","b":"file","c":"1.10"}`, `"taints":["t=:NoSchedule","u=:NoExecute"]`, `"env":{"NO_PROXY":"a,b"}`,
		`"tokenFingerprint":"`+fingerprint("token-abc:def"), `"storeTimeout":"4s"`)

	src.Flags = []Flag{{"command", "joinCommand", rke2}}
	if got, err = viewOf(src); err != nil || got.Method != registration.SystemAgent {
		t.Fatalf("a command must replace an earlier command file: %+v %v", got, err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = minimal + "labels:\n  zone: a\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	kit.Must(t, err)
	for name, content := range map[string]string{
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":       utf16,
		"documents":    "---\n" + minimal + "---\nlabels: [zone=a]\nlease:\n---\n",
		"JSON":         `{"joinCommand": "` + rke1 + `", "labels": {"zone": "a"}}`,
		"folded":       "joinCommand: >\n  " + strings.ReplaceAll(rke1, " --", " \\\n  --") + " -l zone=a",
		"list":         "joinCommand:\n- sh\n- -c\n- " + rke1 + " -l zone=a",
	} {
		got, err := viewOf(withFiles(t, map[string]string{"config.yaml": content}))
		if err != nil || got.Labels["zone"] != "a" || got.TokenFingerprint != fingerprint(token) {
			t.Errorf("%s: %+v %v", name, got, err)
		}
	}
}

func TestBadConfigsNameTheirCause(t *testing.T) {
	for content, want := range map[string][]string{
		"":                                     {"no join command"},
		"joinCommand:\n":                       {"line 1", "empty"},
		rke1:                                   {"key: value"},
		minimal + "\nnodename: a":              {"config.yaml", "line 3", `"nodename"`, `"nodeName"`},
		"command: " + rke1:                     {"line 1", `"joinCommand"`},
		minimal + "lease:\n  kubconfig: a":     {"line 3", `"lease.kubeconfig"`},
		minimal + "registries: {r: {user: a}}": {`"username"`},
		minimal + "jitter: 1s\njitter: 2s":     {"line 3", "already set on line 2"},
		minimal + "env:\n- A=b\n- C":           {`"C" is not name=value`},
		minimal + "token: !vault abc":          {"line 2", "tag"},
		minimal + "env: &e {A: b}\nlabels: {<<: *e}": {"merge key"},
		minimal + "registries: {mirrors: {a: b}}":    {"registries.yaml"},
		minimal + "jitter: 10":                       {"line 2", "unit"},
		minimal + "timeout: -1s":                     {"below"},
		minimal + "cleanup: yes":                     {"auto, never, force"},
		minimal + "roles: [master]":                  {"master"},
		minimal + "nodeName: {ip}":                   {"quotes"},
		minimal + "labels:\n\ta: b":                  {"line 3"},
		minimal + "images: [a/UPPER]":                {"UPPER"},
		minimal + "joinCommandFile: x":               {"only one"},
		minimal + "caFile: config.yaml":              {"no PEM"},
		minimal + "lease: {tokenFile: /missing}":     {"no such file"},
		minimal + "\xff\xfe\x00":                     {"UTF-8"},
		minimal + strings.Repeat("#", 2<<20):         {"limit"},
	} {
		_, err := Load(withFiles(t, map[string]string{"config.yaml": content}))
		if fault.KindOf(err) != fault.Usage || strings.Contains(err.Error(), token) {
			t.Fatalf("%.300s: %v", content, err)
		}
		kit.Contains(t, err.Error(), want...)
	}
}

func TestInvisibleMistakesAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		minimal + "labels:\n\ta: b":                 "Line 3 is indented with a tab",
		minimal + "cleanup:\u00a0never\njitter: 1s": "Line 2 has a no-break space",
		"```yaml\n" + minimal + "```":               "Line 1 is a Markdown fence",
	} {
		_, err := Load(withFiles(t, map[string]string{"config.yaml": content}))
		kit.Contains(t, fault.RemedyOf(err), want)
	}
}

func TestHostnameSubstitutions(t *testing.T) {
	hostname, err := os.Hostname()
	kit.Must(t, err)
	hostname = strings.ToLower(hostname)
	short, _, dotted := strings.Cut(hostname, ".")
	fqdn := hostname
	if !dotted {
		fqdn += ".example.test"
	}
	for name, want := range map[string]string{"$(hostname)": hostname, "$HOSTNAME": hostname, `"w-$(hostname -s)"`: "w-" + short, "`hostname -f`": fqdn} {
		src := withFiles(t, map[string]string{"config.yaml": "joinCommand: " + rke1 + " -n " + name, "../hosts": "127.0.1.1 " + fqdn + " " + short})
		if got, err := viewOf(src); err != nil || got.NodeName != want {
			t.Errorf("%s: got %q, want %q (%v)", name, got.NodeName, want, err)
		}
	}
}

func TestACommandFromAWindowsFileInAVariable(t *testing.T) {
	command := "\ufeff" + strings.ReplaceAll(rke1, " --", " \\ \r\n --") + "\r"
	got, err := viewOf(Sources{Root: emptyRoot(t), Environ: []string{"NODEGATE_JOIN_COMMAND=" + command}})
	if err != nil || got.TokenFingerprint != fingerprint(token) {
		t.Fatalf("%+v %v", got, err)
	}
}

func TestADropInClearsAKeyAndMergesARegistry(t *testing.T) {
	s, err := Load(withFiles(t, map[string]string{
		"config.yaml":     minimal + "defaultRegistry: d.test\nregistries: {r.test: {username: a, passwordFile: pw, mirror: m.test}}",
		"config.d/a.yaml": "defaultRegistry:\nlease.namespace: dotted\njitter: 10s\nregistries: {r.test: {password: later}}",
		"pw":              "earlier",
	}))
	kit.Must(t, err)
	want := Registry{Username: "a", Password: "later", Mirror: "m.test"}
	if s.DefaultRegistry != "" || s.Lease.Namespace != "dotted" || !s.JitterChosen() || s.Registries["r.test"] != want {
		t.Fatalf("%+v", s)
	}
}
