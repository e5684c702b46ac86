package config

import (
	"os"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

func warningsOf(t *testing.T, src Sources) string {
	t.Helper()
	s, err := Load(src)
	kit.Must(t, err)
	return strings.Join(s.Warnings, "\n")
}

func TestEveryUnreadFileIsNamed(t *testing.T) {
	for _, name := range []string{
		"config.d/a.yml", "config.d/a.YAML", "config.d/a.yaml.txt", "config.d/a.conf", "config.d/a", "config.d/a.yaml.bak", "config.d/prod/a.yaml",
		"config.yml", "Config.yaml", "config.yaml.txt", "config.json", "nodegate.yaml", "prod.yaml", "conf.d/a.yaml", "config.yaml.d/a.yaml",
		"../nodegate.yaml",
	} {
		got := warningsOf(t, withFiles(t, map[string]string{"config.d/0.yaml": minimal, name: "cleanup: never"}))
		kit.Contains(t, got, strings.TrimPrefix(strings.TrimSuffix(name, "/a.yaml"), "..")+" is not read")
	}
}

func TestFilesWithAPurposeDrawNoWarning(t *testing.T) {
	src := withFiles(t, map[string]string{
		"config.yaml":     minimal + "lease: {kubeconfig: kube.yaml}\nregistries: {r.test: {username: a, passwordFile: config.d/secrets/pw}}",
		"config.yaml.bak": "", ".config.yaml.swp": "", "config.example.yaml": "", "ca.pem": "", "kube.yaml": "",
		"config.d/a.yaml":  "env:\n#  A: b\nlabels: {cluster: prod, env: prod}",
		"config.d/a.yaml~": "", "config.d/secrets/pw": "hunter2", "checks.d/data-disk.sh": "",
	})
	if got := warningsOf(t, src); got != "" {
		t.Fatal(got)
	}
}

func TestAnErrorNamesTheFileThatWasNotRead(t *testing.T) {
	_, err := Load(withFiles(t, map[string]string{"config.yml": minimal}))
	kit.Contains(t, string(fault.ReasonOf(err))+fault.RemedyOf(err), "command-missing", "/etc/nodegate/config.yml is not read")

	src := withFiles(t, map[string]string{"ca.pem": ""})
	kit.Must(t, os.Symlink("/opt/gone.yaml", src.Root.Literal(defaultFile)))
	_, err = Load(src)
	kit.Contains(t, fault.RemedyOf(err), "link to a file that does not exist")
}

func TestUnknownVariablesAndCredentialsAreNamed(t *testing.T) {
	src := withFiles(t, map[string]string{"config.yaml": minimal, "run/api_token": "a:b"})
	src.Environ = []string{"NODEGATE_NODENAME=a", "nodegate_jitter=1s", "CREDENTIALS_DIRECTORY=" + src.Root.Literal("/etc/nodegate/run")}
	kit.Contains(t, warningsOf(t, src), "nearest is NODEGATE_NODE_NAME", "nearest is NODEGATE_JITTER", "api_token is not read", "api-token")
}

func TestLikelyMisreadsAreNamed(t *testing.T) {
	for content, want := range map[string]string{
		"lease:\n  namespace: a\ntoken: token-abc:def": "form of an API or lease token",
		"labels:\n  zone: a\n  cleanup: never":         "line 4: cleanup is read as an entry of labels",
		"env:\n  NO_PROXY: ${no_proxy}":                "line 3: a value of env looks like a variable",
		"env:\n- NO_PROXY=a,$NO_PROXY":                 "never filled in",
		"env: {A: '{{ a }}'}":                          "never filled in",

		"registries: {r.test: {username: a, password: <hunter2>}}":                          "a value of registries looks like",
		"registries: {r.test: {username: a, password: hunter2, passwordFile: config.yaml}}": "password is not used",
	} {
		got := warningsOf(t, withFiles(t, map[string]string{"config.yaml": minimal + content}))
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s:\nwant a warning with %q and no password, got %q", content, want, got)
		}
	}
}

func TestQuotesAreNoPartOfAValue(t *testing.T) {
	for content, want := range map[string]string{
		"env:\n  A: “a,b”":         "a,b",
		"env:\n  A: ‘a,b’":         "a,b",
		"env:\n  A: '“a”'":         "“a”",
		"env:\n- A=\"a,b\"":        "a,b",
		"env:\n- A='a=1,b=2'":      "a=1,b=2",
		"env:\n- “A=a,b”":          "a,b",
		"env:\n- A = a":            "a",
		"env:\n- A=\"a\" or \"b\"": `"a" or "b"`,
		"env: [A=“a,b”, B=c]":      "a,b",
		"env:\n- [A=a,b]":          "a,b",
		"env: [A=a,b]":             "a,b",
	} {
		s, err := Load(withFiles(t, map[string]string{"config.yaml": minimal + content}))
		if err != nil || s.Env["A"] != want {
			t.Errorf("%s: want %q, got %+v (%v)", content, want, s, err)
		}
	}
}

func TestArchiveChecksums(t *testing.T) {
	other := strings.Repeat("ab", 32)
	files := map[string]string{"a.tar": "", "b.tar": "", "c.tar": "", "sums.txt": sum + "  dist/a.tar\r\n" + sum + " *b.tar\r\n"}
	files["config.yaml"] = minimal + "imageChecksums: sums.txt\nimageArchives: [a.tar, 'b.tar@sha256:" + other + "', c.tar]"
	s, err := Load(withFiles(t, files))
	kit.Must(t, err)
	for i, want := range []string{sum, other, ""} {
		if got := s.ArchiveChecksums[s.ImageArchives[i]]; got != want {
			t.Errorf("%s has the checksum %q, want %q", s.ImageArchives[i], got, want)
		}
	}
	kit.Contains(t, strings.Join(s.Warnings, "\n"), "no line for c.tar")

	for content, want := range map[string]string{"Not Found": "line 1", "": "empty", sum + " a.tar\n" + other + " a.tar": "more than one"} {
		files["sums.txt"] = content
		if _, err := Load(withFiles(t, files)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want an error with %q, got %v", content, want, err)
		}
	}
}
