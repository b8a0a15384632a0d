package evm

import (
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

const weiPerGwei = 1_000_000_000

// book is what one account has done on one chain. A transaction is in it, on disk, before
// any node sees it, so a restart neither pays twice nor forgets what has been spent.
type book struct {
	path string

	// Spent is the wei that was paid on the UTC day that begins at Day.
	Day   time.Time `json:"day"`
	Spent *big.Int  `json:"spent_wei"`

	Pending *pending `json:"pending,omitempty"`
	Landed  []landed `json:"landed,omitempty"`
	// Tip is a block that has all of Landed in it or below it. It is nil while that is in doubt.
	Tip *place `json:"tip,omitempty"`
}

// pending is the one checkpoint that is on its way. Its versions share a nonce, so at most one is mined.
type pending struct {
	Checkpoint string   `json:"checkpoint"`
	Nonce      uint64   `json:"nonce"`
	Versions   []signed `json:"versions"`
	// These are of the last version, which offers the most.
	Terms    terms  `json:"terms"`
	SignedAt uint64 `json:"signed_at_block"`
}

// landed is a transaction that callers may hold receipts for, and that a reorganisation could still undo.
type landed struct {
	Checkpoint string    `json:"checkpoint"`
	Nonce      uint64    `json:"nonce"`
	Tx         signed    `json:"tx"`
	Block      place     `json:"block"`
	At         time.Time `json:"at"`
}

func (l *landed) anchoring(chainID uint64) events.Anchoring {
	return events.Anchoring{Checkpoint: l.Checkpoint, Chain: &events.ChainAnchor{ChainID: chainID, Tx: l.Tx.Hash, Block: l.Block.Number}}
}

func openBook(path string) (*book, error) {
	b, err := identity.ReadJSON[book](path, identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return &book{path: path, Spent: new(big.Int)}, os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return nil, err
	}
	if p := b.Pending; b.Spent == nil || p != nil && (len(p.Versions) == 0 || p.Terms.Tip == nil || p.Terms.MaxFee == nil) {
		return nil, fmt.Errorf("%s is damaged: remove it, which also forgets today's fees", path)
	}
	b.path = path
	return b, nil
}

func (b *book) save() error { return identity.WriteJSON(b.path, b) }

// spent is today's total. A clock that is set back does not reset it.
func (b *book) spent(now time.Time) *big.Int {
	if today := now.UTC().Truncate(24 * time.Hour); today.After(b.Day) {
		b.Day, b.Spent = today, new(big.Int)
	}
	return b.Spent
}

// close ends the pending transaction, at a cost.
func (b *book) close(cost *big.Int) error {
	b.Spent, b.Pending = new(big.Int).Add(b.spent(time.Now()), cost), nil
	return b.save()
}

// gwei rounds up, for messages.
func gwei(wei *big.Int) *big.Int {
	rounded := new(big.Int).Add(wei, big.NewInt(weiPerGwei-1))
	return rounded.Div(rounded, big.NewInt(weiPerGwei))
}
