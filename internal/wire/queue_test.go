package wire

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestQueueAgreesWithAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q queue
	var model []held
	for step := range 5000 {
		if len(model) == 0 || random.IntN(100) < 75-step/100 {
			next := held{departure: random.Int64N(20), frame: bytes.Repeat([]byte{byte(step), byte(step >> 8)}, 1+random.IntN(900))}
			q.push(next.departure, next.frame)
			model = append(model, next)
			slices.SortStableFunc(model, func(a, b held) int { return cmp.Compare(a.departure, b.departure) })
			continue
		}
		if first := model[0].departure; !q.due(first) || q.due(first-1) {
			t.Fatalf("step %d: the first departure is not %d", step, first)
		}
		if !bytes.Equal(q.pop(), model[0].frame) {
			t.Fatalf("step %d: another frame left than the first", step)
		}
		model = model[1:]
	}
}

func TestQueueAllocatesNothingInSteadyState(t *testing.T) {
	var q queue
	frame := make([]byte, 65536)
	allocations := testing.AllocsPerRun(10, func() {
		for i := range 1000 {
			q.push(int64(i%7), frame[:60+i])
		}
		q.push(0, frame)
		for len(q.heap) > 0 {
			q.pop()
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for 1,001 frames", allocations)
	}
}

func TestQueueTakesLittleMoreThanItHoldsAndGivesItBack(t *testing.T) {
	var q queue
	frame, total := make([]byte, 9000), 0
	for size := 1000; size < len(frame); size += 3 {
		q.push(0, frame[:size])
		total += size
	}
	if q.bytes > total*9/8 || q.shrink() {
		t.Errorf("%d bytes of frames take %d, or were shrunk while held", total, q.bytes)
	}
	for len(q.heap) > 1 {
		q.pop()
	}
	if !q.shrink() || q.spareTotal != 0 || cap(q.heap) > 8 || len(q.pop()) < 8990 {
		t.Errorf("after the burst: %d spare bytes, room for %d frames", q.spareTotal, cap(q.heap))
	}
	if q.shrink() {
		t.Error("an idle queue shrank again")
	}
}
