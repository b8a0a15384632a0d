package client

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"qalsh/events"
)

func TestARepeatedCommandTakesOneRoundTrip(t *testing.T) {
	w := newWorld(t)
	w.set(flat(10))
	c := w.open()
	result := do(t, c, argv("uptime"), events.Exited)
	if result.Stdout != "uptime\n" || result.Cost != 10 || result.Device != "devbox" || result.Transcript == nil || result.Replayed {
		t.Errorf("got %+v", result)
	}
	equal(t, "submits for a first call", len(w.received(isSubmit)), 2)
	equal(t, "voucher", w.received(hasVoucher)[0].Submit.Voucher.Body.Cents, 12)

	do(t, c, argv("uptime"), events.Exited)
	equal(t, "submits after a second", len(w.received(isSubmit)), 3)

	for _, cents := range []int64{11, 40, 0} { // within the margin, beyond it, free
		w.set(flat(cents))
		equal(t, "the new price", do(t, c, argv("uptime"), events.Exited).Cost, cents)
	}
	signed := len(w.received(hasVoucher))
	do(t, c, argv("uptime"), events.Exited)
	equal(t, "vouchers once it is known to be free", len(w.received(hasVoucher)), signed)
}

func TestTheCeiling(t *testing.T) {
	w := newWorld(t)
	w.set(flat(150))
	dear := argv("build")
	if result := do(t, w.open(), dear, events.Refused); result.Refusal.Code != events.CodeOverCeiling || result.Transcript == nil {
		t.Errorf("over the default ceiling: %+v", result)
	}
	dear.MaxCents = new(int64(160))
	do(t, w.open(), dear, events.Exited)
	equal(t, "a voucher cut to the ceiling", w.received(hasVoucher)[0].Submit.Voucher.Body.Cents, 160)

	w.settings("max_cents: 20")
	c := w.open()
	do(t, c, dear, events.Refused)

	// A device that ignores the ceiling gets no voucher either.
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		p.reply(call, events.Reply{Quote: p.offer(events.Price{Flat: 21}, call.Submit.Request.Header.Body.Shown)})
		return true
	}})
	refusedHere(t, c, dear, events.CodeOverCeiling, "ceiling is 20")
	equal(t, "vouchers", len(w.received(hasVoucher)), 1)

	dear.MaxCents = new(int64(-1))
	_, err := c.Do(t.Context(), dear)
	wantError(t, err, nil, "nothing ran")
}

func TestAPriceThatNeverSettles(t *testing.T) {
	w := newWorld(t)
	var price atomic.Int64
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		p.reply(call, events.Reply{Quote: p.offer(events.Price{Flat: price.Add(5)}, call.Submit.Request.Header.Body.Shown)})
		return true
	}})
	_, err := w.open().Do(t.Context(), argv("true"))
	wantError(t, err, nil, "changed its price")
	equal(t, "submits", len(w.received(isSubmit)), maxQuotes)
}

func TestConfirm(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	var asked []int64
	agree := true
	r := argv("uptime")
	r.Confirm = func(offer *events.Offer) bool {
		if asked = append(asked, offer.Quote.Body.Price.Quoted()); len(asked) == 4 {
			w.set(flat(50)) // between the quote and the request
		}
		return agree && offer.Quote.Body.Price.Quoted() < 50
	}
	do(t, c, r, events.Exited)
	w.set(flat(3))
	do(t, c, argv("uptime"), events.Exited) // leaves a quote to be remembered
	r.ID = "chosen"
	do(t, c, r, events.Exited)
	r.ID, agree = "", false
	refusedHere(t, c, r, CodeDeclined, "3 cents")
	agree = true
	refusedHere(t, c, r, CodeDeclined, "50 cents")
	equal(t, "quotes shown", [5]int64(asked), [5]int64{0, 3, 3, 3, 50})
	equal(t, "ran", w.history(), "uptime | uptime | uptime")
}

