package fleet

import (
	"qalsh/events"
	"qalsh/events/identity"
)

// Limits on the hub's messages.
const (
	// MaxBatchBytes and MaxBatchFrames bound the frames of one Batch. The largest frame fits.
	MaxBatchBytes  = 1 << 20
	MaxBatchFrames = 1024
	// MaxBatchHolds bounds a Batch's claims and voids together.
	MaxBatchHolds = 512
	// MaxOpenHolds bounds the holds that one device has open.
	MaxOpenHolds = 4096
	// MaxGuests bounds the keys that one device has invited or paired itself.
	MaxGuests = 1024
	// PageItems bounds a page of notices or of the directory.
	PageItems = 128
	// MaxPostings bounds a statement.
	MaxPostings = 1000
	// MaxCallsInFlight bounds the unanswered calls of one conversation.
	MaxCallsInFlight = 64
)

// Call is a message to the hub's services. N is the caller's number for it,
// which the reply repeats, and one other field is set. Making a call again has
// no further effect.
type Call struct {
	N uint64 `json:"n"`

	// A token's.
	Enrol *Newcomer `json:"enrol"`

	// A device's.
	Join    *Join   `json:"join"`
	Hold    *Hold   `json:"hold"`
	Archive *Batch  `json:"archive"`
	Guests  *Guests `json:"guests"`

	// The owner's.
	Delegate *events.Signed[Delegation] `json:"delegate"`
	Decree   *events.Signed[Decree]     `json:"decree"`
	Remove   string                     `json:"remove"` // a device's name
	Topup    *Transfer                  `json:"topup"`
	Payout   *Transfer                  `json:"payout"`

	// A node's.
	Report *NodeReport `json:"report"`

	Standing  bool           `json:"standing"`  // a device's or an agent's
	Notices   *NoticesCall   `json:"notices"`   // a device's or the owner's
	Directory *DirectoryCall `json:"directory"` // an agent's or the owner's
	Wallet    *events.Wallet `json:"wallet"`    // anyone's own; the owner names any
	Read      *ReadCall      `json:"read"`      // a device's own; the owner names any
	Status    bool           `json:"status"`    // the owner's or a node's
}

// Reply answers a Call. With N of 0 it is unasked, and tells a device that there are new notices.
type Reply struct {
	N     uint64        `json:"n"`
	Fault *events.Fault `json:"fault"`

	Joined   *Joined          `json:"joined"`
	Entry    *events.Entry    `json:"entry"`   // a hold
	Refusal  *events.Refusal  `json:"refusal"` // or why there is none
	Archived *Archived        `json:"archived"`
	Relay    *identity.Relay  `json:"relay"` // answers Delegate
	Standing *Standing        `json:"standing"`
	Notices  *Notices         `json:"notices"`
	Listings *Listings        `json:"listings"`
	Passbook *events.Passbook `json:"passbook"`
	Page     *Page            `json:"page"`
	Status   *Status          `json:"status"`
	Applied  uint64           `json:"applied"` // answers Report, with the leader's own
}

// Newcomer is an enrolment.
type Newcomer struct {
	Card Card `json:"card"`
	// LogKey is a device's, from WrapLogKey.
	LogKey []byte `json:"log_key"`
}

// Standing is what the hub knows of the device or agent that asks.
type Standing struct {
	Card   Card    `json:"card"`
	Grants []Grant `json:"grants"` // an agent's
}

// Join starts a device's conversation, and ends any earlier one.
type Join struct {
	// Holds are those that the device has asked for and not seen settled. The hub voids its others.
	Holds []events.HoldKey `json:"holds"`
}

// Joined answers a Join.
type Joined struct {
	Notices int64           `json:"notices"` // how many there are
	Archive events.Position `json:"archive"` // the last frame that the hub has of this device
	Tree    events.Tree     `json:"tree"`    // of the leaves up to there
}

// Hold asks the ledger to reserve a voucher's money for the calling device.
type Hold struct {
	Voucher  events.Signed[events.Voucher] `json:"voucher"`
	Purpose  string                        `json:"purpose"`
	Deadline events.Time                   `json:"deadline"` // of the run
	Quoted   int64                         `json:"quoted"`
}

// Batch is what a device sends once runs have ended. Each part may be empty.
type Batch struct {
	// Frames are consecutive, as stored. They may start before the archive's end.
	Frames [][]byte `json:"frames"`
	// Checkpoint is cosigned if it is of exactly the leaves that the archive has once it has taken Frames.
	Checkpoint string                        `json:"checkpoint"`
	Claims     []events.Signed[events.Claim] `json:"claims"`
	Voids      []events.HoldKey              `json:"voids"`
}

