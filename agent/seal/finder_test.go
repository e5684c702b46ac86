package seal

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

const (
	token       = "k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7b2k7"
	stem        = "curl -fL https://r.test/system-agent-install.sh | sudo sh -s - --server https://r.test --worker --token "
	command     = stem + token
	placeholder = stem + "{token}"
	jwt         = "eyJhbGc.eyJzdWI.sig"

	own     = "/etc/nodegate/"
	main    = own + "config.yaml"
	dropIns = "/etc/systemd/system/nodegate.service.d/"
	dropIn  = dropIns + "a.conf"
	service = "[Service]\n"

	// Besides these, the expected outcome for a file is its new content.
	deleted, named, notSearched = "(deleted)", "(named)", "(unsearched)"
)

// files maps a path to its content. "-> target" makes a symlink, "=> path" a hard link, and "|" a pipe.
type files map[string]string

func (all files) write(t *testing.T) hostfs.Root {
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	for name, content := range all {
		full := root.Literal(name)
		kit.Must(t, os.MkdirAll(filepath.Dir(full), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			kit.Must(t, os.Symlink(target, full))
		} else if content == "|" {
			kit.Must(t, syscall.Mkfifo(full, 0o600))
		} else if !strings.HasPrefix(content, "=> ") {
			kit.Write(t, full, content)
		}
	}
	for name, content := range all {
		if target, ok := strings.CutPrefix(content, "=> "); ok {
			kit.Must(t, os.Link(root.Literal(target), root.Literal(name)))
		}
	}
	return root
}

type scenario struct {
	name       string
	have, want files
}

func check(t *testing.T, configFlag string, scenarios []scenario) {
	compare(t, configFlag, (*finder).findTokens, scenarios)
}

func compare(t *testing.T, configFlag string, find func(*finder) []secretFile, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			f := &finder{places: places{root: s.have.write(t), config: configFlag, homes: []string{"/root"}, kubeletDirs: []string{"/var/lib/kubelet"}}}
			got := files{}
			for _, file := range find(f) {
				switch {
				case file.Unsearched:
					got[file.Path] = notSearched
				case file.Obstacle != "":
					got[file.Path] = named
				case len(file.Without) == 0:
					got[file.Path] = deleted
				default:
					got[file.Path] = string(file.Without)
				}
			}
			kit.SameFiles(t, s.want, got)
		})
	}
}