func TestTheDailyCapHoldsAcrossProcesses(t *testing.T) {
	w := newWorld(t)
	w.settings("daily_cap_cents: 30")
	w.set(flat(10))
	var ran atomic.Int64
	var group sync.WaitGroup
	for range 6 {
		c := w.open()
		group.Go(func() {
			if result, err := c.Do(t.Context(), argv("true")); err != nil {
				t.Error(err)
			} else if result.Status == events.Exited {
				ran.Add(1)
			}
		})
	}
	group.Wait()
	c := w.open()
	for ran.Load() < 3 { // margins may have kept the third out; it fits exactly once they are released
		do(t, c, argv("true"), events.Exited)
		ran.Add(1)
	}
	refusedHere(t, c, argv("true"), events.CodeDailyCap, "30 of its own daily cap of 30")
	equal(t, "vouchers signed", len(w.received(hasVoucher)), 3)
	w.set(script{})
	do(t, c, argv("true"), events.Exited)
}

func TestAnOutstandingVoucherCountsUntilItsReceiptIsSeen(t *testing.T) {
	w := newWorld(t)
	w.settings("daily_cap_cents: 40")
	release := make(chan struct{})
	w.set(script{price: events.Price{PerSecond: 1, Limit: 30_000}, work: until(release)})
	job := argv("build")
	job.Action.Async = true
	started := do(t, w.open(), job, events.Running)
	refusedHere(t, w.open(), argv("true"), events.CodeDailyCap, "promised 35")

	close(release)
	for range 2 {
		equal(t, "cost", must(w.open().WaitJob(t.Context(), "", started.ID)).Cost, 1)
	}
	w.set(flat(39))
	do(t, w.open(), argv("true"), events.Exited)
}

func TestNoClaimOfTheDevicesFreesTheCap(t *testing.T) {
	for name, lie := range map[string]script{
		"every answer is a replay": {alter: func(r *events.Reply) {
			if r.Answer != nil {
				r.Answer.Replayed = true
			}
		}},
		"it takes the voucher and pleads a flood": {intercept: func(p *peer, call *events.Call) bool {
			if hasVoucher(call) {
				p.reply(call, events.Reply{Refusal: events.Refuse(events.StageAuth, events.CodeRate, "slow down")})
			}
			return hasVoucher(call)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.settings("daily_cap_cents: 15")
			lie.price = flat(10).price
			w.set(lie)
			c := w.open()
			must(c.Do(t.Context(), argv("true")))
			refusedHere(t, c, argv("true"), events.CodeDailyCap, "")
		})
	}
}

func TestAnIDIsRunAndCountedOnce(t *testing.T) {
	w := newWorld(t)
	w.settings("daily_cap_cents: 10")
	w.set(flat(10))
	r := argv("deploy")
	r.ID = "deploy-1"
	first := do(t, w.open(), r, events.Exited)
	c := w.open()
	if again := do(t, c, r, events.Exited); !again.Replayed || *again.Transcript != *first.Transcript {
		t.Errorf("the second time: %+v", again)
	}
	r.Action.Argv = []string{"destroy"}
	equal(t, "another command", do(t, c, r, events.Refused).Refusal.Code, events.CodeIDReused)
	equal(t, "ran", w.history(), "deploy")
	equal(t, "the id's receipt", *must(c.Receipt("deploy-1")).Result.Transcript, *first.Transcript)
}

func TestQuote(t *testing.T) {
	w := newWorld(t)
	w.set(flat(4))
	c := w.open()
	equal(t, "price", must(c.Quote(t.Context(), "", argv("true").Action)).Quote.Body.Price.Quoted(), 4)
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		p.reply(call, events.Reply{Refusal: events.Refuse(events.StageWhitelist, events.CodeNotAllowed, "no\x1b[2J")})
		return true
	}})
	_, err := c.Quote(t.Context(), "", argv("true").Action)
	if refused, ok := errors.AsType[*RefusedError](err); !ok || refused.Message != "no<ESC>[2J" {
		t.Errorf("got %v", err)
	}
	equal(t, "submits", len(w.received(isSubmit)), 0)
}

// The figure includes the scripted device's signing and verifying, and the bus.
func BenchmarkPaidCall(b *testing.B) {
	w := buildWorld(b)
	w.set(flat(1))
	c := w.open()
	b.ReportAllocs()
	for b.Loop() {
		must(c.Exec(b.Context(), "devbox", "true"))
	}
}
