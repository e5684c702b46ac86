package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
)

// reasonOf returns the reason of a refusal or a wait, or nothing.
func reasonOf(err error) fault.Reason {
	if wait, ok := errors.AsType[retry.Wait](err); ok {
		return wait.Reason
	}
	return fault.ReasonOf(err)
}

// well returns a healthy node. Its roles are given by their first letters, and may be followed by what is wrong with it.
func well(text string) Member {
	roles, condition, _ := strings.Cut(text, ":")
	m := Member{
		Name: text, Etcd: strings.Contains(roles, "e"), ControlPlane: strings.Contains(roles, "c"), Worker: strings.Contains(roles, "w"),
		Stage: Joined, Ready: Yes, EtcdWell: Yes, APIWell: Yes, Open: Yes,
	}
	switch condition {
	case "down":
		m.Ready = No
	case "sick":
		m.EtcdWell = No
	case "unproven":
		m.EtcdWell, m.APIWell = Unknown, Unknown
	case "bare":
		m.Ready, m.Bare = No, Yes
	case "cordoned":
		m.Open = No
	case "registered":
		m.Stage, m.Ready = Registered, No
	case "joining":
		m.Stage, m.Ready = Joining, No
	case "joining-and-up":
		m.Stage, m.Ready = Joining, Unknown
	case "leaving":
		m.Stage, m.Ready = Leaving, No
	}
	return m
}

func plainFacts(node, others string) Facts {
	f := Facts{Node: well(node), Fresh: Yes, Idle: No, Namesake: No, SoleCopy: No}
	for other := range strings.FieldsSeq(others) {
		f.Others = append(f.Others, well(other))
	}
	return f
}

func TestSpare(t *testing.T) {
	for _, c := range []struct {
		node, others string
		waivers      Waivers
		want         fault.Reason
	}{
		{"ec", "ec ec w", Waivers{}, ""},
		{"ec", "ec w", Waivers{}, "etcd-two-members"},
		{"ec", "ec w", Waivers{TwoMembers: true}, ""},
		{"ec", "c w", Waivers{TwoMembers: true}, "last-of-role"},
		{"ec", "ec ec:down", Waivers{TwoMembers: true}, "quorum-at-risk"},
		{"ec", "ec ec:sick", Waivers{TwoMembers: true}, "quorum-at-risk"},
		{"ec", "ec ec:unproven", Waivers{}, "health-unproven"},
		{"ec", "ec ec ec ec:sick", Waivers{}, ""},
		{"ec", "ec ec:registered", Waivers{TwoMembers: true}, "quorum-at-risk"},
		{"ec", "ec ec ec:registered ec:registered", Waivers{}, ""},
		{"ec", "ec ec ec:joining", Waivers{}, "etcd-busy"},
		{"c", "ec ec c:leaving", Waivers{}, "etcd-busy"},
		{"ec:sick", "ec ec", Waivers{}, ""},
		{"ec:down", "ec ec ec:joining ec:joining", Waivers{}, ""},
		{"ec:down", "ec ec:sick", Waivers{}, "quorum-at-risk"},
		{"ec:down", "ec ec:leaving", Waivers{}, "etcd-busy"},
		{"ec:down", "ec ec ec ec:leaving", Waivers{}, ""},
		{"ec:bare", "ec ec:bare", Waivers{}, ""},
		{"ec", "ec ec:bare", Waivers{TwoMembers: true}, "quorum-at-risk"},
		{"c", "e c:unproven", Waivers{}, "health-unproven"},
		{"w", "ec w", Waivers{}, ""},
		{"w", "ec:down ec:leaving w", Waivers{}, ""},
		{"w", "ec w:cordoned w:down w:joining", Waivers{}, "last-of-role"},
		{"w:registered", "", Waivers{}, ""},
		{"w:joining-and-up", "ec w", Waivers{}, "node-still-joining"},
		{"e:registered", "ec ec ec", Waivers{TwoMembers: true, Volumes: true}, "etcd-member-half-joined"},
		{"e:joining", "ec ec ec", Waivers{HalfJoined: true}, ""},
	} {
		if got := reasonOf(Spare(plainFacts(c.node, c.others), c.waivers)); got != c.want {
			t.Errorf("%s beside %q with %+v: got %q, want %q", c.node, c.others, c.waivers, got, c.want)
		}
	}
}

var answers = []Fact{Unknown, Yes, No}

// everyAnswer calls try with every combination of answers in the facts.
func everyAnswer(facts []*Fact, try func()) {
	if len(facts) == 0 {
		try()
		return
	}
	for _, *facts[0] = range answers {
		everyAnswer(facts[1:], try)
	}
}

