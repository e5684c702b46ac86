package images

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v2"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/node"
)

// This file reads a registries.yaml as RKE2 does, and with the same YAML parser (rancher/wharfie v0.7.1, pkg/registries).
// That library's own client is not used, since it takes no proxy, CA or root from its caller, and hides Retry-After.

// registriesFiles lists where Rancher's system agent looks for mirrors and logins. It uses only the first file that exists
// (rancher/system-agent v0.15.0, pkg/image/util.go).
var registriesFiles = []string{"/etc/rancher/agent/registries.yaml", "/etc/rancher/rke2/registries.yaml", "/etc/rancher/k3s/registries.yaml"}

// registriesFile is a registries.yaml. In both maps, the key "*" stands for every registry that has no key of its own.
type registriesFile struct {
	Mirrors map[string]mirrorEntry
	Configs map[string]access
}

type mirrorEntry struct {
	Endpoint []string
	// Rewrite maps a regular expression for a repository's path to its replacement.
	Rewrite map[string]string
}

// access says how to reach one registry.
type access struct {
	Auth struct {
		Username, Password string
		// Auth is "username:password" in base64.
		Auth          string
		IdentityToken string `yaml:"identity_token"`
	}
	TLS struct {
		CAFile             string `yaml:"ca_file"`
		CertFile           string `yaml:"cert_file"`
		KeyFile            string `yaml:"key_file"`
		InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
	}
}

func (a access) login(host string) docker.Login {
	login := docker.Login{Username: a.Auth.Username, Password: a.Auth.Password, IdentityToken: a.Auth.IdentityToken}
	if pair, err := base64.StdEncoding.DecodeString(a.Auth.Auth); err == nil && login.Username == "" {
		login.Username, login.Password, _ = strings.Cut(string(pair), ":")
	}
	if login != (docker.Login{}) {
		login.ServerAddress = host
	}
	return login
}

// hostRegistries is the host's registry settings, as the program that would pull one image sees them.
type hostRegistries struct {
	registriesFile
	// byContainerd means that containerd would pull the image. The installer and RKE2's runtime are pulled with wharfie.
	byContainerd bool
	// noDefaultEndpoint is the setting disable-default-registry-endpoint, which only containerd heeds.
	noDefaultEndpoint bool
	// mistakes says what RKE2 would refuse in the file, or pass over in silence.
	mistakes []string
}

// hostRegistries returns the settings that forImage chose, or else those of the system agent.
func (s Source) hostRegistries() hostRegistries {
	if s.onHost != nil {
		return *s.onHost
	}
	return readRegistries(s.Root, registriesFiles)
}

var runtimeImage = regexp.MustCompile(`(^|/)rke2-runtime$`)

// forImage returns the folders with the registry settings that the node would use for an image. The distribution reads only
// its own file. While it has none, the agent's stands in, since Rancher's plan writes the same settings to both.
func (f Folders) forImage(ref reference.Named) Folders {
	if installerImage.MatchString(ref.Name()) {
		f.onHost = new(readRegistries(f.Root, registriesFiles))
		return f
	}
	distribution := cmp.Or(f.Distribution, node.RKE2)
	config := (&node.Plan{Distribution: distribution}).OnHost(f.Root).Config
	own := cmp.Or(config.RegistriesFile, "/etc/rancher/"+distribution+"/registries.yaml")
	f.onHost = new(readRegistries(f.Root, append([]string{own}, registriesFiles...)))
	f.onHost.byContainerd, f.onHost.noDefaultEndpoint = !runtimeImage.MatchString(ref.Name()), config.NoDefaultEndpoint
	return f
}

// warnOfMistakes says once what is wrong in the files that apply to the images.
func (f Folders) warnOfMistakes(images []string) {
	var mistakes []string
	// Images differ only in whether they are the installer.
	seen := map[bool]bool{}
	for _, image := range images {
		if ref, err := parse(image); err == nil && !seen[installerImage.MatchString(image)] {
			seen[installerImage.MatchString(image)] = true
			mistakes = append(mistakes, f.forImage(ref).onHost.mistakes...)
		}
	}
	slices.Sort(mistakes)
	for _, mistake := range slices.Compact(mistakes) {
		f.Log.Warn(mistake)
	}
}

