package balances_test

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/projections/balances"
)

// Package ledger's tests run this fold against a naive model. These give it what no ledger would write.

const (
	noon     events.Time    = 1_767_268_800_000_000 // 2026-01-01T12:00:00Z
	wallet   events.Account = "agent:worker"
	earnings events.Account = "device:devbox"
)

type entry = events.Entry

func topup(cents int64, ref string) *entry {
	return &entry{Kind: events.EntryTopup, At: noon, From: events.Outside, To: wallet, Cents: cents, Ref: ref}
}

func payout(cents int64) *entry {
	return &entry{Kind: events.EntryPayout, At: noon, From: wallet, To: events.Outside, Cents: cents}
}

func hold(id string, cents int64, at events.Time) *entry {
	v := events.Voucher{ID: id, Cents: cents, Deadline: at.Add(10 * time.Minute)}
	return &entry{
		Kind: events.EntryHold, At: at, From: wallet, To: earnings, Cents: cents,
		Hold: v.Key(), Expires: at.Add(time.Hour), Voucher: &events.Signed[events.Voucher]{Body: v},
	}
}

func capture(id string, cents int64, at events.Time) *entry {
	key := events.HoldKey{ID: id}
	return &entry{
		Kind: events.EntryCapture, At: at, From: wallet, To: earnings, Cents: cents, Purpose: "qalsh:make",
		Hold: key, Claim: &events.Signed[events.Claim]{Body: events.Claim{Hold: key, Cents: cents}},
	}
}

func void(id string, cents int64) *entry {
	return &entry{Kind: events.EntryVoid, At: noon, From: wallet, To: earnings, Cents: cents, Hold: events.HoldKey{ID: id}}
}

func with(e *entry, change func(*entry)) *entry {
	change(e)
	return e
}

func apply(t *testing.T, b *balances.Balances, entries ...*entry) *balances.Balances {
	t.Helper()
	for _, e := range entries {
		if err := b.Apply(e); err != nil {
			t.Fatal(err)
		}
	}
	return b
}

// busy has 70 cents available, a hold "open" of 20, and has paid 10 for "paid".
func busy(t *testing.T) *balances.Balances {
	t.Helper()
	return apply(t, balances.New(), topup(100, "r1"), hold("paid", 12, noon), capture("paid", 10, noon), hold("open", 20, noon))
}

func state(b *balances.Balances) []byte { return codec.Encode(new(b.Snapshot())) }

func TestABrokenEntryChangesNothing(t *testing.T) {
	for want, entries := range map[string][]*entry{
		"no such kind":           {{Kind: "gift", From: wallet, To: "agent:new"}},
		"must be from 0 to":      {topup(-1, ""), payout(math.MinInt64), topup(events.MaxCents+1, ""), capture("open", -1, noon)},
		"cents together":         {topup(events.MaxCents-99, "")},
		"sets a daily cap":       {with(payout(1), func(e *entry) { e.DailyCap = new(int64(1)) }), with(topup(1, ""), func(e *entry) { e.DailyCap = new(int64(-1)) })},
		"counted before":         {topup(100, "r1"), with(payout(1), func(e *entry) { e.Ref = "r1" })},
		"a top-up goes":          {with(topup(1, ""), func(e *entry) { e.From = earnings }), with(topup(1, ""), func(e *entry) { e.To = earnings })},
		"a payout goes":          {with(payout(1), func(e *entry) { e.To = earnings }), with(payout(0), func(e *entry) { e.From = events.Outside })},
		"only 70 available":      {payout(71), hold("new", 71, noon)},
		"a hold is on an agent":  {with(hold("new", 1, noon), func(e *entry) { e.From = earnings }), with(hold("new", 1, noon), func(e *entry) { e.To = wallet })},
		"no voucher of its own":  {with(hold("new", 1, noon), func(e *entry) { e.Voucher = nil }), with(hold("new", 1, noon), func(e *entry) { e.Hold.ID = "other" })},
		"the voucher is for 5":   {with(hold("new", 5, noon), func(e *entry) { e.Cents++ })},
		"deadline has passed":    {with(hold("new", 1, noon), func(e *entry) { e.At = e.Voucher.Body.Deadline + 1 })},
		"has a hold already":     {hold("open", 1, noon)},
		"paid once already":      {hold("paid", 12, noon)},
		"has no open hold":       {capture("paid", 1, noon), void("paid", 12), void("never", 0)},
		"are not its hold's":     {with(capture("open", 1, noon), func(e *entry) { e.To = "device:other" }), with(void("open", 20), func(e *entry) { e.From = "agent:other" })},
		"the whole hold":         {void("open", 19)},
		"no claim":               {with(capture("open", 1, noon), func(e *entry) { e.Claim = nil }), with(capture("open", 1, noon), func(e *entry) { e.Cents++ })},
		"its hold is of only 20": {capture("open", 21, noon)},
		"expired":                {capture("open", 1, noon.Add(time.Hour)+1)},
	} {
		for _, e := range entries {
			b := busy(t)
			if err := b.Apply(e); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: got %v, want %q", e, err, want)
			}
			if !bytes.Equal(state(b), state(busy(t))) {
				t.Errorf("%+v changed the balances", e)
			}
		}
	}
}

