package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
	"github.com/nodegate/nodegate/registration"
)

// validate checks the settings, and puts them in their normal form. It must be strict,
// because Rancher stores the names, labels and taints that it is sent without checking them. Its error lists each check that fails.
func validate(s *Settings) error {
	return fault.List(
		checkServer(s), checkToken(s), checkChecksum(s), checkAPI(s), s.Lease.check(s.Server), s.Report.check(), checkCAFiles(s),
		checkEnv(s.AgentEnv()), checkRoles(s), checkNode(s), checkReservedLabels(s), checkTaints(s), checkHeaderSize(s), checkImages(s),
		checkHealthURL(s.KubeletHealthURL))
}

func checkServer(s *Settings) error {
	if s.Server == "" && s.Method == "" {
		return nil
	}
	if s.Server == "" {
		return errors.New("the join command has no --server")
	}
	server, err := network.ParseServer(s.Server)
	// A server that is refused stays set, or later checks would call it missing.
	s.Server = cmp.Or(server, s.Server)
	return err
}

var (
	tokenForm = regexp.MustCompile(`^[\w:.-]+$`)
	// apiTokenForm also takes the tokens of Rancher's newer API, which are presented as ext/NAME:KEY.
	apiTokenForm = regexp.MustCompile(`^(ext/)?[\w:.-]+$`)
	// otherToken matches a Rancher API token and a service account's token. A join token has neither form.
	otherToken   = regexp.MustCompile(`^((ext/)?(token|kubeconfig)-[\w-]+:\w+|eyJ[\w-]+\.[\w-]+\.[\w-]+)$`)
	notInToken   = regexp.MustCompile(`[^\w:.-]`)
	checksumForm = regexp.MustCompile(`^[0-9a-f]{64}$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
)

func checkToken(s *Settings) error {
	token := string(s.Token)
	switch {
	case s.Method == "":
	case token == "":
		return errors.New("the join command has no --token")
	case joincmd.IsPlaceholder(token):
		s.Token = ""
		return s.lackCredential(fault.Usage.New("token-placeholder", "the token is the placeholder %s", secret.Quote(token)).
			Fix(credentialRemedy("token") + " Otherwise copy the command from Rancher's UI or its /v3 API, since kubectl shows it without the token."))
	case !tokenForm.MatchString(token) && !otherToken.MatchString(token):
		return fmt.Errorf("the token holds characters that no Rancher token has, such as %+q", notInToken.FindString(token))
	}
	return nil
}

func checkChecksum(s *Settings) error {
	s.CAChecksum = strings.ToLower(s.CAChecksum)
	if s.CAChecksum != "" && !checksumForm.MatchString(s.CAChecksum) {
		return fmt.Errorf("the CA checksum is not 64 hex digits (it has %d characters); it may have been cut short", len(s.CAChecksum))
	}
	return nil
}

var versionForm = regexp.MustCompile(`^v1\.\d+(\.\d+)?([+-][\w.-]+)?$`)

const clusterNeeds = "cluster: looking up a cluster takes server, and apiToken or apiTokenFile"

func checkAPI(s *Settings) error {
	if s.KubernetesVersion != "" {
		s.KubernetesVersion = "v" + strings.TrimPrefix(s.KubernetesVersion, "v")
	}
	switch {
	case s.Cluster != "" && s.Server == "":
		return errors.New(clusterNeeds)
	case s.APIToken != "" && !apiTokenForm.MatchString(string(s.APIToken)):
		return errors.New("apiToken: it holds characters that no token has")
	case s.KubernetesVersion != "" && !versionForm.MatchString(s.KubernetesVersion):
		return fmt.Errorf("kubernetesVersion: %s is not a version such as v1.30.4+rke2r1", secret.Quote(s.KubernetesVersion))
	case s.Cluster != "" && s.APIToken == "":
		return s.lackCredential(fault.Usage.New("config-invalid", clusterNeeds).Fix(credentialRemedy("api-token")))
	}
	return nil
}

func checkRoles(s *Settings) error {
	roles, err := role.Parse(s.Roles...)
	if err != nil {
		return err
	}
	if len(roles) == 0 && !s.rolesOptional {
		return fault.Usage.New("role-missing", "no role is set").
			Fix("Commands from Rancher's API and Terraform have none. Add --roles with any of etcd, controlplane and worker.")
	}
	s.Roles = roles
	return nil
}

// checkNode checks the form of the name, address and label templates, by expanding them for a sample host.
// Settings.Node later checks what they expand to on this host.
func checkNode(s *Settings) error {
	var errs []error
	for _, setting := range []struct{ name, spec string }{{"address", s.AddressSpec}, {"internalAddress", s.InternalAddressSpec}} {
		spec, err := sampleName.Expand(context.Background(), setting.spec)
		if err == nil {
			err = checkAddresses(spec, s.Method)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", setting.name, err))
		}
	}
	if _, err := sampleName.Name(context.Background(), s.nameTemplate()); err != nil {
		errs = append(errs, fmt.Errorf("nodeName: %w", err))
	}
	for _, key := range slices.Sorted(maps.Keys(s.LabelTemplates)) {
		_, err := sampleName.labels(context.Background(), map[string]string{key: s.LabelTemplates[key]})
		errs = append(errs, err)
	}
	return fault.List(errs...)
}

// checkAddresses checks one address setting. For RKE2 and K3s it may be a list, as a dual-stack node needs.
func checkAddresses(list, method string) error {
	specs := strings.Split(list, ",")
	if len(specs) > 1 && method == registration.RKE1 {
		return errors.New("RKE1 takes one address, not a list")
	}
	for _, spec := range specs {
		if spec == "" && len(specs) > 1 {
			return fmt.Errorf("the list %s has an empty entry", secret.Quote(list))
		}
		if err := validateAddressSpec(spec); err != nil {
			return err
		}
	}
	return nil
}

func checkPair(kind, key, value string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("%s key %s is not valid: it takes an optional DNS prefix and '/', then %s", kind, secret.Quote(key), nameRule)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("%s %s has the value %s, which is not valid: it takes %s", kind, key, secret.Quote(value), nameRule)
	}
	return nil
}

const nameRule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"

// checkTaints checks each taint, and rewrites it as key=value:Effect. Without the "=", Rancher's node controller panics.
func checkTaints(s *Settings) error {
	var taints []string
	var errs []error
	position := map[string]int{}
	for _, taint := range s.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			errs = append(errs, fmt.Errorf("taint %s needs one of the effects :NoSchedule, :PreferNoSchedule and :NoExecute", secret.Quote(taint)))
			continue
		}
		errs = append(errs, checkPair("taint", key, value))
		// A later taint replaces an earlier one with the same key and effect, since Kubernetes allows only one.
		i, ok := position[key+":"+effect]
		if !ok {
			i, position[key+":"+effect] = len(taints), len(taints)
			taints = append(taints, "")
		}
		taints[i] = key + "=" + value + ":" + effect
	}
	s.Taints = taints
	return fault.List(errs...)
}

// checkHeaderSize limits the size of the labels and taints. They are sent in an HTTP header,
// and most ingresses reject a header over 8 KB.
func checkHeaderSize(s *Settings) error {
	size := len(strings.Join(s.Taints, `","`))
	for key, value := range s.LabelTemplates {
		size += len(key) + len(value) + len(`"":"",`)
	}
	if size > 4<<10 {
		return errors.New("the labels and taints are larger than the limit of 4 KiB; set the rest on the node once it has joined")
	}
	return nil
}

func checkImages(s *Settings) error {
	prefixes := []string{s.DefaultRegistry}
	for _, r := range s.Registries {
		prefixes = append(prefixes, r.Mirror)
	}
	for _, prefix := range prefixes {
		if _, err := reference.ParseNamed(prefix + "/a/b"); prefix != "" && err != nil {
			return fmt.Errorf("%s is not a registry: write host[:port][/path], with no https://", secret.Quote(prefix))
		}
	}
	for _, image := range s.Images {
		if _, err := reference.ParseNormalizedNamed(image); err != nil {
			return fmt.Errorf("images: %s: %w", secret.Quote(image), err)
		}
	}
	return nil
}

func checkEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !variableForm.MatchString(name) {
			return fmt.Errorf("env: %s is not a variable name", secret.Quote(name))
		}
		// A line break could inject a setting: Rancher's installer copies some variables into a unit's
		// environment file, and CATTLE_ID is sent in a header.
		if strings.ContainsFunc(env[name], unicode.IsControl) {
			return fmt.Errorf("env: the value of %s has a line break or another control character", name)
		}
		if value := env[name]; value != "" && strings.EqualFold(name, "HTTPS_PROXY") {
			if !strings.Contains(value, "://") {
				value = "http://" + value
			}
			// Leave out the parser's own error, which would quote the password.
			if u, err := url.Parse(value); err != nil || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
				return fmt.Errorf("%s is not a proxy URL; percent-encode any special characters in its password", name)
			}
		}
	}
	return nil
}

func checkHealthURL(address string) error {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" || u.Port() == "" {
		return fmt.Errorf("kubeletHealthURL: %s is not an http URL with a port", secret.Quote(address))
	}
	return nil
}

func (l Lease) check(server string) error {
	switch {
	case l.Token != "" && l.Kubeconfig != "":
		return errors.New("lease: give a kubeconfig or a token, not both")
	case l.Token != "" && !apiTokenForm.MatchString(string(l.Token)):
		return errors.New("lease: the token holds characters that no token has")
	case l.Token != "" && server == "":
		return fault.Usage.New("config-invalid", "lease: a token needs the join command, which names the Rancher server and its CA").
			Fix(credentialRemedy("join-command"))
	case len(validation.IsDNS1123Label(l.Namespace)) > 0:
		return fmt.Errorf("lease.namespace: %s is not a valid namespace", secret.Quote(l.Namespace))
	}
	return nil
}
