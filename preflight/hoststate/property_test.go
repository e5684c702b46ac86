package hoststate

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/test/kit"
)

// There are about 10^13 combinations of facts and intents, so the properties are tried on a seeded sample.
var (
	samples = flag.Int("samples", 60000, "how many hosts the property tests try")
	seed    = flag.Uint64("seed", 1, "the seed of the property tests")
)

type sample struct {
	facts  Facts
	intent Intent
}

func (s sample) decide() Decision { return Admit(Decide(s.facts), s.intent) }

func (s sample) String() string {
	text := fmt.Sprintf("%+v\n%+v, asked %t, system agent %t\n", s.intent, s.facts.Saved, s.facts.ServerAsked, s.facts.SystemAgent)
	for _, n := range s.facts.named() {
		text += map[truth]string{isTrue: " " + n.name, isFalse: " !" + n.name}[n.fact.truth]
	}
	return text
}

// randomSample sets each fact on its own, so it includes combinations that no host would give.
// The facts that end a decision early are rare, so that the later rules are reached often.
func randomSample(random *rand.Rand) (s sample) {
	chance := func(percent int) bool { return random.IntN(100) < percent }
	f := &s.facts
	for _, n := range f.HostFacts.named() {
		rare := slices.Contains([]*Fact{&f.RancherPod, &f.OtherKubernetes, &f.Standalone, &f.Copy, &f.Released, &f.OtherServer}, n.fact)
		*n.fact = yesIf(chance(50) && (!rare || chance(12)), "")
	}
	f.Inspected, f.ServerAsked, f.SystemAgent, f.OwnNode.truth = Yes(""), chance(85), chance(50), truth(random.IntN(3))
	for _, n := range f.RancherFacts.named() {
		if f.ServerAsked {
			n.fact.truth = []truth{unsure, isTrue, isFalse, isFalse}[random.IntN(4)]
		}
	}
	// A plan is asked for only where there is a connection file to ask with, and a record only where there are containers.
	if f.PlanAskable.No() {
		f.Plan = Fact{}
	}
	if f.Containers.No() {
		f.Record, f.OldRecord = Fact{}, Fact{}
	}
	if chance(60) {
		stage := random.IntN(4)
		f.Saved = Saved{Relation: Relation(random.IntN(4)), Attempted: stage >= 1, Registered: stage >= 2, Joined: stage >= 3, Left: stage >= 2 && chance(30)}
	}
	s.intent = Intent{
		Verb: Verb(random.IntN(4)), Force: Force(random.IntN(3)),
		NeverClean: chance(10), Rejoin: chance(30), Image: chance(30), QuarantinedEtcd: chance(10),
	}
	return s
}

// forEachSample fails unless the test found at least a hundred samples to which its property applies.
func forEachSample(t *testing.T, applies func(sample) bool) {
	t.Helper()
	random, applied := rand.New(rand.NewPCG(*seed, 0)), 0
	for range *samples {
		if applies(randomSample(random)) {
			applied++
		}
	}
	if applied < 100 {
		t.Fatalf("the property applied to only %d samples", applied)
	}
}

// harm ranks a decision: nothing is lost, the host is saved as left, or something is destroyed.
func harm(d Decision) int {
	switch {
	case d.Action == Wipe || d.Action == Remove:
		return 2
	case d.destroys():
		return 1
	}
	return 0
}

func TestAnUnknownFactNeverMakesTheActionMoreDestructive(t *testing.T) {
	forEachSample(t, func(known sample) bool {
		before := known.decide()
		if harm(before) == 2 {
			return false
		}
		for i, n := range known.facts.named() {
			doubted := known
			*doubted.facts.named()[i].fact = Fact{}
			if after := doubted.decide(); harm(after) > harm(before) {
				t.Fatalf("with %s unknown, %s (action %d) became %s (action %d)\n%s",
					n.name, before.Verdict.State, before.Action, after.Verdict.State, after.Action, known)
			}
		}
		return true
	})
}