// readRegistries reads the first of the files that exists.
func readRegistries(root hostfs.Root, files []string) (r hostRegistries) {
	i := slices.IndexFunc(files, root.Exists)
	if i < 0 {
		return r
	}
	var text string
	path, err := root.Path(files[i])
	if err == nil {
		text, err = hostfs.ReadText(path)
	}
	if err == nil {
		if err = yaml.Unmarshal([]byte(text), &r.registriesFile); err != nil {
			err = errors.New(cmp.Or(hostfs.YAMLSlip(text), strings.Join(yamlMistakes(err), "; ")))
		}
	}
	if err != nil {
		return hostRegistries{mistakes: []string{
			fmt.Sprintf("%s is not a valid registries.yaml, so its mirrors and logins are not used, and RKE2 and K3s do not start with it: %v", files[i], err)}}
	}
	for _, mistake := range append(yamlMistakes(yaml.UnmarshalStrict([]byte(text), new(registriesFile))), r.uselessEntries()...) {
		r.mistakes = append(r.mistakes, files[i]+": "+mistake)
	}
	return r
}

// yamlCauses rewords those of the parser's messages that name Go types or quote the file, which may hold a password.
var yamlCauses = []struct {
	sign *regexp.Regexp
	says string
}{
	{regexp.MustCompile(`(?s)field .* not found in type images.registriesFile`), "RKE2 and K3s ignore this key; they know mirrors and configs here"},
	{regexp.MustCompile(`(?s)field .* not found in type images.mirrorEntry`), "RKE2 and K3s ignore this key; they know endpoint and rewrite here"},
	{regexp.MustCompile(`(?s)field .* not found in type images.access`), "RKE2 and K3s ignore this key; they know auth and tls here"},
	{regexp.MustCompile(`(?s)field .* not found in type .*CAFile.*`),
		"RKE2 and K3s ignore this key; they know ca_file, cert_file, key_file and insecure_skip_verify here"},
	{regexp.MustCompile(`(?s)field .* not found in type .*`), "RKE2 and K3s ignore this key; they know username, password, auth and identity_token here"},
	{regexp.MustCompile(`(?s)(field|key) .* already set in .*`), "this repeats a key"},
	{regexp.MustCompile(`(?s)cannot unmarshal .* into \[\]string`), "endpoint takes a list, with a dash before each address"},
	{regexp.MustCompile(`(?s)cannot unmarshal .* into bool`), "this takes true or false, without quotes"},
	{regexp.MustCompile(`(?s)cannot unmarshal .* into string`), "this takes a single value; put it in quotes"},
	{regexp.MustCompile(`(?s)cannot unmarshal .*`), "this takes indented lines of the form key: value"},
	{regexp.MustCompile(`(?s)(unknown anchor|invalid map key|cannot decode|anchor ').*`), "a value that starts with *, &, ! or { needs quotes"},
	{regexp.MustCompile(`found character that cannot start any token`), "a value that starts with @ or % needs quotes"},
}

// yamlMistakes returns each complaint of the parser, with its line if the parser gives one.
func yamlMistakes(err error) (mistakes []string) {
	if typed, ok := errors.AsType[*yaml.TypeError](err); ok {
		mistakes = typed.Errors
	} else if err != nil {
		mistakes = []string{strings.TrimPrefix(err.Error(), "yaml: ")}
	}
	for i, mistake := range mistakes {
		for _, cause := range yamlCauses {
			if at := cause.sign.FindStringIndex(mistake); at != nil {
				mistakes[i] = mistake[:at[0]] + cause.says
				break
			}
		}
	}
	return mistakes
}

// uselessEntries names the entries that parse, and that RKE2 cannot use.
func (r registriesFile) uselessEntries() (mistakes []string) {
	for _, key := range slices.Concat(slices.Collect(maps.Keys(r.Mirrors)), slices.Collect(maps.Keys(r.Configs))) {
		if strings.Contains(key, "/") || key != "*" && strings.Contains(key, "*") {
			mistakes = append(mistakes, "the key "+secret.Quote(key)+` matches no registry; write host[:port], or "*" alone`)
		}
	}
	for key, entry := range r.Mirrors {
		for i, address := range entry.Endpoint {
			if _, err := parseEndpoint(address); err != nil {
				mistakes = append(mistakes, fmt.Sprintf("endpoint %d of %s is not a URL", i+1, secret.Quote(key)))
			}
		}
		for pattern := range entry.Rewrite {
			if _, err := regexp.Compile(pattern); err != nil {
				mistakes = append(mistakes, fmt.Sprintf("a rewrite of %s is ignored: %v", secret.Quote(key), err))
			}
		}
	}
	for key, entry := range r.Configs {
		if _, err := base64.StdEncoding.DecodeString(entry.Auth.Auth); err != nil {
			mistakes = append(mistakes, "auth of "+secret.Quote(key)+" is not username:password in base64")
		}
	}
	return mistakes
}
