package config

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

const (
	token     = "q8w7r6t5p4s3d2f9g8h7j6k5l4z3x2c9v8b7n6m5q4w3r2t9p8s7d6"
	server    = "https://rancher.example.test"
	sum       = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	dockerRun = "docker run -d --privileged --restart=unless-stopped --net=host -v /etc/kubernetes:/etc/kubernetes -v /var/run:/var/run "
	agent     = " rancher/rancher-agent:v2.8.5 "
	flags     = "--server " + server + " --token " + token + " --ca-checksum " + sum + " --worker"
	rke1      = "sudo " + dockerRun + agent + flags
	script    = server + "/system-agent-install.sh"
	rke2      = " curl -fL " + script + " | sudo  sh -s - " + flags
)

func emptyRoot(t testing.TB) hostfs.Root {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	return root
}

func viewOf(src Sources) (View, error) {
	s, err := Load(src)
	if err != nil {
		return View{}, err
	}
	return s.View()
}

func parse(t testing.TB, command string) (View, error) {
	return viewOf(Sources{Root: emptyRoot(t), Stdin: strings.NewReader(command), Flags: []Flag{{"command-file", "joinCommandFile", "-"}}})
}

func asJSON(t *testing.T, v View) string {
	text, err := json.Marshal(v)
	kit.Must(t, err)
	return string(text)
}

// Each way of carrying a command must give just what the bare command gives, for both methods.
func TestWrappingsChangeNothing(t *testing.T) {
	broken := func(join string) func(string) string {
		return func(c string) string { return strings.ReplaceAll(c, " --", join+"--") }
	}
	format := func(f string) func(string) string { return func(c string) string { return fmt.Sprintf(f, c) } }
	for name, wrap := range map[string]func(string) string{
		"no sudo":           func(c string) string { return strings.Replace(c, "sudo ", "", 1) },
		"sudo with options": func(c string) string { return strings.Replace(c, "sudo ", "/usr/bin/sudo -E -u root -- ", 1) },
		"continuations":     broken(" \\\n  "),
		"trailing blanks":   broken(" \\  \r\n\t"),
		"folded by YAML":    broken(" \\ "),
		"secondary prompt":  broken(" \\\n> "),
		"no-break spaces":   broken("\u00a0"),
		"en dashes":         func(c string) string { return strings.ReplaceAll(c, " --", " –") },
		"smart quotes":      func(c string) string { return strings.Replace(c, token, "“"+token+"”", 1) },
		"equals signs":      func(c string) string { return strings.Replace(c, "--token ", "--token=", 1) },
		"capitals and slash": func(c string) string {
			return strings.NewReplacer(sum, strings.ToUpper(sum), server+" ", server+"/ ").Replace(c)
		},
		"dangling backslash": format("%s \\\n"),
		"prompt":             format("$ %s"),
		"root prompt":        format("# %s"),
		"long prompt":        format("root@node-1:~# %s"),
		"bracket prompt":     format("[ops@node-1 ~]$ %s"),
		"SUSE prompt":        format("ops@node-1:~> %s"),
		"SUSE root prompt":   format("node-1:~ # %s"),
		"colour codes":       format("\x1b[0;32m%s\x1b[0m"),
		"inline code":        format("`%s`"),
		"progress message":   format("echo \"Joining <b>now</b>, not with curl.exe\"\n%s"),
		"Terraform heredoc":  format("node_command = <<EOT\n%s\n\nEOT"),
		"kubectl's YAML": func(c string) string {
			return "    nodeCommand: '" + strings.Replace(c, " --token ", "\n      --token ", 1) + "'"
		},
		"a line of JSON":      format(`  "nodeCommand": "%s",`),
		"Ansible task":        format("- shell: %s"),
		"HTML entities":       func(c string) string { return strings.Replace(c, token, "&#39;"+token+"&#39;", 1) },
		"Windows file":        format("\ufeff%s\r\n"),
		"code fence":          format("```bash\n%s\n```"),
		"script":              format("#!/bin/bash\n# join <staging>\nset -euo pipefail\n\n%s # done\n"),
		"redirect":            format("%s >/var/log/join.log 2>&1 &"),
		"tee":                 format("%s 2>&1 | tee -a join.log"),
		"Terraform output":    strconv.Quote,
		"Terraform attribute": func(c string) string { return "node_command = " + strconv.Quote(c) },
		"single quotes":       format("'%s'"),
		"sh -c":               format("bash -xc '%s'"),
		"cloud-init list":     format(`- [sh, -c, "%s"]`),
		"ssh twice":           format(`ssh -i key -p22 jump "ssh -o User=ops node '%s'"`),
		"variable":            format(`JOIN="%s"`),
		"variable then eval":  format("export JOIN='%s'\neval \"$JOIN\""),
		"token in a variable": func(c string) string { return "T=" + token + "\n" + strings.Replace(c, token, `"${T}"`, 1) },
	} {
		for _, command := range []string{rke1, rke2} {
			want, err := parse(t, command)
			kit.Must(t, err)
			if got, err := parse(t, wrap(command)); err != nil || asJSON(t, got) != asJSON(t, want) {
				t.Errorf("%s, %s: %v\n got %s\nwant %s", name, want.Method, err, asJSON(t, got), asJSON(t, want))
			}
		}
	}
}