func TestNothingDestructiveFollowsFromUnknownsAlone(t *testing.T) {
	t.Run("nothing is known", func(t *testing.T) {
		forEachSample(t, func(s sample) bool {
			s.facts = Facts{Saved: s.facts.Saved, ServerAsked: s.facts.ServerAsked, SystemAgent: s.facts.SystemAgent}
			if d := s.decide(); harm(d) > 0 || d.Action != Refuse {
				t.Fatalf("action %d\n%s", d.Action, s)
			}
			return true
		})
	})
	t.Run("a cluster is here, and nobody answers", func(t *testing.T) {
		forEachSample(t, func(s sample) bool {
			f := &s.facts
			f.RancherFacts, f.OwnNode = RancherFacts{TokenWorks: f.TokenWorks}, Fact{}
			// Each of these is an operator's own word, or a clone's rule, and not an unknown.
			excused := s.intent.Force == ForceFlag || f.Released.Yes() || f.Copy.Yes() ||
				s.intent.Force == ForceKey && f.Standalone.Yes()
			// seal removes a registration agent that has brought up no kubelet, which is no node yet.
			if excused || !f.clusterHere() || s.intent.Verb == Seal && f.Kubernetes.No() && f.RancherJoined.No() {
				return false
			}
			// leave may go on to ask Rancher for the node that nodegate itself registered. It cleans nothing yet.
			if d := s.decide(); harm(d) > 0 && (d.Action != Remove || !f.Saved.Attempted || f.Saved.Relation != SameCluster) {
				t.Fatalf("%s, action %d\n%s", d.Verdict.State, d.Action, s)
			}
			return true
		})
	})
}

// A Rancher that is being restored denies every node, so nothing that it says of a node is enough for any verb.
func TestRanchersDenialAloneCleansNoNode(t *testing.T) {
	forEachSample(t, func(s sample) bool {
		f := &s.facts
		f.OwnNode, f.ClusterExists, f.Stopped = Fact{}, Fact{}, No("")
		f.Released, f.Copy, s.intent.Force = No(""), No(""), NoForce
		isNode := f.RancherJoined.Yes() || f.Containers.Yes() && f.Kubernetes.Yes()
		if isNode && s.decide().Action == Wipe {
			t.Fatalf("cleaned without proof\n%s", s)
		}
		return isNode
	})
}

func TestAMemberIsTouchedOnlyWithTheFlag(t *testing.T) {
	forEachSample(t, func(s sample) bool {
		v := Decide(s.facts)
		if v.State != Member || v.Doubt() != "" && s.intent.Rejoin {
			return false
		}
		// Taking a member out is what leave is for, but no flag lets it clean one before Rancher has removed the node.
		d, verb := s.decide(), s.intent.Verb
		allowed := (verb == Clean || verb == Seal) && s.intent.Force == ForceFlag || verb == Leave && (d.Action == Remove || s.facts.Released.Yes())
		if harm(d) > 0 && !allowed {
			t.Fatalf("action %d\n%s", d.Action, s)
		}
		return true
	})
}

func TestAnotherKubernetesIsNeverTouched(t *testing.T) {
	forEachSample(t, func(s sample) bool {
		applies := s.facts.OtherKubernetes.Yes() || s.facts.RancherPod.Yes()
		if d := s.decide(); applies && harm(d) == 2 {
			t.Fatalf("action %d\n%s", d.Action, s)
		}
		return applies
	})
}

func TestEveryRefusalHasARemedy(t *testing.T) {
	forEachSample(t, func(s sample) bool {
		d := s.decide()
		if (d.Action == Refuse) != (d.Refusal != nil) || d.Refusal != nil && fault.RemedyOf(d.Refusal) == "" {
			t.Fatalf("action %d, with the refusal %v\n%s", d.Action, d.Refusal, s)
		}
		return d.Action == Refuse
	})
}

// The properties above reach a fact only if it is listed.
func TestEveryFactIsListed(t *testing.T) {
	declared := 0
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Facts]()) {
		if field.Type == reflect.TypeFor[Fact]() {
			declared++
		}
	}
	listed := map[*Fact]bool{}
	for _, n := range new(Facts).named() {
		listed[n.fact] = true
	}
	if len(listed) != declared {
		t.Fatalf("Facts has %d facts, and named lists %d", declared, len(listed))
	}
}

func TestRulesAreInTheOrderOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/host-states.md")
	kit.Must(t, err)
	table := regexp.MustCompile(`(?s)\| State \|.*?\n\n`).Find(manual)
	var documented, coded []State
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|").FindAllSubmatch(table, -1) {
		documented = append(documented, State(row[1]))
	}
	for _, rule := range rules {
		coded = append(coded, rule.state)
	}
	if coded = append(coded, Fresh); !slices.Equal(documented, coded) {
		t.Fatalf("the manual has %v, and the rules are %v", documented, coded)
	}
}
