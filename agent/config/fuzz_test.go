package config

import (
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

// wholeToken matches the token as a word. Inside a longer word, nothing tells it from any other text.
var wholeToken = regexp.MustCompile(`(^|[^a-z0-9])` + token + `($|[^a-z0-9])`)

// loadsSafely holds for any input: it gives settings that are fit to send, or it is refused as bad usage
// with an error that does not quote the token.
func loadsSafely(t *testing.T, src Sources) {
	s, err := Load(src)
	if err != nil {
		if fault.KindOf(err) != fault.Usage || wholeToken.MatchString(err.Error()+" "+fault.RemedyOf(err)) {
			t.Fatalf("kind %d: %v", fault.KindOf(err), err)
		}
		return
	}
	sent := append([]string{s.Server, string(s.Token), s.CAChecksum, s.AgentImage}, s.Taints...)
	for _, pairs := range []map[string]string{s.Env, s.LabelTemplates} {
		for key, value := range pairs {
			sent = append(sent, key, value)
		}
	}
	if all := strings.Join(sent, " "); strings.ContainsFunc(all, unicode.IsControl) || !strings.HasPrefix(s.Server, "https://") || len(s.Roles) == 0 {
		t.Fatalf("accepted %q with the roles %v", all, s.Roles)
	}
}

func FuzzJoinCommand(f *testing.F) {
	for _, seed := range []string{
		rke1, rke2, rke1 + " -l a=b --taints k:NoSchedule -n $(hostname -s) --address 10.0.0.0/8", `["sh", "-c", "` + rke1 + `"]`,
		"#!/bin/sh\nT=" + token + "\nexport HTTPS_PROXY=http://u:p@proxy\ndocker login -u a -p b r.test && " + dockerRun + "-e A=\"$T\" --mount type=bind,src=/a,dst=/b" + agent + flags,
		"ssh root@h '" + rke2 + "' >log 2>&1", `node_command = "` + rke1 + `"`,
		"A=1; export A; [sh, -c, $A]", rke2 + " " + token, token, rke1 + " --label " + token + "=!",
	} {
		f.Add(seed)
	}
	root := emptyRoot(f)
	f.Fuzz(func(t *testing.T, command string) {
		if strings.Contains(command, "env-file") {
			t.Skip("it would read any file")
		}
		loadsSafely(t, Sources{Root: root, Stdin: strings.NewReader(command), Flags: []Flag{{"command-file", "joinCommandFile", "-"}}})
	})
}

func FuzzConfig(f *testing.F) {
	for _, seed := range []string{
		minimal, minimal + "labels: &l {a: 1}\nenv: *l\ntaints: [a=b:NoExecute]\nlease: {token: a:b, duration: 3s}\n---\nroles: all",
		"joinCommand:\n- sh\n- -c\n- " + rke2 + "\nregistries: {r.test: {username: a, password: b, mirror: m.test/x}}\nimages: [a/b:1]",
		"server: " + server + "\napiToken: a:b\ncluster: prod\nroles: [etcd]\nnodeName: \"n-{ip}\"\naddress: 192.0.2.1",
		minimal + "tokenFile: " + token, minimal + "jitter: *" + token, minimal + "registries: {" + token + ": {username: a}}",
	} {
		f.Add(seed)
	}
	root := emptyRoot(f)
	f.Fuzz(func(t *testing.T, config string) {
		kit.Write(t, root.Literal(defaultFile), config)
		loadsSafely(t, Sources{Root: root, Stdin: strings.NewReader("")})
	})
}