func TestPostings(t *testing.T) {
	b := busy(t)
	line := func(account, other events.Account, kind events.EntryKind, cents, balance int64, purpose, id, ref string) balances.Line {
		return balances.Line{Account: account, Posting: events.Posting{At: noon, Kind: kind, Cents: cents, Balance: balance, Other: other, Purpose: purpose, ID: id, Ref: ref}}
	}
	for _, c := range []struct {
		entry *entry
		want  []balances.Line
	}{
		{topup(5, "r2"), []balances.Line{line(wallet, events.Outside, events.EntryTopup, 5, 95, "", "", "r2")}},
		{payout(15), []balances.Line{line(wallet, events.Outside, events.EntryPayout, -15, 80, "", "", "")}},
		{capture("open", 7, noon), []balances.Line{
			line(wallet, earnings, events.EntryCapture, -7, 73, "qalsh:make", "open", ""),
			line(earnings, wallet, events.EntryCapture, 7, 17, "qalsh:make", "open", ""),
		}},
		{hold("new", 3, noon), nil},
		{void("new", 3), nil},
		{with(topup(0, ""), func(e *entry) { e.DailyCap = new(int64(0)) }), nil},
	} {
		if got := apply(t, b, c.entry).Postings(c.entry); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.entry.Kind, got, c.want)
		}
	}
}

func TestHoldsComeInOrderOfExpiry(t *testing.T) {
	b := apply(t, busy(t), hold("z", 1, noon-1), hold("a", 1, noon+1), hold("b", 1, noon))
	var ids string
	for _, e := range b.Holds() {
		ids += e.Hold.ID + " "
	}
	if e, ok := b.Hold(events.HoldKey{ID: "open"}); ids != "z b open a " || !ok || e.Cents != 20 {
		t.Errorf("holds %q; open is %+v", ids, e)
	}
}

func TestASnapshotAndItsRestoredCopiesAreIndependent(t *testing.T) {
	original := busy(t)
	snapshot := original.Snapshot()
	before, later := codec.Encode(&snapshot), noon.Add(time.Hour)
	first, second := balances.Restore(snapshot), balances.Restore(snapshot)
	for _, b := range []*balances.Balances{original, first} {
		apply(t, b, capture("open", 5, noon), topup(1, "r2"), hold("new", 1, later), capture("new", 1, later))
	}
	if !bytes.Equal(codec.Encode(&snapshot), before) || !bytes.Equal(state(second), before) || !bytes.Equal(state(first), state(original)) {
		t.Error("one copy changed another, or went its own way")
	}
}

func TestPaidVouchersAreForgottenOnlyAfterTheirDeadline(t *testing.T) {
	const every, count = 10 * time.Second, 2000
	b := apply(t, balances.New(), topup(count+1, ""))
	at := func(i int) events.Time { return noon.Add(time.Duration(i) * every) }
	for i := range count {
		apply(t, b, hold(fmt.Sprint(i), 1, at(i)), capture(fmt.Sprint(i), 1, at(i)))
		oldest := max(i-int(10*time.Minute/every), 0)
		if err := b.Apply(with(hold(fmt.Sprint(oldest), 1, at(oldest)), func(e *entry) { e.At = at(i) })); err == nil {
			t.Fatalf("voucher %d paid again at step %d", oldest, i)
		}
	}
	if size := len(state(b)); size > 2500 {
		t.Errorf("the snapshot has grown to %d bytes", size)
	}
}