func TestWhatCommandsSay(t *testing.T) {
	const digest = "@sha256:" + sum
	const allRoles = `"roles":["controlplane","etcd","worker"]`
	for command, want := range map[string][]string{
		rke1: {`"method":"rke1"`, `"server":"` + server + `"`, `"tokenFingerprint":"` + fingerprint(token), `"caChecksum":"` + sum, `"roles":["worker"]`,
			`"agentImage":"rancher/rancher-agent:v2.8.5"`, `"--privileged","--restart=unless-stopped","--network=host","--volume=/etc/kubernetes:/etc/kubernetes"`},
		rke2 + ` --ca-checksum "" --label '' --taints= --internal-address ""`: {`"caChecksum":""`, `"labels":{}`, `"taints":[]`},
		rke2 + " --address 192.0.2.7,2001:DB8::7 -i 192.0.2.8,2001:db8::8 -n 'n-{ip}'": {
			`"address":"192.0.2.7,2001:db8::7"`, `"internalAddress":"192.0.2.8,2001:db8::8"`, `"nodeName":"n-192-0-2-7"`},
		rke2 + " -l topology.kubernetes.io/zone=a,a.node.kubernetes.io/pool=a,kubelet.kubernetes.io/x=1,notk8s.io/a=b": {`"notk8s.io/a":"b"`},
		rke1 + " -l node-role.kubernetes.io/storage=true":                                                              {`"node-role.kubernetes.io/storage":"true"`},
		rke2 + " --label 'cattle.io/os=linux' -l a=1,b=":                                                               {`"method":"system-agent"`, `"labels":{"a":"1","b":"","cattle.io/os":"linux"}`},

		dockerRun + agent + "-s https://[2001:DB8::1]:8443 -t " + token + " -a -n Pool-00000A":                {`"server":"https://[2001:db8::1]:8443"`, allRoles, `"nodeName":"pool-00000a"`},
		"docker container run -dit --network host r.example.test:5000/m/rancher-agent" + digest + " " + flags: {`m/rancher-agent` + digest, `"--tty","--network=host"`},

		rke1 + " --address [2001:db8::7] -i 198.51.100.7":                   {`"address":"2001:db8::7"`, `"internalAddress":"198.51.100.7"`},
		rke1 + " --address awslocal -n web-{ip}":                            {`"address":"awslocal"`, `"nodeName":"web-{ip}"`},
		rke1 + " --address 192.0.2.7 -n web-{ip}":                           {`"nodeName":"web-192-0-2-7"`},
		rke1 + " --taint a:NoSchedule --taints b=1:NoExecute,b=2:NoExecute": {`"taints":["a=:NoSchedule","b=2:NoExecute"]`},

		dockerRun + `-e "HTTPS_PROXY=http://u:hunter2@p:3128" -e NO_PROXY='a,b' --env API_KEY=hunter2` + agent + flags: {
			`"env":{"API_KEY":"[redacted]","HTTPS_PROXY":"http://u:[redacted]@p:3128","NO_PROXY":"a,b"}`},
		dockerRun + "-e CATTLE_SERVER=" + server + " -e CATTLE_TOKEN=" + token + " -e CATTLE_ROLE=etcd,worker" + agent: {`"roles":["etcd","worker"]`, `"env":{}`},
		"docker login -u me -p hunter2 r.example.test && " + rke1:                                                      {`"registries":{"r.example.test":{"username":"me"}}`},
		"echo hunter2 | sudo docker login --username me --password-stdin\n" + rke1:                                     {`"registries":{"docker.io":{"username":"me"}}`},

		`no_proxy="a" sudo curl -kfL ` + script + " |\\\n sudo no_proxy=a CATTLE_AGENT_FALLBACK_PATH=/opt/bin bash -s -- " + flags: {
			`"env":{"CATTLE_AGENT_FALLBACK_PATH":"/opt/bin","no_proxy":"a"}`},
		"wget -O- " + script + " | CATTLE_TOKEN=" + token + " CATTLE_ROLE_ETCD=true CATTLE_LABELS=a=1 sh -":  {`"server":"` + server, `"roles":["etcd"]`, `"labels":{"a":"1"}`},
		"curl -fsSLo i.sh " + script + " && chmod +x i.sh && sudo ./i.sh -c " + sum + " -t " + token + " -a": {`"caChecksum":"` + sum, allRoles},
	} {
		got, err := parse(t, command)
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		text := asJSON(t, got)
		if kit.Contains(t, text, want...); strings.Contains(text, token) || strings.Contains(text, "hunter2") {
			t.Errorf("a secret is in %s", text)
		}
	}
}

