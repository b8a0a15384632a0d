package hub

import (
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

func TestAPaidCallIsTwoAppendsAndPaysOnce(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	web, payer := f.device("web"), f.worker(100)
	leader, _ := f.leader()
	before := leader.state.Position().Seq
	ask := web.ask(payer, "1", 10)
	web.hold(ask, "")
	batch := fleet.Batch{Frames: web.write(2, 100), Checkpoint: web.checkpoint(), Claims: web.claims(ask, 7)}
	first := web.archive(batch)
	equal(t, leader.state.Position().Seq-before, 2)
	equal(t, []any{first.Settlements[0].Unpaid, first.Settlements[0].Entry.Cents, first.Cosignature != ""}, []any{"", int64(7), true})

	equal(t, web.archive(batch).Settlements, first.Settlements)
	equal(t, web.claim(ask, 9).Unpaid, "another claim has captured its hold")
	web.hold(ask, events.CodeVoucher)
	web.hold(web.ask(payer, "1", 20), events.CodeVoucher) // a new voucher for the same request

	again := web.ask(payer, "2", 10)
	equal(t, web.hold(again, ""), web.hold(again, ""))
	book := get(f.dial(payer).Wallet(ctx, events.Wallet{Postings: 10}))(t)
	equal(t, []int64{book.Available, book.Held, book.SpentToday, book.Postings[0].Cents, book.Postings[1].Cents}, []int64{83, 10, 7, 100, -7})
	equal(t, get(web.Wallet(ctx, events.Wallet{}))(t).Available, 7)
	equal(t, get(f.owner.Status(ctx))(t).Ledger, fleet.Totals{Funded: 100, Wallets: 93, Earnings: 7, Held: 10, Holds: 1})
}

func TestFundsAndTheDailyCapSpanDevices(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	web, db, payer := f.device("web"), f.device("db"), f.worker(30)
	onWeb := web.ask(payer, "1", 20)
	web.hold(onWeb, "")
	_, refusal, _ := db.Hold(ctx, db.ask(payer, "1", 20))
	if !strings.HasSuffix(refusal.Message, "the fleet's owner can add credit with `qalsh topup worker 10`") {
		t.Fatal(refusal)
	}
	web.claim(onWeb, 20)
	get(f.owner.Topup(ctx, events.Transfer{Agent: "worker", Cents: 100, DailyCap: new(int64(25))}))(t)
	db.hold(db.ask(payer, "2", 6), events.CodeDailyCap)
	onDB := db.ask(payer, "3", 5)
	db.hold(onDB, "")
	db.claim(onDB, 5)
	equal(t, []int64{f.balance("device:web").Available, f.balance("device:db").Available}, []int64{20, 5})
}

func TestADeviceTakesOnlyWhatItsVoucherAllows(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	web, db, payer := f.device("web"), f.device("db"), f.worker(100)
	ask := web.ask(payer, "1", 10)
	db.hold(ask, events.CodeVoucher)
	raised, dear, endless := ask, ask, ask
	raised.Voucher.Body.Cents, dear.Quoted, endless.Deadline = 50, 11, 1<<62
	web.hold(raised, events.CodeVoucher)
	web.hold(dear, events.CodeVoucher)
	web.hold(endless, events.CodeClock)
	web.hold(web.ask(identity.NewSecret(), "2", 1), events.CodeRevoked)
	web.hold(web.ask(db.Secret, "3", 1), events.CodeRevoked)

	equal(t, web.claim(ask, 1).Unpaid, "the ledger has had no such hold")
	web.hold(ask, "")
	refused(db.Archive(ctx, &fleet.Batch{Claims: db.claims(ask, 1)}))(t, "only its own holds")
	refused(db.Archive(ctx, &fleet.Batch{Voids: web.holds[:1]}))(t, "only its own holds")
	refused(web.Archive(ctx, &fleet.Batch{Claims: db.claims(ask, 1)}))(t, "not signed by this device")
	equal(t, web.claim(ask, 11).Unpaid, "the claim is for 11 cents, and its hold was of 10")
	equal(t, f.balance("agent:worker").Available, 100)
}

func TestHoldsThatNobodySettlesAreReleased(t *testing.T) {
	f := newFleet(t, 1)
	web, payer := f.device("web"), f.worker(100)
	kept, orphan, voided, late := web.ask(payer, "kept", 1), web.ask(payer, "orphan", 2), web.ask(payer, "voided", 4), web.ask(payer, "late", 8)
	late.Deadline = events.Now().Add(2*time.Second - events.HoldGrace)
	for _, ask := range []fleet.Hold{late, kept, orphan, voided} {
		web.hold(ask, "")
	}
	equal(t, web.archive(fleet.Batch{Voids: web.holds[2:3]}).Settlements[0].Entry.Kind, events.EntryVoid)
	web.close()
	web.holds = []events.HoldKey{kept.Voucher.Body.Key(), late.Voucher.Body.Key()}
	web.connect(f)
	eventually(t, "one hold is left", func() bool { return f.balance("agent:worker").Held == 1 })
	equal(t, web.claim(late, 8).Unpaid, "its hold had expired, or been released")

	kept.Deadline = kept.Deadline.Add(time.Hour)
	equal(t, web.hold(kept, "").Expires, kept.Deadline.Add(events.HoldGrace))
	equal(t, web.claim(kept, 1).Unpaid, "")
	equal(t, f.balance("agent:worker").Available, 99)
}

func TestRotationKeepsTheBalanceAndEndsTheOldKeysCredit(t *testing.T) {
	f := newFleet(t, 1)
	web, old := f.device("web"), f.worker(100)
	running := web.ask(old, "1", 10)
	web.hold(running, "")
	renewed := f.enrol(identity.Agent, "worker")
	f.wantShutOut(old)
	web.hold(web.ask(old, "2", 10), events.CodeRevoked)
	equal(t, web.claim(running, 10).Unpaid, "")
	web.hold(web.ask(renewed, "2", 90), "")
	f.decree("worker", func(d *fleet.Decree) { d.Revoke = true })
	web.hold(web.ask(renewed, "3", 1), events.CodeRevoked)
}

func TestATransferCountsOnce(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	web, payer := f.device("web"), f.worker(10)
	invoice := events.Transfer{Agent: "worker", Cents: 5, Ref: "invoice 1"}
	equal(t, get(f.owner.Topup(ctx, invoice))(t).Repeated, false)
	equal(t, get(f.owner.Topup(ctx, invoice))(t).Repeated, true)
	_, turn := f.leader()
	resent := &fleet.Call{Topup: &fleet.Transfer{Transfer: events.Transfer{Agent: "worker", Cents: 1}, Order: identity.RandomKey()}}
	for range 2 {
		var reply fleet.Reply
		must(t, turn.obey(resent, &reply))
		equal(t, reply.Passbook.Available, 16)
	}
	refused(f.owner.Topup(ctx, events.Transfer{Agent: "wroker", Cents: 5}))(t, "no agent wroker")
	refused(f.owner.Topup(ctx, events.Transfer{Agent: "worker", Cents: -5}))(t, "an amount must be")

	ask := web.ask(payer, "1", 6)
	web.hold(ask, "")
	web.claim(ask, 6)
	refused(f.owner.Payout(ctx, "web", events.Transfer{Cents: 7}))(t, "only 6 available")
	refused(f.owner.Payout(ctx, "db", events.Transfer{}))(t, "no device db")
	equal(t, get(f.owner.Payout(ctx, "web", events.Transfer{}))(t).Postings[0].Cents, -6)
	equal(t, get(f.owner.Status(ctx))(t).Ledger, fleet.Totals{Funded: 10, Wallets: 10})
}
