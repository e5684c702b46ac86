package lease

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	coordination "k8s.io/api/coordination/v1"

	"github.com/nodegate/nodegate/internal/fault"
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
	list, err := s.list(ctx, anySelector)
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

func infoOf(l *coordination.Lease) Info {
	info := Info{Name: l.Name, Holder: holderOf(l), DurationSeconds: int(durationOf(l).Seconds())}
	if l.Spec.AcquireTime != nil && l.Spec.RenewTime != nil {
		info.Acquired, info.Renewed = l.Spec.AcquireTime.Time, l.Spec.RenewTime.Time
	}
	return info
}

// Free releases the slots that match a name: a slot's, a holder's or a node's. No names means every registration slot.
// It returns the slots that were held, as they were.
func (s *Store) Free(ctx context.Context, names []string) ([]Info, error) {
	list, err := s.list(ctx, anySelector)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(list.Items, func(l coordination.Lease) bool { return answersTo(&l, name) }) {
			return nil, fault.New(fault.Usage, "no slot or holder is named %q", name).Fix("List them with: nodegate lease status")
		}
	}
	freed := []Info{}
	for i := range list.Items {
		l := &list.Items[i]
		if holderOf(l) == "" || len(names) == 0 && l.Labels[slotLabel] == etcdSlot ||
			len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return answersTo(l, name) }) {
			continue
		}
		if err := s.free(ctx, l); err != nil {
			return freed, err
		}
		freed = append(freed, infoOf(l))
	}
	return freed, nil
}

func answersTo(l *coordination.Lease, name string) bool {
	return name == l.Name || strings.HasPrefix(holderOf(l)+"/", name+"/") && name != ""
}