func TestBadCommandsNameTheirCause(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(rke1, old, replacement, 1) }
	for command, want := range map[string]string{
		"\n":                                  "empty",
		`""`:                                  "empty",
		" --worker":                           "only flags",
		"#!/bin/sh\n# " + rke1:                "empty",
		token:                                 "not a Rancher join command",
		with(" --worker", ""):                 "role",
		rke2 + " --no-roles":                  "role",
		with(token, "{token}"):                "placeholder",
		with(token, "<token>"):                "placeholder",
		with(token, "{{ rancher_token }}"):    "placeholder",
		with(token, "${var.token}"):           "placeholder",
		with(token, "__RANCHER_TOKEN__"):      "placeholder",
		rke2 + " ${node_roles}":               "${node_roles}",
		"sh -c 'echo a' >/etc/hosts; " + rke2: `command "echo"`,
		with(token, "TOKEN"):                  "placeholder",
		with(token, "$RANCHER_TOKEN"):         "RANCHER_TOKEN",
		with(token, "''"):                     "--token is empty",
		with(token, ""):                       "--token is empty",
		with("--token ", ""):                  "follows no flag",
		with("--token ", "--tokn="):           "--tokn",
		with(server, "https:"):                "not a URL",
		with("https", "http"):                 "https://",
		with(server, server+"/v3"):            "must end after the host",
		with(sum, sum[:40]):                   "checksum",
		with(" --worker", "\n --worker"):      "backslash",
		with("-d", "--gpus all"):              "--gpus",
		with("-d", "--rm"):                    "conflict",
		with("rancher-agent", "rancher"):      "Rancher server",
		"docker run -d --restart=unless-stopped -p 80:80 -p 443:443 --privileged rancher/rancher:latest": "Rancher server",
		"docker run -d -P --gpus all r.test/rancher/rancher --acme-domain a.test":                        "Rancher server",
		with("-d", "-p 80:80"):                            "--publish",
		with(sum, ""):                                     "--ca-checksum is empty",
		rke1 + " -i 192.0.2.7,2001:db8::7":                "RKE1 takes one address",
		rke2 + " -i 192.0.2.7,192.0.2.999":                "not an IP address",
		rke2 + " -i 192.0.2.7,":                           "empty entry",
		rke2 + " -l node-role.kubernetes.io/storage=true": "node-role.kubernetes.io/storage is reserved",
		rke2 + " -l kubernetes.io/role=edge":              "reserved",
		rke2 + " -l team.k8s.io/name=blue":                "reserved",
		rke2 + " -l topology.kubernetes.io/rack=a":        "reserved",
		with("rancher-agent", "agent"):                    "1.x",
		rke1 + " --wroker":                                "wroker",
		rke1 + " --no-register":                           "does not register",
		rke1 + "; touch /tmp/ran":                         `command "touch"`,
		rke1 + " || reboot":                               "shell logic",
		rke1 + "\n" + rke1:                                "more than one",
		rke1 + " --address $(hostname -i)":                "command substitution",
		rke1 + " >$(touch /tmp/ran)":                      "command substitution",
		rke1 + " -n `id`":                                 "command substitution",
		rke1 + " -n n{1..99999999}":                       "brace expansion",
		rke1 + " -n 'open":                                "shell syntax",
		rke1 + " -n web_1":                                "node name",
		rke1 + " -n web-{index}":                          "placeholder",
		rke1 + " -l 'a b=c'":                              "label key",
		rke1 + " -l a=b/c":                                "label a",
		rke1 + " --taints a=b":                            "effect",
		rke1 + " --taints a=b=c:NoSchedule":               "taint a",
		rke1 + " --address 10.0.0.300":                    "not an IP address",
		rke1 + " --address fe80::1":                       "other nodes",
		rke1 + " --address nosuch0":                       "no interface",
		rke1 + " --address 203.0.113.0/31":                "no address of this host",

		"A=aaaaaaaa" + strings.Repeat("\nA=$A$A", 60):                        "expand",
		strings.Repeat("a ", 40000):                                          "limit",
		"kubectl apply -f " + server + "/v3/import/" + token + "_c-m-1.yaml": "import",
		"curl.exe -fL " + server + "/wins-agent-install.ps1 -o install.ps1":  "Windows",
		"curl -sfL https://get.rke2.io | sh -":                               "standalone",
		dockerRun + "-e HTTPS_PROXY=http://u:hunter2#1@p" + agent + flags:    "percent-encode",
	} {
		_, err := parse(t, command)
		if fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), token) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.200s:\nwant a usage error with %q and no token, got %v", command, want, err)
		}
	}
}
