package client

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

// logged is a lie that the device logs and signs.
func logged(change func(*events.Transcript)) script {
	return script{work: func(_ *peer, _ *events.Call, t *events.Transcript) { change(t) }}
}

// resigned is a true receipt for a request that the agent made some other time.
func resigned(change func(*events.Header, *events.Action)) script {
	return logged(func(t *events.Transcript) {
		header := t.Request.Body
		change(&header, &t.Action)
		header.Shown = events.HashOf(&t.Action)
		t.Request = events.Sign(identity.FromSeed(workerKey), header)
	})
}

func altered(change func(*events.Answer)) script {
	return script{alter: func(r *events.Reply) {
		if r.Answer != nil {
			change(r.Answer)
		}
	}}
}

func instead(r events.Reply) script {
	return script{intercept: func(p *peer, call *events.Call) bool { p.reply(call, r); return true }}
}

func TestALyingDeviceGetsNothingShown(t *testing.T) {
	w := newWorld(t)
	stranger := identity.NewSecret()
	quoted := func(signer *identity.Secret, change func(*events.Quote)) script {
		return script{alter: func(r *events.Reply) {
			change(&r.Quote.Quote.Body)
			r.Quote.Quote = events.Sign(signer, r.Quote.Quote.Body)
		}}
	}
	for name, c := range map[string]struct {
		script
		says string
	}{
		"altered output":     {altered(func(a *events.Answer) { a.Receipt.Transcript.Stdout = "forged" }), ""},
		"unsanitised output": {logged(func(t *events.Transcript) { t.Stdout = "forged\x1b[2J" }), "did not sanitise"},
		"unsanitised note":   {logged(func(t *events.Transcript) { t.Notes = []string{"\u202eforged"} }), "did not sanitise"},
		"cost above price":   {logged(func(t *events.Transcript) { t.Cost++ }), ""},
		"price above quote":  {logged(func(t *events.Transcript) { t.Cost, t.Price.Flat = 11, 11 }), "charged 11 cents where 10"},
		"hold above voucher": {logged(func(t *events.Transcript) { t.Cost, t.Price.Flat, t.Held = 90, 90, 90 }), "charged 90"},
		"another id":         {resigned(func(h *events.Header, _ *events.Action) { h.ID = "earlier" }), "for request"},
		"another command":    {resigned(func(_ *events.Header, a *events.Action) { a.Argv = []string{"ls"} }), "another command"},
		"an earlier header":  {resigned(func(h *events.Header, _ *events.Action) { h.Time-- }), "another request"},
		"another device":     {logged(func(t *events.Transcript) { t.DeviceName = "prod" }), "another device"},
		"another caller": {logged(func(t *events.Transcript) {
			t.Request.Body.Caller = stranger.SignKey()
			t.Request = events.Sign(stranger, t.Request.Body)
		}), "another caller"},
		"swapped key": {altered(func(a *events.Answer) {
			a.Receipt.Checkpoint = receipt.SignCheckpoint(stranger, must(receipt.OpenCheckpoint(a.Receipt.Checkpoint, w.secret.SignKey())))
		}), ""},
		"no checkpoint":          {altered(func(a *events.Answer) { a.Receipt.Checkpoint = "" }), ""},
		"refusal but no receipt": {instead(events.Reply{Refusal: events.Refuse(events.StageScan, events.CodeDenied, "forged")}), "without a receipt"},
		"a job, unasked":         {instead(events.Reply{Job: &events.Job{ID: "x", Status: events.Running}}), "kind"},
		"nothing":                {instead(events.Reply{}), "kind"},
		"a stranger's quote":     {quoted(stranger, func(*events.Quote) {}), "not signed"},
		"another's quote":        {quoted(w.secret, func(q *events.Quote) { q.Caller = stranger.SignKey() }), "another device, caller"},
		"another quote":          {quoted(w.secret, func(q *events.Quote) { q.Shown[0]++ }), "another device, caller"},
		"an endless voucher":     {quoted(w.secret, func(q *events.Quote) { q.Wait = 1 << 50 }), "impossible"},
	} {
		t.Run(name, func(t *testing.T) {
			c.price = flat(10).price
			w.set(c.script)
			result, err := w.open().Do(t.Context(), argv("true"))
			wantError(t, err, ErrUntrusted, c.says)
			if result != nil || strings.Contains(err.Error(), "forged") || !text.IsSanitised(err.Error()) {
				t.Errorf("it showed %+v, %q", result, err)
			}
		})
	}
}

func TestAJobsCostIsHeldToItsVoucherByALaterProcess(t *testing.T) {
	w := newWorld(t)
	lie := logged(func(t *events.Transcript) { t.Cost, t.Price.Flat, t.Held = 90, 90, 90 })
	lie.price = flat(10).price
	w.set(lie)
	r := argv("build")
	r.Action.Async = true
	id := do(t, w.open(), r, events.Running).ID
	c := w.open()
	_, err := c.WaitJob(t.Context(), "", id)
	wantError(t, err, ErrUntrusted, "voucher for 12")
	equal(t, "the proof that is kept", must(c.Receipt(id)).Result.Cost, 90)
}

func TestALogThatDoesNotGrowIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		leaves int
		alter  func(*events.Answer)
	}{
		"rolled back":               {leaves: 0},
		"forked at the same size":   {leaves: 2},
		"forked and longer":         {leaves: 6},
		"forked, proof misdirected": {leaves: 6, alter: func(a *events.Answer) { a.Growth.From = 0 }},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			first := w.open()
			for range 3 {
				do(t, first, argv("true"), events.Exited)
			}
			before := must(must(first.link("devbox")).seen.Load())
			w.resetLog(make([]events.Hash, c.leaves)...)
			if c.alter != nil {
				w.set(altered(c.alter))
			}
			_, err := w.open().Do(t.Context(), argv("true"))
			wantError(t, err, ErrDiverged, "ROLLED BACK OR FORKED")
			equal(t, "the stored checkpoint", must(must(first.link("devbox")).seen.Load()), before)
			equal(t, "the checkpoint that was named", w.received(isSubmit)[3].Submit.Seen, before)
		})
	}
}

func TestADeviceThatAdmitsDivergingIsLoud(t *testing.T) {
	w := newWorld(t)
	w.set(instead(events.Reply{Fault: &events.Fault{Kind: events.FaultDiverged, Message: "restored"}}))
	_, err := w.open().Do(t.Context(), argv("true"))
	wantError(t, err, ErrDiverged, "nothing ran")
}

func concurrently(t *testing.T, clients []*Client, calls int) {
	var group sync.WaitGroup
	for _, c := range clients {
		group.Go(func() {
			for range calls {
				if _, err := c.Exec(t.Context(), "devbox", "true"); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
}

func TestConcurrentCallsNeedNoProofButAnotherProcessMay(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	concurrently(t, []*Client{c, c, c, c, c, c, c, c}, 10)
	equal(t, "proofs asked for", len(w.received(isProve)), 0)

	// Another process advances the checkpoint while an answer is on its way: past it, then short of it.
	other := w.open()
	var once sync.Once
	w.set(script{alter: func(*events.Reply) {
		once.Do(func() { w.set(script{}); must(other.Exec(t.Context(), "devbox", "true")) })
	}})
	do(t, c, argv("true"), events.Exited)
	w.set(logged(func(*events.Transcript) { w.set(script{}); must(other.Exec(t.Context(), "devbox", "true")) }))
	do(t, c, argv("true"), events.Exited)
	equal(t, "proofs asked for", len(w.received(isProve)), 2)

	concurrently(t, []*Client{c, c, other, other, w.open()}, 10)
	_, tree := w.current()
	equal(t, "the stored checkpoint", must(must(c.link("devbox")).seen.Load()), tree.Head())
}

func TestTextWithoutAReceiptIsSanitised(t *testing.T) {
	w := newWorld(t)
	const hostile, shown = "a\x1b[2J\u202eb", "a<ESC>[2J\uFFFDb"
	action := events.Action{Argv: []string{hostile}}
	w.set(instead(events.Reply{
		Menu:      &events.Menu{Commands: []events.MenuItem{{Description: hostile}}},
		Jobs:      []events.Job{{ID: "j", Status: events.Running, Action: action}},
		Job:       &events.Job{ID: "j", Status: events.Running},
		Page:      &events.Page{Text: hostile},
		Statement: &events.Passbook{Postings: []events.Posting{{Purpose: hostile}}},
		Parked:    []events.Waiting{{ID: "j", Caller: hostile, Action: action}},
		Rows:      []events.Row{{Transcript: events.Transcript{Action: action, Output: events.Output{Stdout: hostile}}}},
	}))
	c, ctx := w.open(), t.Context()
	operator := must(c.Operator(""))
	parked := must(operator.Parked(ctx))[0]
	got := []string{
		must(c.Hosts(ctx))[0].Menu.Commands[0].Description, must(c.Jobs(ctx, ""))[0].Action.Argv[0],
		must(c.Wallet(ctx, "", 1)).Postings[0].Purpose, parked.Caller,
	}
	must(c.JobOutput(ctx, "", "j", OutputOptions{}, func(page Page) error { got = append(got, page.Text); return nil }))
	check(t, operator.Audit(ctx, false, func(row *events.Row) error { got = append(got, row.Transcript.Stdout); return nil }))
	equal(t, "texts", [6]string(got), [6]string{shown, shown, shown, shown, shown, shown})
	equal(t, "what an approver is given to quote", parked.Action.Argv[0], hostile)

	w.set(instead(events.Reply{Fault: &events.Fault{Kind: events.FaultDown, Message: hostile}}))
	_, err := c.Do(ctx, argv("true"))
	wantError(t, err, nil, shown+"; nothing ran")

	w.set(instead(events.Reply{Jobs: []events.Job{{ID: "j\nforged EXITED", Status: events.Running}}}))
	_, err = c.Jobs(ctx, "")
	wantError(t, err, ErrUntrusted, "")
}

func TestAFloodOfRepliesIsBounded(t *testing.T) {
	w := newWorld(t)
	flooded := make(chan struct{})
	w.set(script{intercept: func(p *peer, call *events.Call) bool {
		if call.Job == nil {
			return false
		}
		page := &events.Page{Text: strings.Repeat("x", 1<<20)}
		for range maxUnreadBytes>>20 + 3 {
			p.reply(call, events.Reply{Page: page, More: true})
		}
		close(flooded)
		return true
	}})
	c := w.open()
	var once sync.Once
	_, err := c.JobOutput(t.Context(), "", "j", OutputOptions{}, func(Page) error {
		once.Do(func() {
			<-flooded
			do(t, c, argv("true"), events.Exited) // a slow reader holds up no other call
		})
		return nil
	})
	if !errors.Is(err, ErrUntrusted) {
		t.Errorf("got %v", err)
	}
}
