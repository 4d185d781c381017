package wire

import "math/bits"

const (
	smallestBuffer = 64
	// spareBytes bounds the buffers that are kept for use again.
	spareBytes = 4 << 20
	// heldSize is what a held takes in the heap.
	heldSize = 40
)

type held struct {
	departure int64
	arrival   uint64
	frame     []byte
}

func (h *held) before(other *held) bool {
	return h.departure < other.departure || h.departure == other.departure && h.arrival < other.arrival
}

// queue holds copies of frames in order of departure, then of arrival. It is a binary heap of its own,
// because container/heap would allocate for each frame. The zero value is ready to use.
type queue struct {
	heap     []held
	arrivals uint64

	spare       map[int][][]byte // by capacity
	spareTotal  int
	bytes, peak int // held now, and at most since the last shrink
}

func (q *queue) push(departure int64, frame []byte) {
	q.arrivals++
	next := held{departure, q.arrivals, append(q.buffer(len(frame)), frame...)}
	q.bytes += cap(next.frame) + heldSize
	q.peak = max(q.peak, q.bytes)

	i := len(q.heap)
	q.heap = append(q.heap, next)
	for ; i > 0 && next.before(&q.heap[(i-1)/2]); i = (i - 1) / 2 {
		q.heap[i] = q.heap[(i-1)/2]
	}
	q.heap[i] = next
}

// due reports whether the first frame departs by the given time.
func (q *queue) due(by int64) bool { return len(q.heap) > 0 && q.heap[0].departure <= by }

// pop removes the first frame. Its bytes are valid until the next push.
func (q *queue) pop() []byte {
	frame := q.heap[0].frame
	q.bytes -= cap(frame) + heldSize
	q.recycle(frame)

	n := len(q.heap) - 1
	last, i := q.heap[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && q.heap[child+1].before(&q.heap[child]) {
			child++
		}
		if last.before(&q.heap[child]) {
			break
		}
		q.heap[i], i = q.heap[child], child
	}
	q.heap[i], q.heap[n] = last, held{}
	q.heap = q.heap[:n]
	return frame
}

// buffer returns an empty buffer for size bytes. Capacities come eight to each doubling, so at most an
// eighth is wasted.
func (q *queue) buffer(size int) []byte {
	size = max(size, smallestBuffer)
	step := 1 << (bits.Len(uint(size)) - 4)
	capacity := (size + step - 1) &^ (step - 1)

	spare := q.spare[capacity]
	if len(spare) == 0 {
		return make([]byte, 0, capacity)
	}
	last := len(spare) - 1
	buffer := spare[last]
	spare[last] = nil
	q.spare[capacity] = spare[:last]
	q.spareTotal -= capacity
	return buffer
}

func (q *queue) recycle(buffer []byte) {
	if q.spareTotal+cap(buffer) > spareBytes {
		return
	}
	if q.spare == nil {
		q.spare = make(map[int][][]byte)
	}
	q.spare[cap(buffer)] = append(q.spare[cap(buffer)], buffer[:0])
	q.spareTotal += cap(buffer)
}

// shrink lets go of what a burst that is over left behind, and reports whether there was one.
func (q *queue) shrink() bool {
	if q.peak+q.spareTotal < spareBytes || q.bytes > q.peak/4 {
		return false
	}
	q.heap = append([]held(nil), q.heap...)
	q.spare, q.spareTotal, q.peak = nil, 0, q.bytes
	return true
}
