package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Info describes one slot. Its times are from the holder's clock, and nothing is decided by them.
type Info struct {
	Name            string    `json:"name"`
	Holder          string    `json:"holder"`
	Acquired        time.Time `json:"acquired,omitzero"`
	Renewed         time.Time `json:"renewed,omitzero"`
	DurationSeconds int       `json:"durationSeconds,omitzero"`
}

// Status lists the slots.
func (s *Store) Status(ctx context.Context) ([]Info, error) {
	list, err := listSlots(ctx, s, s.Namespace, allSlots())
	if err != nil {
		return nil, err
	}
	infos := make([]Info, len(list.Items))
	for i := range list.Items {
		infos[i] = infoOf(&list.Items[i])
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	return infos, nil
}

// Info describes the Lease as Read last saw it.
func (m *Mutex) Info() Info { return infoOf(m.seen) }

func infoOf(l *coordination.Lease) Info {
	info := Info{Name: l.Name, Holder: holderOf(l), DurationSeconds: int(durationOf(l).Seconds())}
	if l.Spec.AcquireTime != nil && l.Spec.RenewTime != nil {
		info.Acquired, info.Renewed = l.Spec.AcquireTime.Time, l.Spec.RenewTime.Time
	}
	return info
}

// Free releases the slots that match a name: a slot's, a holder's or a node's. No names means every registration slot.
// It returns the slots that were held, as they were. If a name fits several hosts or clusters, it releases nothing.
//
// If cluster is not empty, the slots of other clusters' hosts are left alone. It lists the names that one cluster goes by,
// since an etcd slot is named after the cluster's id on RKE1, and after its name on RKE2 and K3s.
func (s *Store) Free(ctx context.Context, cluster, names []string) ([]Info, error) {
	list, err := listSlots(ctx, s, s.Namespace, allSlots())
	if err != nil {
		return nil, err
	}
	chosen, err := chooseSlots(list.Items, cluster, names)
	if err != nil {
		return nil, err
	}
	freed := []Info{}
	for i := range list.Items {
		l := &list.Items[i]
		if holderOf(l) == "" || !chosen[l.Name] {
			continue
		}
		if err := free(ctx, s, l); err != nil {
			return freed, err
		}
		freed = append(freed, infoOf(l))
	}
	return freed, nil
}

// Unknown returns the error for a name that fits no Lease and no holder.
func Unknown(name string) error {
	return fault.Usage.New("lease-slot-unknown", "no slot or holder is named %s", secret.Quote(name)).Fix("List them with: nodegate lease status")
}

// chooseSlots returns the names of the slots to release.
func chooseSlots(slots []coordination.Lease, cluster, names []string) (map[string]bool, error) {
	chosen := map[string]bool{}
	for _, l := range slots {
		chosen[l.Name] = len(names) == 0 && !isEtcdSlot(l)
	}
	for _, name := range names {
		matches := slices.DeleteFunc(slices.Clone(slots), func(l coordination.Lease) bool { return !infoOf(&l).AnswersTo(name) })
		if len(matches) == 0 {
			return nil, Unknown(name)
		}
		own := inCluster(matches, cluster)
		if len(own) == 0 {
			return nil, fault.Usage.New("lease-slot-unknown", "%s holds no slot of the cluster %s, but there is %s", name, cluster[0], describe(matches)).
				Fix("Give the slot's own name. On RKE1 without an API token, --cluster takes the cluster's id.")
		}
		for _, l := range own[1:] {
			if !sameHost(l, own[0]) || len(etcdSlotsIn(own)) > 1 {
				return nil, fault.Usage.New("lease-slot-ambiguous", "%s fits more than one host or cluster, so nothing was released: %s", name, describe(own)).
					Fix("Add --cluster, or give the slot's own name.")
			}
		}
		for _, l := range own {
			chosen[l.Name] = true
		}
	}
	return chosen, nil
}

// inCluster narrows slots to those of one cluster. A registration slot names no cluster,
// so it goes with the etcd slot that its holder has, if any.
func inCluster(slots []coordination.Lease, cluster []string) []coordination.Lease {
	if len(cluster) == 0 {
		return slots
	}
	isOurs := func(l coordination.Lease) bool {
		return slices.ContainsFunc(cluster, func(name string) bool { return l.Name == etcdName(name) })
	}
	etcdSlots := etcdSlotsIn(slots)
	ours := slices.IndexFunc(etcdSlots, isOurs)
	return slices.DeleteFunc(slices.Clone(slots), func(l coordination.Lease) bool {
		switch {
		case isEtcdSlot(l):
			return !isOurs(l)
		case ours >= 0:
			return !sameHost(l, etcdSlots[ours])
		}
		return slices.ContainsFunc(etcdSlots, func(other coordination.Lease) bool { return sameHost(other, l) })
	})
}

// sameHost reports whether one host holds both slots, whatever it holds each for.
func sameHost(a, b coordination.Lease) bool {
	one, other := ParseHolder(holderOf(&a)), ParseHolder(holderOf(&b))
	return one.Node == other.Node && one.Host == other.Host
}

func isEtcdSlot(l coordination.Lease) bool { return l.Labels[slotLabel] == etcdSlot }

func etcdSlotsIn(slots []coordination.Lease) []coordination.Lease {
	return slices.DeleteFunc(slices.Clone(slots), func(l coordination.Lease) bool { return !isEtcdSlot(l) })
}

func describe(slots []coordination.Lease) string {
	var held []string
	for _, l := range slots {
		held = append(held, fmt.Sprintf("%s (held by %s)", l.Name, cmp.Or(holderOf(&l), "nobody")))
	}
	return strings.Join(held, ", ")
}

// AnswersTo reports whether name is the slot's, its holder's, or that of the holder's node or Machine.
func (i Info) AnswersTo(name string) bool {
	return name != "" && (name == i.Name || name == ParseHolder(i.Holder).Machine || strings.HasPrefix(i.Holder+"/", name+"/"))
}

// SaveCredentials never replaces a file that holds something else, which could be the administrator's own credentials.
// It does replace an earlier kubeconfig for the store inside the same cluster, whose API servers may have changed.
func SaveCredentials(path string, credentials []byte) error {
	old, err := hostfs.ReadFileAtMost(path, 1<<20)
	_, oldHome := parseInside(old)
	_, home := parseInside(credentials)
	isRenewal := home != Home{} && home == oldHome
	if !errors.Is(err, fs.ErrNotExist) && string(old) != string(credentials) && !isRenewal {
		return fault.Refused.New("credentials-file-exists", "the slots exist, but %s holds something else and was not overwritten", path).
			Fix("Run lease init again with another --credentials file.")
	}
	return hostfs.Replace(path, credentials, 0o600)
}
