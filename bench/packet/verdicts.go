package packet

import (
	"fmt"
	"time"
)

// outcome is what a figure claims to befall its packets.
type outcome string

const (
	admitted  outcome = "admitted"
	refused   outcome = "refused"
	unmatched outcome = "unmatched"
	evicting  outcome = "evicting" // each flow would be refused, but is forgotten before its next packet
	metered   outcome = "metered"  // each flow gets an everyday allowance
)

// The allowance of a metered flow, in packets a second and packets.
const (
	meteredRate     = 100
	meteredCapacity = 200
)

// verdicts is what a limiter says it has done.
type verdicts struct{ admitted, refused uint64 }

func (v verdicts) since(earlier verdicts) verdicts {
	return verdicts{v.admitted - earlier.admitted, v.refused - earlier.refused}
}

func (v verdicts) percentAdmitted() float64 {
	return 100 * float64(v.admitted) / float64(v.admitted+v.refused)
}

// offer is the traffic that some verdicts were given on.
type offer struct {
	packets uint64
	flows   uint32
	span    time.Duration
}

// check returns an error unless the verdicts bear the outcome out.
func (o outcome) check(v verdicts, sent offer) error {
	// A test run that a signal interrupts starts again, so there may be more verdicts than packets. There
	// may be a few less, for SYNs that chance to repeat and for packets that went to a queue.
	complete := float64(v.admitted+v.refused) >= 0.999*float64(sent.packets)
	var holds bool
	switch o {
	case unmatched:
		holds = v == verdicts{}
	case admitted:
		holds = complete && v.percentAdmitted() >= 99
	case refused:
		holds = complete && v.percentAdmitted() <= 1
	case evicting:
		holds = complete && v.percentAdmitted() >= 90
	case metered:
		holds = complete && sent.fitsAllowance(float64(v.admitted))
	}
	if !holds {
		return fmt.Errorf("%d packets of %d flows in %v should have been %s, but %d were admitted and %d refused",
			sent.packets, sent.flows, sent.span.Round(time.Millisecond), o, v.admitted, v.refused)
	}
	return nil
}

// fitsAllowance bounds what metered flows get. Above: a full bucket and its refill, with a margin for a
// peer's rounding. Below: half the refill, since they do not send all the time.
func (o offer) fitsAllowance(admitted float64) bool {
	flows := float64(o.flows)
	refill := meteredRate * min(o.span.Seconds(), meteredCapacity/meteredRate)
	most := 1.1 * flows * (meteredCapacity + meteredRate*o.span.Seconds())
	least := min(float64(o.packets), flows*(refill-2)) / 2
	return least <= admitted && admitted <= most
}
