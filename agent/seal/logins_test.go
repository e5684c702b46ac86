package seal

import (
	"testing"
)

const password = "regpass99xyz"

func checkLogins(t *testing.T, scenarios []scenario) {
	compare(t, "", (*finder).findLogins, scenarios)
}

func changes(file, before, after string) scenario {
	return scenario{before, files{file: before}, files{file: after}}
}

func TestLoginsInOwnFiles(t *testing.T) {
	const inFile = "registries: {h: {username: u, passwordFile: pw, mirror: m}}\n"
	checkLogins(t, []scenario{
		changes(main, "# ours\n# password: old\nregistries:\n  h:\n    username: u\n    password: $ecret\n    mirror: m\n", "# ours\nregistries:\n  h:\n    mirror: m\n"),
		changes(main, "registries: {a: &l {username: u, password: p}, b: *l}", "registries: {a: &l {}, b: *l}\n"),
		changes(main, "registries: {a: {username: overrides}}", "registries: {a: {}}\n"),
		changes(main, "env:\n  HTTPS_PROXY: http://u:p%40s@proxy:3128\n  http_proxy: u:p@proxy:80\n", "env:\n  HTTPS_PROXY: http://proxy:3128\n  http_proxy: proxy:80\n"),
		changes(main, "joinCommand: echo p | docker login -u a --password-stdin h && "+placeholder, "joinCommand: "+placeholder+"\n"),
		changes(main, "joinCommand: docker login -u a -p 'x;y' h && "+placeholder, named),
		changes(main, "env: {AWS_SECRET_ACCESS_KEY: abcdefgh}", named),
		changes(main, "report: {webhook: 'https://hooks.test/T0/abcdefgh12345678'}", named),
		changes(main, "a: [\npassword: b", notSearched),
		changes(dropIn, service+"Environment=HTTPS_PROXY=http://u:p@proxy A=b\n", service+"Environment=HTTPS_PROXY=http://proxy A=b\n"),
		changes(own+"config.yaml.bak", "registries: {h: {password: p}}", deleted),
		changes(own+"harbor.password", password, named),
		{"a command file", files{main: "joinCommandFile: j", own + "j": "docker login -u a -p b h\n" + command}, files{own + "j": command}},
		{"a password file and its copies", files{main: inFile, own + "pw": password, own + "copy": password, "/root/.bash_history": "echo " + password},
			files{main: "registries: {h: {mirror: m}}\n", own + "pw": deleted, own + "copy": deleted, "/root/.bash_history": named}},
		{"a password file elsewhere keeps its key", files{main: inFile, own + "pw": "-> /opt/pw", "/opt/pw": password}, files{"/opt/pw": named}},
		{"a webhook's token", files{main: "report: {webhook: 'https://h/a', webhookTokenFile: t}", own + "t": "abc"},
			files{main: "report: {webhook: 'https://h/a'}\n", own + "t": deleted}},
		{name: "a password that comes at boot", have: files{main: inFile + "env: {HTTP_PROXY: 'http://u:${PW}@proxy', A_KEY: /etc/a.key}"}},
		{name: "tokens", have: files{main: "joinCommand: " + command + "\ntokenFile: t", own + "t": token, dropIn: "Environment=NODEGATE_TOKEN=" + token}},
	})
}

func TestLoginsInOtherProgramsFiles(t *testing.T) {
	const (
		registries = "/etc/rancher/k3s/registries.yaml"
		docker     = "/root/.docker/config.json"
		containerd = "/etc/containerd/config.toml"
	)
	checkLogins(t, []scenario{
		changes(registries, "mirrors: {a: {endpoint: ['https://u:p@m']}}\nconfigs: {m: {auth: {token: t}, tls: {ca_file: c}}}",
			"mirrors: {a: {endpoint: ['https://m']}}\nconfigs: {m: {tls: {ca_file: c}}}\n"),
		changes(registries+".before-rancher", "configs:\n  m:\n    auth:\n      password:\n        p\n", "configs:\n  m: {}\n"),
		changes(registries, "configs: [\npassword: p", named),
		changes(docker, `{"auths": {"h": {"auth": "YTpi"}}, "psFormat": "x"}`, "{\n\t\"auths\": {},\n\t\"psFormat\": \"x\"\n}\n"),
		changes(docker, `{"auths": {"h": {}}, "credsStore": "pass"}`, named),
		changes("/root/.config/helm/registry/config.json", `{"auths": {"h": {"auth": "YTpi"}}}`, "{\n\t\"auths\": {}\n}\n"),
		{"named by the distribution's config", files{"/etc/rancher/rke2/config.yaml": "private-registry: /opt/r.yaml", "/opt/r.yaml": "configs: {m: {auth: {token: t}}}"},
			files{"/opt/r.yaml": "configs: {m: {}}\n"}},
		changes("/root/.dockercfg", `{"h": {"auth": "YTpi"}}`, named),
		changes("/var/lib/kubelet/config.json", `{"auths": {"h": {"password": "p"}}}`, "{\n\t\"auths\": {}\n}\n"),
		changes(containerd, "version = 2\n[a.auth]\n  username = \"u\"\n  password = 'p' # ours\n", "version = 2\n[a.auth]\n"),
		changes(containerd, `auth = { password = "p" }`, named),
		changes("/etc/containerd/certs.d/h/hosts.toml", "[host.h.header]\nAuthorization = [\"Basic YTpi\"]", "[host.h.header]\n"),
		changes("/etc/docker/certs.d/h/client.key", "key", named),
		changes("/etc/systemd/system/docker.service.d/proxy.conf", `Environment="HTTP_PROXY=http://u:p@proxy"`, named),
		changes("/root/.bash_history", "docker login -u a -p b h", named),
		{"behind a link", files{docker: "-> /srv/all.json", "/srv/all.json": `{"auths": {"h": {"auth": "YTpi"}}}`}, files{"/srv/all.json": named}},
		{name: "no login", have: files{
			registries: "mirrors:\n    a: {endpoint: ['https://m:5000']}", docker: `{"auths": {}, "credsStore": "pass"}`,
			containerd + ".tmpl": `password = "{{ .Password }}"`, "/etc/sysconfig/proxy": "# Example: http://user:password@proxy",
			"/root/.bash_history": "docker login -u a h\ndocker login -u a -p $PW h",
		}},
	})
}
