package lease

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apimeta "k8s.io/apimachinery/pkg/api/meta"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

// The parts of the manifest, in which $NAMESPACE and $SLOT stand for names.
var (
	//go:embed setup/account.yaml
	accountPart string
	//go:embed setup/slot.yaml
	slotPart string
	//go:embed setup/lock.yaml
	lockPart string
)

// account is the name of the hosts' service account.
const account = "nodegate"

func slotNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("nodegate-%s-%d", registerSlot, i)
	}
	return names
}

// Manifest returns the set-up as YAML: the slots, and an account that can use the Leases in their namespace and nothing else.
func Manifest(namespace string, slots int) string { return manifest(namespace, slots, false) }

// manifest is Manifest. For a store inside its hosts' cluster, it also lets the account take that cluster's lock.
func manifest(namespace string, slots int, inside bool) string {
	parts := []string{accountPart}
	for _, name := range slotNames(slots) {
		parts = append(parts, strings.ReplaceAll(slotPart, "$SLOT", name))
	}
	if inside {
		parts = append(parts, lockPart)
	}
	return strings.ReplaceAll(strings.Join(parts, ""), "$NAMESPACE", namespace)
}

// Init applies the manifest and returns the account's token. Running it again changes
// the number of slots, and leaves the holders of those that remain.
func (s *Store) Init(ctx context.Context, slots int) (secret.Value, error) {
	for document := range strings.SplitSeq(manifest(s.Namespace, slots, s.Home != Home{}), "\n---\n") {
		if err := s.apply(ctx, []byte(document)); err != nil {
			return "", err
		}
	}
	list, err := listSlots(ctx, s, s.Namespace, registrationSlots())
	if err != nil {
		return "", err
	}
	for _, l := range list.Items {
		if !slices.Contains(slotNames(slots), l.Name) {
			if err := s.Delete(ctx, l.Name, ""); err != nil {
				return "", fmt.Errorf("deleting the spare slot %s: %w", l.Name, err)
			}
		}
	}
	return s.accountToken(ctx)
}

// apply creates or updates the object in one YAML document.
func (s *Store) apply(ctx context.Context, document []byte) error {
	var object meta.PartialObjectMetadata
	if err := yaml.Unmarshal(document, &object); err != nil {
		return err
	}
	body, err := yaml.YAMLToJSON(document)
	if err != nil {
		return err
	}
	collection := "/apis/" + object.APIVersion
	if object.APIVersion == "v1" {
		collection = "/api/v1"
	}
	if object.Namespace != "" {
		collection += "/namespaces/" + object.Namespace
	}
	resource, _ := apimeta.UnsafeGuessKindToResource(object.GroupVersionKind())
	_, err = send[struct{}](ctx, s.request(http.MethodPost).AbsPath(collection, resource.Resource).
		SetHeader("Content-Type", "application/json").Body(body))
	if HasStatus(err, http.StatusConflict) {
		_, err = send[struct{}](ctx, s.request(http.MethodPatch).AbsPath(collection, resource.Resource, object.Name).
			SetHeader("Content-Type", string(types.MergePatchType)).Body(body))
	}
	if fault.KindOf(err) == fault.Rejected {
		return fault.Rejected.New("lease-init-denied", "creating %s %s: %w", object.Kind, object.Name, err).
			Fix("Use the credentials of an administrator or an owner of the store's cluster. " +
				"A Cluster Owner can put the store in their own cluster, with --cluster and --api-token-file.")
	}
	if err != nil {
		return fmt.Errorf("creating %s %s: %w", object.Kind, object.Name, err)
	}
	return nil
}

// accountToken waits for the controller manager to give the hosts' account a token.
func (s *Store) accountToken(ctx context.Context) (token secret.Value, err error) {
	wait := retry.Wait{
		Reason: "lease-account-token", What: "the account's token",
		Remedy: "Check that the cluster's controller manager runs, then run lease init again.",
	}
	pace := retry.Policy{First: 100 * time.Millisecond, Max: time.Second, Within: 30 * time.Second}
	err = pace.Until(ctx, wait, func() error {
		found, err := s.accountSecret(ctx)
		if err != nil {
			return err
		}
		if token = secret.Value(found.Data.Token); token == "" {
			return errors.New("the Secret nodegate-token is still empty")
		}
		return nil
	})
	return token, err
}

// tokenSecret is the Secret that the controller manager fills for a service account.
type tokenSecret struct {
	Data struct {
		Token []byte
		CA    []byte `json:"ca.crt"`
	}
}

func (s *Store) accountSecret(ctx context.Context) (*tokenSecret, error) {
	return send[tokenSecret](ctx, s.request(http.MethodGet).AbsPath("/api/v1/namespaces", s.Namespace, "secrets/nodegate-token"))
}

// Credentials returns what a host needs to use the slots with token: a kubeconfig,
// or the bare token if the store is reached through Rancher. It tries them first.
func (s *Store) Credentials(ctx context.Context, token secret.Value) ([]byte, error) {
	content, host, err := s.asHost(token)
	if err != nil {
		return nil, err
	}
	// New role bindings take a moment to reach the authorizer.
	err = bindingPace.Do(ctx, func() error {
		if _, err := listSlots(ctx, host, s.Namespace, registrationSlots()); err != nil {
			return fault.Passing(err)
		}
		return nil
	})
	if err != nil {
		return nil, fault.Rejected.New("lease-account-unusable", "the slots exist, but the new account cannot use them at %s: %w", s.URL, err).
			Fix("For a store in a cluster that you own, run: nodegate lease init --server URL --cluster NAME --api-token-file FILE. " +
				"Rancher passes an account's token on to its local cluster from 2.6, and to another from 2.9 if an administrator turns on JWT authentication.")
	}
	return content, nil
}

// asHost returns the content of a host's credentials file, and a store that uses those credentials.
func (s *Store) asHost(token secret.Value) ([]byte, *Store, error) {
	if s.config == nil {
		host, err := throughRancher(s.rancher, local, token, s.Namespace)
		return []byte(string(token) + "\n"), host, err
	}
	config := rest.AnonymousClientConfig(s.config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, nil, err
	}
	config.BearerToken = string(token)
	host, err := fromConfig(config, s.Namespace)
	if err != nil {
		return nil, nil, err
	}
	content, err := clientcmd.Write(clientapi.Config{
		Clusters:       map[string]*clientapi.Cluster{account: {Server: s.URL, CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName}},
		AuthInfos:      map[string]*clientapi.AuthInfo{account: {Token: string(token)}},
		Contexts:       map[string]*clientapi.Context{account: {Cluster: account, AuthInfo: account, Namespace: s.Namespace}},
		CurrentContext: account,
	})
	return content, host, err
}
