package projections

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/balances"
	"qalsh/projections/registry"
)

// Hub is a hub's projections as of the last commit, on any of its nodes. It is safe for concurrent use.
type Hub struct {
	sealer identity.Sealer
	log    *slog.Logger

	mu       sync.RWMutex
	position events.Position
	moved    chan struct{} // made by Reach, and closed when position moves
	registry *registry.Registry
	balances *balances.Balances
	postings uint64
	index    *index
	unsaved  int // the work that a restart would have to replay
	saved    int // the size of the last snapshot

	saves sync.WaitGroup
}

// News is what a commit means for those who are connected.
type News struct {
	Retired []identity.Public // keys that were revoked, rotated, removed or replaced
	Notices bool
	Guests  bool // some key's reach as a guest may have changed
}

func endedKey(hold events.HoldKey) string {
	return "h" + string(hold.Payee[:]) + string(hold.Payer[:]) + hold.ID
}

func orderKey(order identity.Key) string { return "o" + string(order[:]) }

// Apply folds one commit. The journal calls it for each, in order.
func (h *Hub) Apply(commit *events.Commit) (News, error) {
	news, due, err := h.fold(commit)
	if due {
		h.saveInBackground()
	}
	return news, err
}

func (h *Hub) fold(commit *events.Commit) (news News, saveDue bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unsaved < 0 {
		return news, false, fmt.Errorf("%w: an earlier commit was left half folded", ErrUnfoldable)
	}
	for i := range commit.Records {
		record := &commit.Records[i]
		for j := range record.Events {
			if err := h.foldEvent(&record.Events[j], commit.First, &news); err != nil {
				h.unsaved = poisoned
				return news, false, fmt.Errorf("%w: frame %d: %w", ErrUnfoldable, commit.First, err)
			}
			h.unsaved += len(record.Events[j].Fact)
		}
		h.unsaved += record.Weight() + recordWeight
	}
	h.position = commit.Last
	if h.moved != nil {
		close(h.moved)
		h.moved = nil
	}
	return news, h.unsaved >= max(saveAfterBytes, logPerSnapshot*h.saved), nil
}

func (h *Hub) foldEvent(e *events.Event, commit uint64, news *News) error {
	if e.Entry != nil {
		return h.book(e.Entry)
	}
	fact, err := codec.Decode[fleet.Fact](e.Fact)
	if err != nil {
		return err
	}
	if !fact.Ordered.IsZero() {
		h.index.put(orderKey(fact.Ordered), []byte{1})
	}
	retired, err := h.registry.Apply(fact, e.At, commit)
	news.Retired = append(news.Retired, retired...)
	news.Notices = news.Notices || fact.Notice != nil
	news.Guests = news.Guests || fact.Hosted != nil || fact.Notice != nil || len(retired) > 0
	return err
}

func (h *Hub) book(entry *events.Entry) error {
	if err := h.balances.Apply(entry); err != nil {
		return err
	}
	for _, line := range h.balances.Postings(entry) {
		h.postings++
		h.index.put(numbered(postingsPrefix(line.Account), h.postings), codec.Encode(&line.Posting))
	}
	if entry.Kind == events.EntryCapture || entry.Kind == events.EntryVoid {
		h.index.put(endedKey(entry.Hold), codec.Encode(entry))
	}
	return nil
}

// Position is the last commit that has been folded in.
func (h *Hub) Position() events.Position {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.position
}

// Reach waits until the frame with that sequence number has been folded in.
func (h *Hub) Reach(ctx context.Context, seq uint64) error {
	for {
		h.mu.Lock()
		if h.moved == nil {
			h.moved = make(chan struct{})
		}
		reached, moved := h.position.Seq >= seq, h.moved
		h.mu.Unlock()
		if reached {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// View lets read query the registry. Commits wait meanwhile, so it must be quick.
func (h *Hub) View(read func(*registry.Registry)) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	read(h.registry)
}

// Books returns the ledger's state, for a new leader to decide from.
func (h *Hub) Books() balances.Snapshot {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.balances.Snapshot()
}

// Totals sums the ledger.
func (h *Hub) Totals() fleet.Totals {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.balances.Totals()
}

// Passbook returns an account's balance and its latest postings.
func (h *Hub) Passbook(account events.Account, postings int, now events.Time) (*events.Passbook, error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return passbook(h.balances, h.index, account, postings, now)
}

// Ended returns the capture or void that last ended a hold, at any time in the past, or nil.
func (h *Hub) Ended(hold events.HoldKey) (*events.Entry, error) {
	value, err := h.get(endedKey(hold))
	if value == nil {
		return nil, err
	}
	return codec.Decode[events.Entry](value)
}

// Ordered reports whether a transfer's order has been carried out.
func (h *Hub) Ordered(order identity.Key) (bool, error) {
	value, err := h.get(orderKey(order))
	return value != nil, err
}

func (h *Hub) get(key string) ([]byte, error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.index.get(key)
}
