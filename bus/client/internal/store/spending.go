package store

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"qalsh/events"
)

// A spending file is big-endian 64-bit words: a version, the UTC day, the cents
// spent on it and a count, then three words for each outstanding voucher.
const (
	spendingVersion = 1
	wordBytes       = 8
	headWords       = 4
	voucherWords    = 3
	// maxOutstanding bounds the file. Beyond it, the oldest voucher counts as spent in full.
	maxOutstanding = 1024
)

// Spending counts what an agent has spent today, on all its devices, and the
// vouchers that it has signed and seen no receipt for.
type Spending struct{ lockedFile }

// NewSpending names an agent's spending file.
func NewSpending(agentDir string) *Spending {
	return &Spending{lockedFile{path: filepath.Join(agentDir, "spending"), maxBytes: (headWords + maxOutstanding*voucherWords) * wordBytes}}
}

// OverCap is a voucher for which the day has no room.
type OverCap struct {
	// Used is what has been spent today, and what outstanding vouchers may still cost.
	Used int64
}

func (e *OverCap) Error() string { return fmt.Sprintf("%d cents are spent or promised today", e.Used) }

// Promise is a voucher that is about to be signed.
type Promise struct {
	events.Voucher
	// Least is the price itself, without the margin.
	Least int64
	// Until is the last moment at which it can be charged.
	Until events.Time
}

// Reserve counts a voucher, and returns the cents that it may be signed for:
// all of them, or as many as fit under dailyCap (nil: none). If Least does not
// fit, the error is an *OverCap. Vouchers for one request count once, as the largest.
func (s *Spending) Reserve(now events.Time, p Promise, dailyCap *int64) (cents int64, err error) {
	err = s.change(now, func(t *tally) error {
		tag := tagOf(p.Key())
		earlier := t.take(tag)
		cents = p.Cents
		if dailyCap != nil {
			used := t.used()
			if cents = min(cents, *dailyCap-used); cents < p.Least {
				return &OverCap{Used: used + earlier.cents}
			}
		}
		if len(t.open) == maxOutstanding {
			t.spent, t.open = t.spent+t.open[0].cents, t.open[1:]
		}
		t.open = append(t.open, outstanding{tag: tag, cents: max(cents, earlier.cents), until: max(p.Until, earlier.until)})
		return nil
	})
	return cents, err
}

// Settle replaces a request's outstanding voucher with its real cost. It returns
// what the voucher was for, or 0 if there is none: then the cost has been counted before.
func (s *Spending) Settle(now events.Time, key events.HoldKey, cost int64) (signed int64, err error) {
	err = s.change(now, func(t *tally) error {
		signed = t.take(tagOf(key)).cents
		t.spent += min(cost, signed)
		return nil
	})
	return signed, err
}

func (s *Spending) change(now events.Time, apply func(*tally) error) error {
	return s.update(func(content []byte) ([]byte, error) {
		t, ok := parseTally(content)
		if !ok {
			return nil, fmt.Errorf("%s is damaged, so today's spending is not known: its owner can delete it to count from 0", s.path)
		}
		t.reach(now)
		if err := apply(&t); err != nil {
			return nil, err
		}
		return t.format(), nil
	})
}

type outstanding struct {
	tag   int64
	cents int64
	until events.Time
}

type tally struct {
	midnight events.Time
	spent    int64
	open     []outstanding
}

func tagOf(key events.HoldKey) int64 {
	sum := sha256.Sum256(append(key.Payee[:], key.ID...))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// reach starts a new day, which inherits the vouchers that can still be charged on it.
func (t *tally) reach(now events.Time) {
	midnight := events.Time(now.Std().Truncate(24 * time.Hour).UnixMicro())
	if midnight > t.midnight {
		t.midnight, t.spent = midnight, 0
		t.open = slices.DeleteFunc(t.open, func(o outstanding) bool { return o.until < midnight })
	}
}

func (t *tally) take(tag int64) outstanding {
	i := slices.IndexFunc(t.open, func(o outstanding) bool { return o.tag == tag })
	if i < 0 {
		return outstanding{}
	}
	taken := t.open[i]
	t.open = slices.Delete(t.open, i, i+1)
	return taken
}

func (t *tally) used() int64 {
	used := t.spent
	for _, o := range t.open {
		used += o.cents
	}
	return used
}

func (t *tally) format() []byte {
	out := make([]byte, 0, (headWords+len(t.open)*voucherWords)*wordBytes)
	put := func(words ...int64) {
		for _, word := range words {
			out = binary.BigEndian.AppendUint64(out, uint64(word))
		}
	}
	put(spendingVersion, int64(t.midnight), t.spent, int64(len(t.open)))
	for _, o := range t.open {
		put(o.tag, o.cents, int64(o.until))
	}
	return out
}

func parseTally(content []byte) (t tally, ok bool) {
	if neverWritten(content) {
		return t, true
	}
	words := len(content) / wordBytes
	word := func(i int) int64 { return int64(binary.BigEndian.Uint64(content[i*wordBytes:])) }
	if words < headWords || word(0) != spendingVersion || word(2) < 0 || uint64(word(3)) > uint64((words-headWords)/voucherWords) {
		return t, false
	}
	t = tally{midnight: events.Time(word(1)), spent: word(2), open: make([]outstanding, word(3), word(3)+1)}
	for i := range t.open {
		at := headWords + i*voucherWords
		t.open[i] = outstanding{tag: word(at), cents: word(at + 1), until: events.Time(word(at + 2))}
	}
	return t, true
}
