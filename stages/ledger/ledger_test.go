package ledger_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/projections/balances"
	"qalsh/stages/ledger"
)

const noon events.Time = 1_767_268_800_000_000 // 2026-01-01T12:00:00Z

// voucher is unsigned: signatures are CheckVoucher's business.
func voucher(id string, cents int64, deadline events.Time) *events.Signed[events.Voucher] {
	return &events.Signed[events.Voucher]{Body: events.Voucher{Payer: identity.Key{1}, Payee: identity.Key{2}, ID: id, Cents: cents, Deadline: deadline}}
}

func claim(key events.HoldKey, cents int64) events.Signed[events.Claim] {
	return events.Signed[events.Claim]{Body: events.Claim{Hold: key, Cents: cents}}
}

func funded(t *testing.T, cents int64, dailyCap *int64) *ledger.Ledger {
	t.Helper()
	l := ledger.New(balances.Snapshot{}, "devbox")
	if _, err := l.Topup(noon, events.Transfer{Agent: "worker", Cents: cents, DailyCap: dailyCap}); err != nil {
		t.Fatal(err)
	}
	return l
}

func mustHold(t *testing.T, l *ledger.Ledger, now events.Time, v *events.Signed[events.Voucher], quoted int64) *events.Entry {
	t.Helper()
	hold, refusal := l.Hold(now, "worker", v, "qalsh:make", now.Add(time.Minute), quoted)
	if refusal != nil {
		t.Fatal(refusal)
	}
	return hold
}

func wantRefusal(t *testing.T, l *ledger.Ledger, now events.Time, v *events.Signed[events.Voucher], quoted int64, code events.Code, says string) {
	t.Helper()
	hold, refusal := l.Hold(now, "worker", v, "qalsh:make", now, quoted)
	if hold != nil || refusal == nil || refusal.Stage != events.StageHold || refusal.Code != code || !strings.Contains(refusal.Message, says) {
		t.Errorf("got %+v, %v; want %s saying %q", hold, refusal, code, says)
	}
}

func TestCheckVoucher(t *testing.T) {
	caller, device := identity.FromSeed(identity.Key{1}), identity.FromSeed(identity.Key{2})
	request := &events.Header{ID: "a", Caller: caller.SignKey(), Device: device.SignKey(), Time: noon, MaxCents: 100}
	quote := events.Quote{Price: events.Price{Flat: 95}, Wait: events.MillisOf(events.MaxTimeLimit)}
	good := events.Sign(caller, quote.Voucher(request))
	if refusal := ledger.CheckVoucher(&good, request); refusal != nil {
		t.Fatal(refusal)
	}
	bad := []events.Signed[events.Voucher]{events.Sign(device, good.Body), {Body: good.Body}}
	for _, change := range []func(*events.Voucher){
		func(v *events.Voucher) { v.Payer = device.SignKey() },
		func(v *events.Voucher) { v.Payee = caller.SignKey() },
		func(v *events.Voucher) { v.ID = "b" },
		func(v *events.Voucher) { v.Cents = 101 },
		func(v *events.Voucher) { v.Cents = -1 },
		func(v *events.Voucher) { v.Deadline++ },
	} {
		body := good.Body
		change(&body)
		bad = append(bad, events.Sign(caller, body))
	}
	for _, v := range bad {
		if refusal := ledger.CheckVoucher(&v, request); refusal == nil || refusal.Code != events.CodeVoucher {
			t.Errorf("%+v: %v", v.Body, refusal)
		}
	}
	request.MaxCents, good.Body.Cents = math.MaxInt64, events.MaxCents+1
	if ledger.CheckVoucher(new(events.Sign(caller, good.Body)), request) == nil {
		t.Error("a voucher above MaxCents passed")
	}
}

func TestOnlyTheMarginIsGivenUp(t *testing.T) {
	for _, c := range []struct{ funds, dailyCap, held int64 }{{500, 500, 115}, {107, 500, 107}, {500, 103, 103}, {100, 100, 100}} {
		if hold := mustHold(t, funded(t, c.funds, &c.dailyCap), noon, voucher("a", 115, noon), 100); hold.Cents != c.held {
			t.Errorf("%+v: held %d", c, hold.Cents)
		}
	}
}

func TestARefusalGivesTheTopupThatCuresIt(t *testing.T) {
	for _, c := range []struct {
		funds, dailyCap int64
		code            events.Code
		line            string
		cure            events.Transfer
	}{
		{129, 500, events.CodeFunds, "`qalsh topup worker 1 --device devbox`", events.Transfer{Cents: 1}},
		{500, 129, events.CodeDailyCap, "`qalsh topup worker 0 --daily-cap 130 --device devbox`", events.Transfer{DailyCap: new(int64(130))}},
		{40, 40, events.CodeFunds, "`qalsh topup worker 90 --daily-cap 130 --device devbox`", events.Transfer{Cents: 90, DailyCap: new(int64(130))}},
	} {
		l := funded(t, c.funds, &c.dailyCap)
		mustHold(t, l, noon, voucher("open", 30, noon), 30)
		wantRefusal(t, l, noon, voucher("a", 115, noon), 100, c.code, c.line)
		c.cure.Agent = "worker"
		if _, err := l.Topup(noon, c.cure); err != nil {
			t.Fatal(err)
		}
		mustHold(t, l, noon, voucher("a", 115, noon), 100)
	}
}

