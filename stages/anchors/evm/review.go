package evm

import (
	"context"
	"errors"
	"slices"
	"time"

	"qalsh/events"
)

const (
	// A transaction is watched for this long, which is several times what Ethereum takes to finalise a block.
	watchFor   = time.Hour
	maxWatched = 256
)

// isIntact reports whether every landed transaction is known to be in the chain still.
func (s *Sender) isIntact(ctx context.Context) (bool, error) {
	if b := s.book; len(b.Landed) == 0 || b.Tip == nil {
		return len(b.Landed) == 0, nil
	}
	return s.Node.isCanonical(ctx, *s.book.Tip)
}

// Review looks for a reorganisation. It sends each transaction that one removed again, unchanged,
// so that the receipts which name it stay good, and tells lost of any that cannot come back.
func (s *Sender) Review(ctx context.Context, lost func(events.Anchoring) error) error {
	if s.book != nil && len(s.book.Landed) == 0 {
		return nil
	}
	if err := s.connect(ctx); err != nil {
		return err
	}
	b := s.book
	intact, err := s.isIntact(ctx)
	if err != nil {
		return err
	}
	if intact {
		watched := len(b.Landed)
		if b.Landed = slices.DeleteFunc(b.Landed, func(l landed) bool { return time.Since(l.At) > watchFor }); len(b.Landed) == watched {
			return nil
		}
		return b.save()
	}
	var (
		kept    []landed
		tip     place
		settled = true
	)
	for _, l := range b.Landed {
		found, onItsWay, err := s.restore(ctx, &l)
		switch {
		case err != nil:
			return err
		case found != nil:
			if l.Block != found.place() {
				l.Block, l.At = found.place(), time.Now()
			}
			if kept = append(kept, l); l.Block.Number > tip.Number {
				tip = l.Block
			}
		case onItsWay:
			kept, settled = append(kept, l), false
		default:
			if err := lost(l.anchoring(s.chainID)); err != nil {
				return err
			}
		}
	}
	if b.Landed, b.Tip = kept, nil; settled {
		b.Tip = &tip
	}
	return b.save()
}

// restore finds a transaction in the chain, or else sends it again and reports whether it can be mined.
func (s *Sender) restore(ctx context.Context, l *landed) (found *inclusion, onItsWay bool, err error) {
	mined, err := s.Node.nonce(ctx, s.account, "latest")
	if err != nil {
		return nil, false, err
	}
	if found, err = s.Node.included(ctx, l.Tx.Hash); found != nil || err != nil || mined > l.Nonce {
		return found, false, err
	}
	err = s.Node.send(ctx, l.Tx)
	if _, ok := errors.AsType[*declined](err); ok {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	next, err := s.Node.nonce(ctx, s.account, "pending")
	return nil, next > l.Nonce, err
}
