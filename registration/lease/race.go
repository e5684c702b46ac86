package lease

import (
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file decides which of a slot's waiters claims it when it comes free. They all see that at the same moment, and do not
// know of each other. So each draws a lot between 0 and 1, and delays its claim by it. The others see the first claim on their
// watch, and send nothing.
//
// The delay must fit the number of waiters: if it is too short all of them write, and if it is too long the slot stands idle.
// The lowest of n lots is about 1/n, so the winner notes in the slot the number that its lot suggests, and the others learn from that.

// crowdNote is the annotation in which a slot's holder says how many waiters it seems to have beaten.
const crowdNote = "nodegate.io/waiters"

const (
	largestCrowd = 1000
	longestStep  = 80 * time.Millisecond
)

// race is one waiter's part in the races for a slot.
type race struct {
	// crowd is the estimated number of waiters.
	crowd float64
	// step is about the time between the first two claims of a race. It should be as long as the news of a claim takes to arrive.
	step time.Duration
	// lookers is about how many of a race's losers look for another slot, which evens out the queues. With too few,
	// the last hosts of a burst queue for one slot while others stand free.
	lookers float64
	// lot is the waiter's lot in the race that is on. It is zero if none is.
	lot float64
}

// A waiter races briskly, unless the store was slow to answer it. A store that is busy passes news on late, and is spared requests.
var (
	briskRace   = race{crowd: 50, step: 10 * time.Millisecond, lookers: 8}
	carefulRace = race{crowd: largestCrowd, step: 15 * time.Millisecond, lookers: 1}
)

// enter draws a lot, and returns the delay before the claim. The logarithm keeps that short even if the crowd is far smaller
// than was thought.
func (r *race) enter() time.Duration {
	r.lot = 1 - rand.Float64()
	return time.Duration(float64(r.step) * math.Log2(1+r.lot*r.crowd))
}

// sign notes on a claim what the waiter's lot says of the crowd. A claim that is made outside a race says nothing.
func (r *race) sign(claim *coordination.Lease) {
	delete(claim.Annotations, crowdNote)
	if r.lot > 0 {
		meta.SetMetaDataAnnotation(&claim.ObjectMeta, crowdNote, strconv.FormatFloat(min(1/r.lot, largestCrowd), 'f', 0, 64))
	}
}

// tooLate notes that the waiter's claim came second, which shows that its step is too short.
func (r *race) tooLate() { r.step = min(2*r.step, longestStep) }

// lose ends the race with another host's claim. It reports whether the waiter should look for another slot, which those do
// whose lots were next to the winner's.
func (r *race) lose(won *coordination.Lease) (look bool) {
	lot := r.lot
	r.lot = 0
	seen, err := strconv.ParseUint(won.Annotations[crowdNote], 10, 16)
	if err != nil || seen == 0 {
		return false
	}
	// One lot is a rough measure, so it moves the estimate only half of the way.
	r.crowd = min(math.Sqrt(r.crowd*float64(seen)), largestCrowd)
	return lot > 0 && lot*float64(seen) < 1+r.lookers
}
