package health

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/test/kit"
)

const klog = "E0101 10:00:00.000000 900 server.go:12] "

func TestALogKeepsWhatExplainsAFailure(t *testing.T) {
	const kept = "E0101 10:00:00.000000 server.go:12] "
	for _, c := range []struct{ line, want string }{
		{
			klog + `container &Container{Name:app,Env:[]EnvVar{EnvVar{Name:A,Value:b,},},} start failed in pod app_shop(1): ErrImagePull`,
			kept + "container … start failed in pod … ErrImagePull",
		},
		{
			klog + `"Failed to start ContainerManager" err="open /proc/sys/kernel/panic: read-only file system" pod="shop/app"`,
			kept + "Failed to start ContainerManager err: open /proc/sys/kernel/panic: read-only file system pod: …",
		},
		{
			`2026-01-01T10:00:00+0000 db-1 rke2[7]: time="2026-01-01T10:00:00Z" level=error msg="failed to get CA certs: ` +
				`Get \"https://10.0.0.1:9345/cacerts\": dial tcp 10.0.0.1:9345: i/o timeout"`,
			"2026-01-01T10:00:00+0000 2026-01-01T10:00:00Z error failed to get CA certs: Get https://10.0.0.1:9345/cacerts: dial tcp 10.0.0.1:9345: i/o timeout",
		},
		{
			`2026-01-01T10:00:00.1Z stderr F {"level":"warn","ts":"2026-01-01T10:00:00.1Z","caller":"etcdserver/util.go:170",` +
				`"msg":"apply request took too long","request":"key:/registry/secrets","error":"context deadline exceeded"}`,
			"2026-01-01T10:00:00.1Z warn 2026-01-01T10:00:00.1Z etcdserver/util.go:170 apply request took too long: context deadline exceeded",
		},
		{"installer: [ERROR] db-1 got status 502 from https://r.test/x7 after 30s", "installer: ERROR db-1 got status 502 from https://r.test/… after 30s"},
	} {
		if got := newFilter("db-1", "r.test").Log(c.line); got != c.want+"\n" {
			t.Errorf("got  %swant %s", got, c.want)
		}
	}
}

func TestNoSecretSurvivesWhereverALogQuotesIt(t *testing.T) {
	// A secret that is made of the vocabulary's words is lost where programs print data. Any other is lost everywhere.
	inData := []string{
		`container &Container{Args:[--pin SECRET],Env:[]EnvVar{EnvVar{Name:A,Value:SECRET,},},} start failed`,
		`cut short: &Container{Command:[],Env:[]EnvVar{EnvVar{Name:A,Value: SECRET`,
		`cut short: {"a": "SECRET`,
		`"Probe failed" output="no \" SECRET"`,
		`"Exec failed" err="exit" cmd=["db", "SECRET"]`,
		`"Failed" err="env A=\"SECRET\" is invalid"`,
		"\"Probe failed\" output=<\n\tSECRET\n >",
	}
	inProse := []string{
		`exec: "SECRET": not found`, "invalid value SECRET for flag", "SECRET", "a\nSECRET", "open /var/lib/SECRET: denied",
		`Get "https://user:SECRET@10.0.0.1/"`, `Get "https://10.0.0.1/healthz?SECRET"`, "dial fe80::1%SECRET", "mysql -pSECRET",
	}
	try := func(lines []string, secrets ...string) {
		for _, line := range lines {
			for _, secret := range secrets {
				for _, header := range []string{"", klog, "2026-01-01T10:00:00+0000 db-1 k3s[7]: " + klog} {
					if got := newFilter().Log(header + strings.ReplaceAll(line, "SECRET", secret)); strings.Contains(got, secret) {
						t.Errorf("%q gives %q", line, got)
					}
				}
			}
		}
	}
	try(inData, "correct firewall tunnel", "quorum", "192.0.2.9")
	try(append(inData, inProse...), "Tr0ub4dor-x91", "swordfish", "4711", "the-quorum", "cXVvcnVt==", "pässwört")
}

func TestEveryKnownCauseStaysReadable(t *testing.T) {
	for _, symptom := range node.Symptoms {
		if got := newFilter().Message(symptom.Cause); got != symptom.Cause {
			t.Errorf("%q becomes %q; add its words to words.txt", symptom.Cause, got)
		}
	}
}

func TestHostFactsHaveOnlyTheirSafeFields(t *testing.T) {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	kit.Write(t, root.Literal("/proc/self/mountinfo"), "36 35 0:9 /swordfish /mnt/a rw,noexec shared:1 - fuse.s3 s3://u:swordfish@h rw,pw=swordfish")
	kit.Write(t, root.Literal("/etc/resolv.conf"), "# swordfish\nnameserver 10.0.0.2")
	texts := newFilter().System(t.Context(), root)
	if texts["mounts"] != "/mnt/a rw,noexec fuse.s3\n" || texts["resolv.conf"] != "nameserver 10.0.0.2\n" {
		t.Errorf("%q", texts)
	}
	for rule, want := range map[string]string{
		`-A INPUT -m string --string "a swordfish" -m comment --comment swordfish -j DROP`: `-A INPUT -m string --string "a …" -m comment --comment "…" -j DROP`,
		`iifname "cali*" drop comment "swordfish"`:                                         `iifname "cali*" drop comment "…"`,
	} {
		if got := newFilter().rule(rule); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