// Archived answers a Batch, once all of it is durable.
type Archived struct {
	// Archive is the last frame that the hub has, and Tree is of the leaves up to there.
	Archive events.Position `json:"archive"`
	Tree    events.Tree     `json:"tree"`
	// Gap says that the frames began too late, and none was taken: send those after Archive.
	Gap bool `json:"gap"`
	// Cosignature is the line to append to the checkpoint. If there is none, Declined says why.
	Cosignature string `json:"cosignature"`
	Declined    string `json:"declined"`
	// Settlements are one for each claim, then one for each void.
	Settlements []Settlement `json:"settlements"`
}

// Settlement is how a hold ended. It is final: the device need not ask again.
type Settlement struct {
	Hold events.HoldKey `json:"hold"`
	// Entry is the capture or the void. It is nil if the ledger never had the hold.
	Entry *events.Entry `json:"entry"`
	// Unpaid says why a claim moved no money.
	Unpaid string `json:"unpaid"`
}

// Guests replaces the keys that the hub admits to the calling device's subjects alone.
type Guests struct {
	List []Guest `json:"list"`
}

// Guest is the login key of an invite that a device made, or of an agent that it paired.
type Guest struct {
	Login   identity.Key `json:"login"`
	Expires events.Time  `json:"expires"` // 0: never
}

// Transfer is a top-up or a payout.
type Transfer struct {
	events.Transfer `json:"transfer"`
	// Device names the earnings that a payout with no agent is from.
	Device string `json:"device"`
	// Order is random, so that a transfer with no reference can be sent again.
	Order identity.Key `json:"order"`
}

// NoticesCall asks for the notices after the first so many.
type NoticesCall struct {
	After int64 `json:"after"`
}

// Notices is a page of notices, and how many there are in all.
type Notices struct {
	List  []Notice `json:"list"`
	Total int64    `json:"total"`
}

// DirectoryCall asks for a page of devices. An agent sees only those that it is granted.
type DirectoryCall struct {
	Devices Selector `json:"devices"`
	// Retired, for the owner, adds the keys of devices that were removed or given new ones.
	Retired bool  `json:"retired"`
	From    int64 `json:"from"` // 0, or the last page's Next
}

// Listings is a page of the directory. Next is 0 on the last.
type Listings struct {
	List []Listing `json:"list"`
	Next int64     `json:"next"`
}

// Listing is a device. Only its card is on the owner's word; the rest is on the hub's.
type Listing struct {
	Card    Card `json:"card"`
	Online  bool `json:"online"`
	Retired bool `json:"retired"`
	// The owner alone gets these: the wrapped log key, and how far the archive reaches.
	LogKey  []byte          `json:"log_key"`
	Archive events.Position `json:"archive"`
	Tree    events.Tree     `json:"tree"`
}

// ReadCall asks for a device's archived frames after a sequence number.
type ReadCall struct {
	Device identity.Key `json:"device"` // its signing key
	After  uint64       `json:"after"`
}

// Page is consecutive archived frames, and the last that the archive has.
type Page struct {
	Frames  [][]byte        `json:"frames"`
	Archive events.Position `json:"archive"`
}

// NodeReport is what each node tells the leader every few seconds.
type NodeReport struct {
	Name    string   `json:"name"`
	URLs    []string `json:"urls"`
	Applied uint64   `json:"applied"` // the last frame of the hub's log that it has folded in
}

// Status is the hub as its leader sees it.
type Status struct {
	Leader  string         `json:"leader"`
	Nodes   []NodeStatus   `json:"nodes"`
	Relay   identity.Relay `json:"relay"`
	Witness string         `json:"witness"` // the key of its cosignatures, as a signed note's verifier key
	Devices int64          `json:"devices"`
	Online  int64          `json:"devices_online"`
	Agents  int64          `json:"agents"`
	// ArchivedFrames and ArchivedBytes count every device's.
	ArchivedFrames uint64 `json:"archived_frames"`
	ArchivedBytes  int64  `json:"archived_bytes"`
	Ledger         Totals `json:"ledger"`
}

// NodeStatus is one node of the hub.
type NodeStatus struct {
	NodeReport `json:",inline"`
	Up         bool `json:"up"`
}

// Totals sums the ledger. Wallets and Earnings together always equal Funded.
type Totals struct {
	Funded   int64 `json:"funded_cents"` // top-ups less payouts
	Wallets  int64 `json:"wallets_cents"`
	Earnings int64 `json:"earnings_cents"`
	Held     int64 `json:"held_cents"` // the part of Wallets that is held
	Holds    int64 `json:"holds"`
}
