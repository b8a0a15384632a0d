package events

import "qalsh/events/identity"

// Price is what a request costs: a flat part, and a part for each second begun.
type Price struct {
	Flat      int64  `json:"flat_cents,omitempty"`
	PerSecond int64  `json:"cents_per_second,omitempty"`
	Limit     Millis `json:"limit_ms,omitempty"` // the run's time limit; no more is charged for
}

// Cost is the charge for a run of the given length. It saturates just above
// MaxCents, and counts a negative term, which only a lying device quotes, as 0.
func (p Price) Cost(ran Millis) int64 {
	seconds := (int64(max(min(ran, p.Limit, MillisOf(MaxTimeLimit)), 0)) + 999) / 1000
	return min(min(max(p.Flat, 0), MaxCents+1)+min(max(p.PerSecond, 0), MaxCents+1)*seconds, MaxCents+1)
}

// Quoted is the most that the run can cost.
func (p Price) Quoted() int64 { return p.Cost(p.Limit) }

// Quote is a device's signed price for one action.
type Quote struct {
	Device identity.Key `json:"device"`
	Caller identity.Key `json:"caller"`
	Shown  Hash         `json:"shown"`
	Price  Price        `json:"price"`
	// Wait is how long the request may wait for approval; 0 if it needs none.
	Wait Millis `json:"wait_ms"`
}

// Label implements Statement.
func (Quote) Label() string { return "quote" }

// Voucher lets one device hold a payer's money for one request.
type Voucher struct {
	Payer    identity.Key `json:"payer"`
	Payee    identity.Key `json:"payee"`
	ID       string       `json:"req_id"`
	Cents    int64        `json:"cents"`
	Deadline Time         `json:"deadline"` // the last moment at which it can become a hold
}

// Label implements Statement.
func (Voucher) Label() string { return "voucher" }

// Voucher returns what a caller signs to accept the quote for a request: 115%
// of it, rounded up, and never more than the request's ceiling.
func (q *Quote) Voucher(request *Header) Voucher {
	return Voucher{
		Payer: request.Caller, Payee: request.Device, ID: request.ID,
		Cents:    min((q.Price.Quoted()*115+99)/100, request.MaxCents),
		Deadline: request.Time.Add(2*MaxClockSkew + q.Wait.Duration()),
	}
}

// HoldKey names a hold.
type HoldKey struct {
	Payer identity.Key `json:"payer"`
	Payee identity.Key `json:"payee"`
	ID    string       `json:"req_id"`
}

// Key names the hold that the voucher allows.
func (v *Voucher) Key() HoldKey { return HoldKey{Payer: v.Payer, Payee: v.Payee, ID: v.ID} }

// Claim is a device's signed demand for the real cost of a run.
type Claim struct {
	Hold       HoldKey `json:"hold"`
	Cents      int64   `json:"cents"`
	Transcript Hash    `json:"transcript"`
}

// Label implements Statement.
func (Claim) Label() string { return "claim" }

// Account names a balance in the ledger.
type Account string

// Outside is the other side of every top-up and payout, so that all accounts sum to zero.
const Outside Account = "outside"

// AgentAccount is an agent's wallet.
func AgentAccount(name string) Account { return Account("agent:" + name) }

// DeviceAccount is a device's earnings.
func DeviceAccount(name string) Account { return Account("device:" + name) }

// EntryKind is the kind of a ledger entry.
type EntryKind string

// The kinds of ledger entry.
const (
	EntryTopup   EntryKind = "topup"   // Outside to a wallet; may set its daily cap
	EntryPayout  EntryKind = "payout"  // an account to Outside
	EntryHold    EntryKind = "hold"    // reserves Cents of From for To
	EntryCapture EntryKind = "capture" // moves Cents of a hold, and releases the rest
	EntryVoid    EntryKind = "void"    // releases a hold of Cents
)

// Entry is one movement in the double-entry ledger.
type Entry struct {
	Kind     EntryKind        `json:"kind"`
	At       Time             `json:"at"`
	From     Account          `json:"from"`
	To       Account          `json:"to"`
	Cents    int64            `json:"cents"`
	Purpose  string           `json:"purpose,omitempty"`
	Ref      string           `json:"ref,omitempty"` // a top-up's or payout's outside reference
	DailyCap *int64           `json:"daily_cap_cents,omitempty"`
	Hold     HoldKey          `json:"hold,omitzero"`
	Expires  Time             `json:"expires,omitempty"`
	Voucher  *Signed[Voucher] `json:"voucher,omitempty"`
	Claim    *Signed[Claim]   `json:"claim,omitempty"`
}

// Balance is the state of one account.
type Balance struct {
	Account    Account `json:"account"`
	Available  int64   `json:"available_cents"`
	Held       int64   `json:"held_cents"`
	DailyCap   int64   `json:"daily_cap_cents"`
	SpentToday int64   `json:"spent_today_cents"` // since midnight UTC
}

// Posting is one line of an account's statement.
type Posting struct {
	At      Time      `json:"at"`
	Kind    EntryKind `json:"kind"`
	Cents   int64     `json:"cents"` // negative when money left the account
	Balance int64     `json:"balance_cents"`
	Other   Account   `json:"other"`
	Purpose string    `json:"purpose,omitempty"`
	ID      string    `json:"req_id,omitempty"`
	Ref     string    `json:"ref,omitempty"`
}
