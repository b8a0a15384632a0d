package balances

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"qalsh/events"
)

const (
	// A mark is a voucher's deadline, then half the SHA-256 of its hold's key.
	deadlineBytes = 8
	markBytes     = deadlineBytes + sha256.Size/2
	sweepInterval = time.Minute
)

type mark [markBytes]byte

// redeemed remembers the vouchers that have paid, so that none pays twice. It
// forgets each once its deadline refuses it anyway.
type redeemed struct {
	marks map[mark]struct{}
	// packed holds the marks end to end: a busy device has too many for a snapshot to list.
	packed []byte
	swept  events.Time
}

func restoreRedeemed(packed []byte, swept events.Time) redeemed {
	r := redeemed{marks: map[mark]struct{}{}, swept: swept}
	for ; len(packed) >= markBytes; packed = packed[markBytes:] {
		r.keep(mark(packed))
	}
	return r
}

func markOf(v *events.Voucher) mark {
	var m mark
	binary.BigEndian.PutUint64(m[:], uint64(v.Deadline))
	sum := sha256.Sum256(slices.Concat(v.Payer[:], v.Payee[:], []byte(v.ID)))
	copy(m[deadlineBytes:], sum[:])
	return m
}

func (r *redeemed) has(v *events.Voucher) bool {
	_, ok := r.marks[markOf(v)]
	return ok
}

func (r *redeemed) add(v *events.Voucher, now events.Time) {
	if now < r.swept || now >= r.swept.Add(sweepInterval) {
		r.sweep(now)
	}
	r.keep(markOf(v))
}

func (r *redeemed) keep(m mark) {
	r.marks[m] = struct{}{}
	r.packed = append(r.packed, m[:]...)
}

func (r *redeemed) sweep(now events.Time) {
	var live []byte
	for m := range slices.Chunk(r.packed, markBytes) {
		if now > events.Time(binary.BigEndian.Uint64(m)) {
			delete(r.marks, mark(m))
		} else {
			live = append(live, m...)
		}
	}
	r.packed, r.swept = live, now
}
