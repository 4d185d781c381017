package fleet

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/meshd/meshd/internal/cluster"
)

// bucket stands in for the kernel of a simulated agent: a token bucket whose capacity is one second
// of its rate, offered calls at random moments.
type bucket struct {
	limit  cluster.Limit
	demand float64 // calls a second

	mu                sync.Mutex
	random            *rand.Rand
	share, tokens     float64
	at, nextCall      time.Time
	offered, admitted uint64
}

func newBucket(limit cluster.Limit, demand, share float64, seed uint64) *bucket {
	now := time.Now()
	return &bucket{
		limit: limit, demand: demand, random: rand.New(rand.NewPCG(seed, 0)),
		share: share, tokens: share * limit.Rate, at: now, nextCall: now,
	}
}

func (b *bucket) Demand() (map[cluster.LimitID]uint64, error) {
	offered, _ := b.counts()
	return map[cluster.LimitID]uint64{b.limit.ID: offered}, nil
}

func (b *bucket) SetShare(_ cluster.LimitID, share float64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp()
	b.share = share
	return nil
}

func (b *bucket) counts() (offered, admitted uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp()
	return b.offered, b.admitted
}

// catchUp plays the calls that have come since the bucket was last looked at.
func (b *bucket) catchUp() {
	now := time.Now()
	for b.nextCall.Before(now) {
		b.refill(b.nextCall)
		b.offered++
		if b.share > 0 && b.tokens >= min(1, b.share*b.limit.Rate) {
			b.tokens--
			b.admitted++
		}
		b.nextCall = b.nextCall.Add(time.Duration(b.random.ExpFloat64() / b.demand * float64(time.Second)))
	}
	b.refill(now)
}

func (b *bucket) refill(until time.Time) {
	rate := b.share * b.limit.Rate
	b.tokens = min(rate, b.tokens+rate*until.Sub(b.at).Seconds())
	b.at = until
}