// requireNoGuess fails if Spare lets a node go on an unknown fact, and would not for one of the answers that it may have.
// It reports whether the node may go.
func requireNoGuess(t *testing.T, f *Facts, w Waivers, facts []*Fact) bool {
	if Spare(*f, w) != nil {
		return false
	}
	for i, fact := range facts {
		if *fact != Unknown {
			continue
		}
		for _, *fact = range []Fact{Yes, No} {
			if err := Spare(*f, w); err != nil {
				t.Fatalf("the node may go while fact %d is unknown, but not once it is known (%v): %+v with %+v", i, err, *f, w)
			}
		}
		*fact = Unknown
	}
	return true
}

func TestNoUnknownAboutTheNodeLetsItGo(t *testing.T) {
	t.Parallel()
	outcomes := map[bool]int{}
	for _, node := range []string{"ecw", "w", "ecw:registered", "w:joining"} {
		for _, others := range []string{"ec", "ecw ecw", "ecw ecw e:joining"} {
			for bits := range 8 {
				f, w := plainFacts(node, others), Waivers{TwoMembers: bits&1 > 0, HalfJoined: bits&2 > 0, Volumes: bits&4 > 0}
				facts := []*Fact{&f.Fresh, &f.Started, &f.EtcdData, &f.Idle, &f.Namesake, &f.SoleCopy, &f.Node.Ready}
				everyAnswer(facts, func() {
					goes := requireNoGuess(t, &f, w, facts)
					if outcomes[goes]++; goes && f.Node.Stage == Joined && (f.Fresh != Yes || f.Namesake != No || f.SoleCopy != No && !w.Volumes) {
						t.Fatalf("a member may go on stale facts, or with a namesake or a volume: %+v with %+v", f, w)
					}
				})
			}
		}
	}
	if outcomes[true] == 0 || outcomes[false] == 0 {
		t.Errorf("the outcomes were %v", outcomes)
	}
}

// everyCluster calls try with every set of up to size members, drawn from kinds in any numbers.
func everyCluster(kinds, chosen []Member, size int, try func([]Member)) {
	try(chosen)
	for i := 0; i < len(kinds) && len(chosen) < size; i++ {
		everyCluster(kinds[i:], append(chosen, kinds[i]), size, try)
	}
}

// kindsOf returns the member at every stage, with every combination of answers in the facts that vary picks.
func kindsOf(m Member, vary func(*Member) []*Fact) (kinds []Member) {
	for _, m.Stage = range []Stage{Registered, Joining, Joined, Leaving} {
		everyAnswer(vary(&m), func() { kinds = append(kinds, m) })
	}
	return kinds
}

func TestNoUnknownAboutTheOthersLetsANodeGo(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		node, other string
		size        int
		vary        func(*Member) []*Fact
	}{
		{"e", "e", 4, func(m *Member) []*Fact { return []*Fact{&m.Ready, &m.EtcdWell} }},
		{"e:down", "e", 4, func(m *Member) []*Fact { return []*Fact{&m.Ready, &m.EtcdWell} }},
		{"e:bare", "e", 3, func(m *Member) []*Fact { return []*Fact{&m.Ready, &m.EtcdWell, &m.Bare} }},
		{"ecw", "ecw", 2, func(m *Member) []*Fact { return []*Fact{&m.Ready, &m.EtcdWell, &m.APIWell, &m.Open} }},
	} {
		t.Run(fmt.Sprint(c.node, " beside ", c.size), func(t *testing.T) {
			approved := 0
			everyCluster(kindsOf(well(c.other), c.vary), nil, c.size, func(others []Member) {
				f := plainFacts(c.node, "")
				f.Others = others
				facts := []*Fact{&f.Node.Bare}
				var members, shownWell int
				for i, m := range others {
					facts = append(facts, c.vary(&others[i])...)
					if m.Stage >= Joined && m.Bare != Yes {
						members++
					}
					if m.Stage == Joined && m.Ready == Yes && m.EtcdWell == Yes {
						shownWell++
					}
				}
				if !requireNoGuess(t, &f, Waivers{TwoMembers: true}, facts) {
					return
				}
				if approved++; 2*shownWell <= members {
					t.Fatalf("an etcd node may go although only %d of the other %d are shown to be well: %+v", shownWell, members, others)
				}
			})
			if approved == 0 {
				t.Error("no cluster could spare the node")
			}
		})
	}
}
