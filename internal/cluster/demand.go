package cluster

import "time"

const (
	// evidence is how many calls a reading of demand rests on. A fast limit sees them within one
	// interval; a slow one remembers further back, so that its shares do not chase single calls.
	evidence = 8
	// packetSize stands for one call in a limit that counts bytes.
	packetSize = 1500
)

// meter turns a growing count of offered units into a rate.
type meter struct {
	at    time.Time // of the last reading
	count uint64

	units, seconds float64 // what is remembered
	measured       bool
}

// observe takes a reading. The meter remembers enough units, or else the time in which an even
// share of the limit, evenRate, would have admitted them.
func (m *meter) observe(now time.Time, count uint64, enough, evenRate float64) {
	if m.at.IsZero() || count < m.count {
		m.at, m.count = now, count
		return
	}
	elapsed := now.Sub(m.at)
	if elapsed < minInterval/2 {
		return
	}
	if held := max(m.units, m.seconds*evenRate); held > enough {
		m.units *= enough / held
		m.seconds *= enough / held
	}
	m.units += float64(count - m.count)
	m.seconds += elapsed.Seconds()
	m.at, m.count, m.measured = now, count, true
}

// rate returns the demand in units a second, which is 0 until it has been measured.
func (m *meter) rate() float64 {
	if !m.measured {
		return 0
	}
	return m.units / m.seconds
}
