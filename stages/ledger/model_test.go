package ledger_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/projections/balances"
	"qalsh/stages/ledger"
)

// model is a naive ledger: it keeps all that ever happened, and adds it up for every question.
type model struct {
	transfers []modelTransfer
	holds     []*modelHold
}

type modelTransfer struct {
	order   events.Transfer
	account events.Account
	change  int64
	payout  bool
}

type modelHold struct {
	voucher         events.Voucher
	payer           events.Account
	cents, paid     int64
	expires, paidAt events.Time
	open, captured  bool
}

const earnings events.Account = "device:devbox"

var agents = []string{"ann", "bob", "cy"}

func (m *model) balance(account events.Account, now events.Time) events.Balance {
	b := events.Balance{Account: account}
	if account != earnings && account != events.Outside {
		b.DailyCap = 1000
	}
	for _, t := range m.transfers {
		switch account {
		case events.Outside:
			b.Available -= t.change
		case t.account:
			b.Available += t.change
			if t.order.DailyCap != nil {
				b.DailyCap = *t.order.DailyCap
			}
		}
	}
	for _, h := range m.holds {
		switch {
		case account == earnings:
			b.Available += h.paid
		case account != h.payer:
		case h.open:
			b.Available, b.Held = b.Available-h.cents, b.Held+h.cents
		default:
			b.Available -= h.paid
			if h.paidAt.Std().YearDay() == now.Std().YearDay() {
				b.SpentToday += h.paid
			}
		}
	}
	return b
}

func (m *model) transfer(now events.Time, order events.Transfer, payout bool) string {
	t := modelTransfer{order: order, account: events.AgentAccount(order.Agent), change: order.Cents, payout: payout}
	if order.Agent == "" {
		t.account = earnings
	}
	if !payout && order.Cents == 0 && order.DailyCap == nil {
		return "error"
	}
	for _, earlier := range m.transfers {
		if order.Ref == "" || earlier.order.Ref != order.Ref {
			continue
		}
		if payout && order.Cents == 0 {
			order.Cents = earlier.order.Cents
		}
		if earlier.payout == payout && reflect.DeepEqual(earlier.order, order) {
			return "repeated"
		}
		return "error"
	}
	if payout {
		available := m.balance(t.account, now).Available
		if order.Cents == 0 {
			t.order.Cents = available
		}
		if t.change = -t.order.Cents; available == 0 || order.Cents > available {
			return "error"
		}
	}
	m.transfers = append(m.transfers, t)
	return "booked"
}

func (m *model) open(id string) *modelHold {
	if i := slices.IndexFunc(m.holds, func(h *modelHold) bool { return h.open && h.voucher.ID == id }); i >= 0 {
		return m.holds[i]
	}
	return nil
}

func (m *model) hold(now events.Time, agent string, v events.Voucher, runDeadline events.Time, quoted int64) string {
	wallet := m.balance(events.AgentAccount(agent), now)
	paid := slices.ContainsFunc(m.holds, func(h *modelHold) bool { return h.captured && h.voucher == v })
	switch {
	case now > v.Deadline, v.Cents < quoted, paid, m.open(v.ID) != nil:
		return string(events.CodeVoucher)
	case wallet.Available < quoted:
		return string(events.CodeFunds)
	}
	for cents := v.Cents; cents >= quoted; cents-- {
		if cents <= wallet.Available && wallet.SpentToday+wallet.Held+cents <= wallet.DailyCap {
			m.holds = append(m.holds, &modelHold{voucher: v, payer: wallet.Account, cents: cents, expires: runDeadline.Add(5 * time.Minute), open: true})
			return "booked"
		}
	}
	return string(events.CodeDailyCap)
}

func (m *model) capture(now events.Time, id string, cents int64) string {
	h := m.open(id)
	if h == nil || now > h.expires || cents > h.cents {
		return "error"
	}
	h.open, h.captured, h.paid, h.paidAt = false, true, cents, now
	return "booked"
}

func (m *model) void(which func(*modelHold) bool) (count int) {
	for _, h := range m.holds {
		if h.open && which(h) {
			h.open = false
			count++
		}
	}
	return count
}

// run drives a ledger and the model alike, and folds the ledger's entries as a device would from its log.
type run struct {
	t        *testing.T
	random   *rand.Rand
	now      events.Time
	ledger   *ledger.Ledger
	model    model
	vouchers []*events.Signed[events.Voucher]
	// whole has folded every entry; restored has been through snapshots.
	whole, restored *balances.Balances
	statements      map[events.Account]int64
}

