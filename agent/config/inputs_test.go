package config

import (
	"encoding/pem"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

func TestOneRunListsAllThatIsRefused(t *testing.T) {
	for title, c := range map[string]struct {
		command string
		want    []string
	}{
		"a script that writes a config": {
			"mkdir -p /etc/rancher/rke2/config.yaml.d\ncat <<EOF > /etc/rancher/rke2/config.yaml.d/60-site.yaml\n{{ a }} <b> get.rke2.io\nEOF\n" + rke2,
			[]string{"2 things", `line 1: it holds the command "mkdir"`, `line 2: it gives a here-document to "cat"`}},
		"files that echo writes": {
			"\n```sh\necho a | sudo tee -a /etc/hosts\necho a >/etc/hosts\n" + rke2 + "\n```",
			[]string{"2 things", `line 3: it holds the command "echo"`, `line 4: it holds the command "echo"`}},
		"a manual's placeholders": {
			"curl -fL https://<RANCHER_URL>/system-agent-install.sh | sh -s - --server https://<RANCHER_URL> --token <your token> --wroker -c <SUM>",
			[]string{"4 things", `"<RANCHER_URL>"`, `"<your token>"`, `"<SUM>"`, "--wroker"}},
		"a template's": {
			rke2 + ` \` + "\n" + ` -n {{ inventory_hostname }} -l "zone={{ zone }}" --address ${var.ip} -i $INTERNAL_IP`,
			[]string{"4 things", `line 2: the placeholder "{{ inventory_hostname }}"`, `"{{ zone }}"`, `"${var.ip}"`, "${INTERNAL_IP}"}},
		"a script's arguments": {
			`curl -fL https://$3/system-agent-install.sh | sudo sh -s - --server https://$3 --token "$1" --worker`,
			[]string{"2 things", "${3}", "${1}"}},
		"options, flags and values": {
			"docker run --gpus all -p 80:80" + agent + flags + " --password hunter2 --no-register -c abc --taints a,b -l 'a b=c' -n web_1",
			[]string{"9 things", "--gpus", "--publish", `"--password"`, "--no-register", "checksum", `taint "a"`, `taint "b"`, "label key", "node name"}},
		"what comes before a syntax error": {"reboot\n" + rke2 + " -n 'open", []string{"2 things", `"reboot"`, "line 2: it is not valid shell syntax"}},
	} {
		t.Run(title, func(t *testing.T) {
			_, err := parse(t, c.command)
			if fault.ReasonOf(err) != "command-invalid" || strings.Contains(err.Error(), token) || strings.Contains(err.Error(), "hunter2") {
				t.Fatal(err)
			}
			kit.Contains(t, err.Error(), c.want...)
		})
	}
}

func TestWhatOnlyLooksLikeAPlaceholderIsKept(t *testing.T) {
	const password = "a<b>’{{c}} –d"
	c, err := joincmd.Parse("docker login -u me -p '" + password + "'\n" +
		dockerRun + `--log-opt tag="{{.Name}}" --log-opt=tag={{.ID}} -e NO_PROXY=get.k3s.io` + agent + flags + " -l hook=a.ps1 <in >out")
	kit.Must(t, err)
	if string(c.Logins[0].Password) != password || c.Env["NO_PROXY"] != "get.k3s.io" {
		t.Errorf("%+v", c)
	}
}

func TestAnEmptyDropInIsNamed(t *testing.T) {
	s, err := Load(withFiles(t, map[string]string{"config.yaml": minimal, "config.d/site.yaml": "\n"}))
	kit.Must(t, err)
	kit.Contains(t, strings.Join(s.Warnings, "\n"), "site.yaml is empty")
}

func TestSavedFilesAreReadOrTheirLineIsNamed(t *testing.T) {
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	const checksums = "imageArchives: [a.tar]\nimageChecksums: [f]"
	for _, c := range []struct{ setting, file, want string }{
		{"# caf\xe9", "", "config.yaml: line 2 is not UTF-8"},
		{"\ufeffaddress: 192.0.2.7", "", `line 2: unknown key "\ufeffaddress"`},
		{"\ufeff# the second file\njitter: 1s", "", "Line 2 has a byte order mark"},
		{"imageLists: [f]", "\ufeffa/b:1\r\n\ufeffa/c:1\r\n", `line 2: "\ufeffa/c:1" is not an image`},
		{checksums, "SHA256 (dist/a.tar) = " + sum, "read " + sum},
		{checksums, "SHA2-256(a.tar)= " + sum, "read " + sum},
		{checksums, strings.ToUpper(sum) + `  C:\dist\a.tar`, "read " + sum},
		{checksums, "\n\ufeff" + sum + "  a.tar", `line 2 is not a SHA-256 checksum and a file name, as sha256sum writes them: "\ufeff`},
		{"tokenFile: f", "# prod\r\n\"abcdefgh\"\r\n", "token abcdefgh."},
		{"tokenFile: f", "abcd\nefgh\n", "line 2 is a second line"},
		{"tokenFile: f", "\nabcdefgh\u200b", `line 2 has the invisible character '\u200b'`},
		{"tokenFile: f", "TOKEN=abcdefgh", `such as "="`},
		{"caFile: f", "subject=test\r\n" + strings.ReplaceAll(ca, "\n", "\r\n"), "warnings: ."},
		{"caFile: f", "ca: |\n  " + strings.ReplaceAll(ca, "\n", "\n  "), "on line 2 is indented"},
		{"caFile: f", strings.ReplaceAll(ca, "\n", `\n`), "on line 1 has lost its line breaks"},
		{"caFile: f", ca[:300], "on line 1 is cut short"},
		{"caFile: f", ca + "\ufeff" + ca, `follows "\ufeff", so it is not used`},
		{"caFile: f", string(issuer.Certificate().Raw), "openssl x509 -inform der"},
	} {
		src := withFiles(t, map[string]string{"config.yaml": minimal + c.setting + "\n", "f": c.file, "a.tar": ""})
		s, err := Load(src)
		if err != nil {
			kit.Contains(t, err.Error()+fault.RemedyOf(err), c.want)
			continue
		}
		checksum := s.ArchiveChecksums[src.Root.Literal("/etc/nodegate/a.tar")]
		kit.Contains(t, "read "+checksum+", token "+string(s.Token)+". warnings: "+strings.Join(s.Warnings, "; ")+".", c.want)
	}
}