func utf16(text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return encoded
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestConfig(t *testing.T) {
	const roles = "roles: [worker]\n"
	edit := func(name, before, after string) scenario {
		return scenario{name, files{main: before}, files{main: after}}
	}
	check(t, "", []scenario{
		edit("only a command", "joinCommand: "+command, deleted),
		edit("only a comment", "# "+command+"\n", deleted),
		edit("comments", "# ours\n# --token old1\n"+roles+"jitter: 3s # "+token+"\n", "# ours\n"+roles+"jitter: 3s\n"),
		edit("short tokens", roles+"token: abc\napiToken: d\nlease: {token: e, namespace: n}\n", roles+"lease: {namespace: n}\n"),
		edit("a dotted key", roles+"lease.token: abc\n", roles),
		edit("list form", roles+"joinCommand: [docker, run, rancher/rancher-agent:v2.8.5, -s, https://r.test, -t, abc]\n", roles),
		edit("two documents", "token: abc\n---\n"+roles, roles),
		edit("JSON", `{"token": "abc", "jitter": "3s"}`, `{"jitter": "3s"}`+"\n"),
		edit("an alias", "token: &t abcdefgh1\nenv: {A: *t, B: b}\n", "env: {B: b}\n"),
		edit("a variable", "env:\n  CATTLE_TOKEN: abc\n  A: b\n", "env:\n  A: b\n"),
		edit("UTF-16", utf16("token: abc\r\n"+roles, unicode.LittleEndian, unicode.UseBOM), roles),
		edit("beside a placeholder", "joinCommand: "+placeholder+"\ntoken: abc\n", "joinCommand: "+placeholder+"\n"),
		edit("beside a password", "token: abc\nregistries: {h: {password: "+jwt+"}}\n", "registries: {h: {password: "+jwt+"}}\n"),
		edit("in a label", "labels: {a: "+token+"}", named),
		edit("Latin-1", "# caf\xe9\njoinCommand: "+command, named),
		edit("bad YAML", "a: [\njoinCommand: "+command, named),
		edit("bad YAML that may name a file", "a: [\ntokenFile: /opt/t", notSearched),
	})
}

func TestWhatClonesNeedStays(t *testing.T) {
	const kubeconfig = "users: [{name: a, user: {exec: {command: get-token}}}]"
	check(t, "", []scenario{
		{name: "a placeholder", have: files{main: "joinCommand: " + placeholder}},
		{name: "a command with no token", have: files{main: "joinCommand: " + strings.TrimSuffix(stem, "--token ")}},
		{name: "a field for another tool", have: files{main: "token: '{{ token }}'\napiToken:\njoinCommand: " + stem + "${TOKEN}"}},
		{name: "list form", have: files{main: `joinCommand: [docker, run, rancher/rancher-agent:v2.8.5, --server, https://r.test, --token, "{token}"]`}},
		{name: "command files", have: files{
			main: "joinCommandFile: join.txt", own + "join.txt": placeholder,
			own + "config.d/a.yaml": "joinCommandFile: /opt/join.txt", "/opt/join.txt": placeholder,
		}},
		{name: "passwords", have: files{
			main:       "registries: {a: {password: " + jwt + "}, b: {password: " + token + "}, c: {passwordFile: pw}}",
			own + "pw": jwt,
		}},
		{name: "a login in the command", have: files{main: "joinCommand: docker login -u a -p " + jwt + " h.test && " + placeholder}},
		{name: "image archives", have: files{
			main: "imageArchives: [a.tar]", own + "a.tar": token, own + "b.tar.zst": strings.Repeat("\x01", 17<<20),
		}},
		{name: "a kubeconfig with a plugin", have: files{main: "lease: {kubeconfig: k}", own + "k": kubeconfig}},
		{name: "prose", have: files{own + "README": "Give the --token option at boot.\ntoken: the one from Rancher\n"}},
		{name: "a checksum", have: files{main: "caChecksum: " + strings.Repeat("ab", 32)}},
		{name: "pipes and loops", have: files{main: "tokenFile: pipe", own + "pipe": "|", own + "a": "-> a", own + "up": "-> ."}},
		{name: "other credentials", have: files{
			dropIn: service + "LoadCredential=ca:/etc/ssl/ca.pem\n", "/etc/ssl/ca.pem": "x", "/etc/credstore/vault": jwt,
		}},
		{name: "a unit that waits for the join", have: files{
			"/etc/systemd/system/a.service": "After=nodegate-wait.service\nSetCredential=token:abc\nExecStartPre=nodegate wait\n",
		}},
		{name: "a placeholder in a unit", have: files{dropIn: service + `Environment="NODEGATE_JOIN_COMMAND=` + placeholder + `"`}},
	})
}

func TestStrayFiles(t *testing.T) {
	stray := func(name, content, outcome string) scenario {
		return scenario{name, files{own + name: content}, files{own + name: outcome}}
	}
	check(t, "", []scenario{
		stray(".config.yaml.swp", "b0VIM 9.0\x00\x00roles: [a]\x00token: abc1\x00", deleted),
		stray("config.d/a.yaml~", "joinCommand: "+stem+"abc", deleted),
		stray("config.d/a.yml", "apiToken: abc\r\n", deleted),
		stray("a/b/c", token, deleted),
		stray("latin-1", "\xe9"+token+"\xe9", deleted),
		stray("utf-16le", utf16(command, unicode.LittleEndian, unicode.UseBOM), deleted),
		stray("utf-16be-bare", utf16(token, unicode.BigEndian, unicode.IgnoreBOM), deleted),
		stray("base64", base64.StdEncoding.EncodeToString([]byte(command)), deleted),
		stray("config.yaml.gz", zipped(command), deleted),
		stray("backup.tar.gz", zipped(command), named),
		stray("huge", strings.Repeat(" ", 17<<20)+token, notSearched),
		{"a copy of a short token", files{main: "token: abcdefgh", own + "old": "abcdefgh"}, files{main: deleted, own + "old": deleted}},
		{"a hard link", files{own + "t": token, "/opt/t": "=> " + own + "t"}, files{own + "t": named}},
		{"a CA file", files{main: "caFile: ca.pem", own + "ca.pem": token}, files{own + "ca.pem": named}},
		{"history", files{"/home/a/.bash_history": command}, files{"/home/a/.bash_history": named}},
	})
}

func TestLinksAndNamedFiles(t *testing.T) {
	check(t, "", []scenario{
		{"the config is a link", files{main: "-> /opt/c.yaml", "/opt/c.yaml": "token: abc", "/opt/c.yaml~": "token: abc"},
			files{"/opt/c.yaml": named, "/opt/c.yaml~": named}},
		{"a link within the folder", files{own + "config.d/a.yaml": "-> ../prod", own + "prod": "token: abc"}, files{own + "prod": emptied}},
		{"a link out of the image", files{main: "tokenFile: t", own + "t": "-> ../../../../../opt/t", "/opt/t": "abc"}, files{"/opt/t": named}},
		{"a linked folder", files{own + "secrets": "-> /opt/s", "/opt/s/t": token}, files{"/opt/s/t": named}},
		{"the folder is moved", files{"/etc/nodegate": "-> /data/nodegate", "/data/nodegate/t": token}, files{"/data/nodegate/t": deleted}},
		{"the folder is shared", files{"/etc/nodegate": "-> /srv/all", "/srv/all/t": token}, files{"/srv/all/t": named}},
		{"a kubeconfig's key", files{main: "lease: {kubeconfig: k}", own + "k": "users: [{name: a, user: {client-key: key}}]", own + "key": "x"},
			files{own + "key": deleted}},
		{"an old command beside a placeholder", files{main: "joinCommandFile: j", own + "j": "# " + command + "\n" + placeholder},
			files{own + "j": placeholder}},
	})
	check(t, "/opt/ng.yaml", []scenario{
		{"--config", files{"/opt/ng.yaml": "token: abc", "/opt/config.d/a.yaml": "apiToken: a\njitter: 3s", "/opt/.ng.yaml.swp": token, "/opt/b": token},
			files{"/opt/ng.yaml": emptied, "/opt/config.d/a.yaml": "jitter: 3s\n", "/opt/.ng.yaml.swp": named}},
		{"--config names a file", files{"/opt/ng.yaml": "tokenFile: t", "/opt/t": "abc"}, files{"/opt/t": named}},
		{"--config is another program's", files{"/opt/ng.yaml": "token: abc\nnode-name: a"}, files{"/opt/ng.yaml": named}},
	})
}

func TestUnits(t *testing.T) {
	edit := func(name, before, after string) scenario {
		return scenario{name, files{dropIn: service + before}, files{dropIn: service + after}}
	}
	names := func(line, file string) scenario {
		return scenario{line, files{dropIn: service + line, file: "abc"}, files{file: named}}
	}
	scenarios := []scenario{
		edit("a variable", "Environment=NODEGATE_TOKEN=abc\nUser=root\n", "User=root\n"),
		edit("among others", "Environment=A=b \\\n \"NODEGATE_JOIN_COMMAND="+command+"\" 'C=d e'\n", "Environment=A=b 'C=d e'\n"),
		edit("a credential", "SetCredential=token:abc\nSetCredentialEncrypted=api-token: \\\n abc\n", ""),
		edit("a comment", "#Environment=NODEGATE_TOKEN=abc\n", ""),
		{"a command line", files{dropIn: service + "ExecStart=nodegate join --command '" + command + "'"}, files{dropIn: named}},
		{"a backup", files{dropIn + "~": "Environment=NODEGATE_TOKEN=abc"}, files{dropIn + "~": deleted}},
		{"our environment file", files{"/etc/default/nodegate": "A=b\nNODEGATE_JOIN_COMMAND=\"" + stem + "\\\nabc\"\nC=d\n"},
			files{"/etc/default/nodegate": "A=b\nC=d\n"}},
		{"a shared environment file", files{dropIn: service + "EnvironmentFile=-/opt/*.env", "/opt/a.env": "NODEGATE_TOKEN='abc'"},
			files{"/opt/a.env": named}},
		{"a unit of the operator's", files{"/etc/systemd/system/j.service": "ExecStart=/bin/nodegate join --config=/opt/c", "/opt/c": "token: abc"},
			files{"/opt/c": emptied}},
		{"a store that no unit names", files{"/etc/credstore/a": token}, files{"/etc/credstore/a": named}},
		names("LoadCredential=token", "/etc/credstore/token"),
		names("LoadCredential=api-token:r", "/usr/lib/credstore/r"),
		names("LoadCredentialEncrypted=join-command", "/etc/credstore.encrypted/join-command"),
		names("ImportCredential=*token", "/run/credstore/lease-token"),
		names("ImportCredential=rancher:token", "/etc/credstore/rancher"),
		names("Environment=NODEGATE_LEASE_TOKEN_FILE=t", "/t"),
		names("Environment=NODEGATE_TOKEN_FILE=%E/t", "/etc/t"),
		names("ExecStart=/usr/bin/nodegate join --api-token-file /opt/t", "/opt/t"),
	}
	for _, file := range []string{
		"/usr/lib/systemd/system/nodegate.service.d/a.conf", "/run/systemd/system/nodegate.service.d/a.conf",
		"/etc/systemd/system/nodegate.service", "/etc/systemd/system/service.d/a.conf", "/etc/systemd/system.conf.d/a.conf",
	} {
		scenarios = append(scenarios, scenario{file, files{file: service + "Environment=NODEGATE_TOKEN=abc"}, files{file: named}})
	}
	check(t, "", scenarios)
}