func viaCodec[T any](t *testing.T, v *T) *T {
	t.Helper()
	decoded, err := codec.Decode[T](codec.Encode(v))
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func (r *run) log(entries ...*events.Entry) (count int) {
	for _, e := range entries {
		if e == nil {
			continue
		}
		count++
		for _, books := range []*balances.Balances{r.whole, r.restored} {
			if err := books.Apply(viaCodec(r.t, e)); err != nil {
				r.t.Fatal(err)
			}
		}
		for _, line := range r.whole.Postings(e) {
			if r.statements[line.Account] += line.Cents; line.Balance != r.statements[line.Account] {
				r.t.Fatalf("%+v does not follow from the lines before it", line)
			}
		}
	}
	return count
}

func (r *run) outcome(e *events.Entry, err error) string {
	switch {
	case r.log(e) > 0 && err == nil:
		return "booked"
	case err == nil:
		return "repeated"
	}
	return "error"
}

func pick[T any](r *run, from ...T) T { return from[r.random.IntN(len(from))] }

func (r *run) recentVoucher() *events.Signed[events.Voucher] {
	return pick(r, r.vouchers[max(len(r.vouchers)-4, 0):]...)
}

// order is sometimes an earlier one again, as it was or with one term changed.
func (r *run) order() (order events.Transfer, payout bool) {
	order = events.Transfer{Agent: pick(r, agents...), Cents: pick[int64](r, 0, 30, 200, 900), Ref: pick(r, "", fmt.Sprint(r.random.Int()))}
	if payout = r.random.IntN(3) == 0; payout {
		order.Agent = pick(r, "", order.Agent)
	} else {
		order.DailyCap = pick(r, nil, nil, new(pick[int64](r, 0, 300, 5000)))
	}
	if len(r.model.transfers) > 0 && r.random.IntN(3) == 0 {
		earlier := pick(r, r.model.transfers...)
		if order.Ref = earlier.order.Ref; r.random.IntN(4) > 0 {
			earlier.order.Cents = pick(r, earlier.order.Cents, order.Cents)
			return earlier.order, earlier.payout
		}
	}
	return order, payout
}

func (r *run) step() (action, got, want string) {
	switch action = pick(r, "transfer", "transfer", "hold", "hold", "hold", "capture", "capture", "void", "expire", "restore"); action {
	case "transfer":
		order, payout := r.order()
		if payout {
			return "payout", r.outcome(r.ledger.Payout(r.now, order)), r.model.transfer(r.now, order, true)
		}
		return "topup", r.outcome(r.ledger.Topup(r.now, order)), r.model.transfer(r.now, order, false)
	case "hold":
		v := pick(r, r.recentVoucher(), nil, nil)
		if v == nil {
			v = voucher(fmt.Sprint(len(r.vouchers)), 1+r.random.Int64N(300), r.now.Add(10*time.Minute))
			r.vouchers = append(r.vouchers, v)
		}
		agent, quoted, deadline := pick(r, agents...), 1+r.random.Int64N(v.Body.Cents+5), r.now.Add(time.Minute)
		e, refusal := r.ledger.Hold(r.now, agent, v, "qalsh:make", deadline, quoted)
		if got = r.outcome(e, nil); refusal != nil {
			got = string(refusal.Code)
		}
		return action, got, r.model.hold(r.now, agent, v.Body, deadline, quoted)
	case "capture":
		v := &r.recentVoucher().Body
		cents := r.random.Int64N(v.Cents + 20)
		return action, r.outcome(r.ledger.Capture(r.now, claim(v.Key(), cents))), r.model.capture(r.now, v.ID, cents)
	case "void":
		v := &r.recentVoucher().Body
		return action, fmt.Sprint(r.log(r.ledger.Void(r.now, v.Key()))), fmt.Sprint(r.model.void(func(h *modelHold) bool { return h.voucher.ID == v.ID }))
	case "expire":
		return action, fmt.Sprint(r.log(r.ledger.Expire(r.now)...)), fmt.Sprint(r.model.void(func(h *modelHold) bool { return r.now > h.expires }))
	}
	encoded := codec.Encode(new(r.restored.Snapshot()))
	snapshot := viaCodec(r.t, new(r.restored.Snapshot()))
	r.ledger, r.restored = ledger.New(*snapshot, "devbox"), balances.Restore(*snapshot)
	return action, fmt.Sprint(bytes.Equal(encoded, codec.Encode(new(r.whole.Snapshot())))), "true"
}

func (r *run) compareBalances() {
	accounts := []events.Account{events.Outside, earnings}
	for _, agent := range agents {
		accounts = append(accounts, events.AgentAccount(agent))
	}
	var sum int64
	for _, account := range accounts {
		got, want := r.restored.Balance(account, r.now), r.model.balance(account, r.now)
		if got != want || account != events.Outside && (got.Available < 0 || got.Available+got.Held != r.statements[account]) {
			r.t.Fatalf("got %+v, want %+v; its statement ends at %d", got, want, r.statements[account])
		}
		sum += got.Available + got.Held
	}
	if sum != 0 {
		r.t.Fatalf("the accounts sum to %d", sum)
	}
}

func TestTheLedgerAgreesWithANaiveModel(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := &run{
				t: t, random: rand.New(rand.NewPCG(seed, 0)), now: noon, ledger: ledger.New(balances.Snapshot{}, "devbox"),
				whole: balances.New(), restored: balances.New(), statements: map[events.Account]int64{},
				vouchers: []*events.Signed[events.Voucher]{voucher("first", 1, noon)},
			}
			for i := range 600 {
				// Whole minutes land on deadlines and on midnight exactly.
				if r.now = r.now.Add(pick(r, 0, 0, 0, time.Minute, 2*time.Minute)); r.random.IntN(100) == 0 {
					r.now = r.now.Add(7 * time.Hour)
				}
				action, got, want := r.step()
				if got != want {
					t.Fatalf("step %d, %s: got %s, want %s", i, action, got, want)
				}
				seen[action+" "+got] = true
				r.compareBalances()
			}
		})
	}
	for _, want := range []string{
		"topup booked", "topup repeated", "topup error", "payout booked", "payout repeated", "payout error",
		"hold booked", "hold bad_voucher", "hold insufficient_funds", "hold daily_cap",
		"capture booked", "capture error", "void 0", "void 1", "expire 0", "expire 2", "restore true",
	} {
		if !seen[want] {
			t.Errorf("no run reached %q", want)
		}
	}
}