func TestTheDailyCapRestartsAtMidnightUTC(t *testing.T) {
	l, midnight := funded(t, 5000, nil), noon.Add(12*time.Hour)
	hold := mustHold(t, l, noon, voucher("a", 1000, noon), 1000)
	if _, err := l.Capture(noon, claim(hold.Hold, 1000)); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, l, midnight-1, voucher("b", 2, midnight), 1, events.CodeDailyCap, "daily cap of 1000")
	mustHold(t, l, midnight, voucher("b", 1000, midnight), 1000)

	wantRefusal(t, funded(t, 5000, new(int64(0))), noon, voucher("a", 2, noon), 1, events.CodeDailyCap, "daily cap of 0")
}

func TestAVoucherPaysOnceAndInTime(t *testing.T) {
	l, v := funded(t, 500, nil), voucher("a", 12, noon)
	wantRefusal(t, l, noon+1, v, 10, events.CodeVoucher, "deadline has passed")
	wantRefusal(t, l, noon, v, 13, events.CodeVoucher, "for 12 cents, not 13")
	hold := mustHold(t, l, noon, v, 10)
	wantRefusal(t, l, noon, v, 10, events.CodeVoucher, "has a hold already")
	for _, cents := range []int64{13, -1} {
		if _, err := l.Capture(noon, claim(hold.Hold, cents)); err == nil {
			t.Errorf("captured %d of 12", cents)
		}
	}
	if _, err := l.Capture(noon, claim(hold.Hold, 12)); err != nil {
		t.Fatal(err)
	}
	if _, err := l.Capture(noon, claim(hold.Hold, 0)); err == nil || l.Void(noon, hold.Hold) != nil {
		t.Error("the hold resolved twice")
	}
	wantRefusal(t, l, noon, v, 10, events.CodeVoucher, "paid once already")
}

func TestAHoldOutlastsItsRunByTheGrace(t *testing.T) {
	l, last := funded(t, 500, nil), noon.Add(time.Minute+events.HoldGrace)
	kept, lapsed := mustHold(t, l, noon, voucher("a", 5, noon), 5), mustHold(t, l, noon, voucher("b", 7, noon), 7)
	if voids := l.Expire(last); len(voids) > 0 {
		t.Errorf("expired early: %+v", voids)
	}
	if _, err := l.Capture(last, claim(kept.Hold, 5)); err != nil {
		t.Error(err)
	}
	if _, err := l.Capture(last+1, claim(lapsed.Hold, 5)); err == nil {
		t.Error("captured an expired hold")
	}
	if voids := l.Expire(last + 1); len(voids) != 1 || voids[0].Hold != lapsed.Hold || voids[0].Cents != 7 {
		t.Errorf("expired %+v", voids)
	}
}

func TestAPurposeIsShortAndSafeToPrint(t *testing.T) {
	hold, refusal := funded(t, 5, nil).Hold(noon, "worker", voucher("a", 1, noon), "qalsh:\x1b\n"+strings.Repeat("é", 1e4), noon, 1)
	if refusal != nil || !strings.HasPrefix(hold.Purpose, `qalsh:\x1b\né`) || len(hold.Purpose) > 128 || !text.IsSanitised(hold.Purpose) {
		t.Errorf("got %+v, %v", hold, refusal)
	}
}

func TestBadTransfersSayWhy(t *testing.T) {
	l := funded(t, 100, nil)
	if _, err := l.Topup(noon, events.Transfer{Agent: "worker", Cents: 1, DailyCap: new(int64(9)), Ref: "INV 7/2026"}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		do       func(events.Time, events.Transfer) (*events.Entry, error)
		transfer events.Transfer
		want     string
	}{
		{l.Topup, events.Transfer{Cents: 1}, "not a valid agent name"},
		{l.Topup, events.Transfer{Agent: "worker"}, "does nothing"},
		{l.Topup, events.Transfer{Agent: "worker", Cents: -1}, "must be from 0 to"},
		{l.Topup, events.Transfer{Agent: "worker", Cents: math.MaxInt64}, "must be from 0 to"},
		{l.Topup, events.Transfer{Agent: "other", Cents: events.MaxCents - 100}, "hold 101 cents together"},
		{l.Topup, events.Transfer{Agent: "worker", DailyCap: new(int64(-1))}, "daily cap"},
		{l.Topup, events.Transfer{Agent: "worker", Cents: 1, Ref: "a\nb"}, "not a valid reference"},
		{l.Topup, events.Transfer{Agent: "worker", Cents: 1, Ref: strings.Repeat("r", 129)}, "not a valid reference"},
		{l.Topup, events.Transfer{Agent: "worker", Cents: 1, Ref: "INV 7/2026"}, "a topup of 1 cent for agent:worker with a daily cap of 9"},
		{l.Payout, events.Transfer{Agent: "../x", Cents: 1}, "not a valid agent name"},
		{l.Payout, events.Transfer{Agent: "worker", Cents: 102}, "only 101 available"},
		{l.Payout, events.Transfer{Agent: "worker", Cents: math.MinInt64}, "must be from 0 to"},
		{l.Payout, events.Transfer{Agent: "worker", Cents: 1, DailyCap: new(int64(1))}, "only a top-up sets"},
		{l.Payout, events.Transfer{}, "device:devbox has nothing available"},
	} {
		if e, err := c.do(noon, c.transfer); e != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %+v, %v; want %q", c.transfer, e, err, c.want)
		}
	}
}
