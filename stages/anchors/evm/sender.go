package evm

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"path/filepath"
	"time"

	"qalsh/events"
)

const (
	firstPoll = 10 * time.Millisecond
	lastPoll  = time.Second
	// maxNonces bounds how often one call gives way to another sender on the account.
	maxNonces = 4
)

// Sender publishes checkpoints from one account. It is not safe for concurrent use.
type Sender struct {
	Node    Node
	KeyFile string
	// Dir holds a book for each chain and account.
	Dir string
	// Confirmations counts blocks from the transaction's own.
	Confirmations uint64
	GweiPerDay    int64

	chainID uint64
	account *Account
	book    *book
}

// errNonceLost is a pending transaction that cannot be mined as things stand.
var errNonceLost = errors.New("another sender keeps taking the account's nonces: give the anchor an account of its own")

// connect reads the key and the chain's id afresh, since either can change under a running daemon.
func (s *Sender) connect(ctx context.Context) (err error) {
	if s.account, err = ReadAccount(s.KeyFile); err != nil {
		return err
	}
	id, err := ask[count](ctx, s.Node, "eth_chainId")
	if err != nil {
		return err
	}
	s.chainID = uint64(id)
	if path := filepath.Join(s.Dir, fmt.Sprintf("%d-%s.json", id, s.account.Address())); s.book == nil || s.book.path != path {
		s.book, err = openBook(path)
	}
	return err
}

// Publish returns once a transaction with a checkpoint's hash is confirmed. If an earlier call
// left one on its way, that is the one, and the anchoring is of the earlier checkpoint.
func (s *Sender) Publish(ctx context.Context, checkpoint string) (events.Anchoring, error) {
	if err := s.connect(ctx); err != nil {
		return events.Anchoring{}, err
	}
	if n := len(s.book.Landed); n > 0 && s.book.Landed[n-1].Checkpoint == checkpoint {
		return s.book.Landed[n-1].anchoring(s.chainID), nil // a crash came before the log had it
	}
	for nonces := 1; ; nonces++ {
		if s.book.Pending == nil {
			if err := s.begin(ctx, checkpoint); err != nil {
				return events.Anchoring{}, err
			}
		}
		done, err := s.follow(ctx)
		if err == nil {
			return done.anchoring(s.chainID), nil
		}
		if !errors.Is(err, errNonceLost) {
			return events.Anchoring{}, err
		}
		// It is signed and may be public, so it counts as paid in full.
		if failure := s.book.close(s.book.Pending.Terms.worstCost()); failure != nil || nonces == maxNonces {
			return events.Anchoring{}, errors.Join(err, failure)
		}
	}
}

func (s *Sender) begin(ctx context.Context, checkpoint string) error {
	head, err := s.Node.head(ctx)
	if err != nil {
		return err
	}
	nonce, err := s.nextNonce(ctx)
	if err != nil {
		return err
	}
	return s.offer(ctx, pending{Checkpoint: checkpoint, Nonce: nonce}, head)
}

// nextNonce queues behind any other sender's transactions, and never takes a nonce that a delivered one can have back.
func (s *Sender) nextNonce(ctx context.Context) (uint64, error) {
	next, err := s.Node.nonce(ctx, s.account, "pending")
	for _, earlier := range s.book.Landed {
		if err == nil && earlier.Nonce == next {
			_ = s.Node.send(ctx, earlier.Tx) // if the node will not have it, Review reports it lost
			next, err = s.Node.nonce(ctx, s.account, "pending")
		}
	}
	return next, err
}

// follow polls until the pending transaction is confirmed.
func (s *Sender) follow(ctx context.Context) (*landed, error) {
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		done, err := s.advance(ctx)
		if err == nil && done == nil {
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if p := s.book.Pending; p != nil && errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("transaction %s is not confirmed yet: %w", p.Versions[len(p.Versions)-1].Hash, err)
		}
		return done, err
	}
}

// advance looks at the pending transaction once, and does what it needs.
func (s *Sender) advance(ctx context.Context) (*landed, error) {
	p := s.book.Pending
	// The nonces are read first, so that a version which is mined meanwhile is not taken for another's.
	next, err := s.nextNonce(ctx)
	if err != nil {
		return nil, err
	}
	mined, err := s.Node.nonce(ctx, s.account, "latest")
	if err != nil {
		return nil, err
	}
	head, err := s.Node.head(ctx)
	if err != nil {
		return nil, err
	}
	var known, lastKnown bool
	for _, version := range p.Versions {
		tx, err := s.Node.transaction(ctx, version.Hash)
		if err != nil {
			return nil, err
		}
		if lastKnown = tx != nil; !lastKnown {
			continue
		}
		known = true
		switch found, err := s.Node.included(ctx, version.Hash); {
		case err != nil:
			return nil, err
		case found != nil && uint64(head.Number)+1 >= uint64(found.BlockNumber)+s.Confirmations:
			return s.land(ctx, version, found)
		case found != nil:
			return nil, nil
		}
	}
	switch {
	case next < p.Nonce, next > p.Nonce && !known:
		return nil, errNonceLost // a gap before it, or another's transaction in its place
	case mined == p.Nonce && p.isStuck(head):
		if err := s.offer(ctx, *p, head); err != nil {
			return nil, err
		}
		p = s.book.Pending
	case lastKnown:
		return nil, nil
	}
	err = s.Node.send(ctx, p.Versions[len(p.Versions)-1])
	if _, ok := errors.AsType[*declined](err); ok {
		if now, failure := s.Node.nonce(ctx, s.account, "pending"); failure == nil && now > p.Nonce {
			return nil, nil // the next look tells whose transaction has the nonce
		}
	}
	return nil, err
}

func (s *Sender) land(ctx context.Context, tx signed, found *inclusion) (*landed, error) {
	b, cost := s.book, s.book.Pending.Terms.worstCost()
	if found.Price.wei != nil {
		cost = times(found.Price.wei, uint64(found.GasUsed))
	}
	if found.Status != 1 {
		return nil, errors.Join(fmt.Errorf("transaction %s was mined, and failed: the account must have no code", tx.Hash), b.close(cost))
	}
	done := landed{Checkpoint: b.Pending.Checkpoint, Nonce: b.Pending.Nonce, Tx: tx, Block: found.place(), At: time.Now()}
	intact, err := s.isIntact(ctx)
	if err != nil {
		return nil, err
	}
	if b.Tip = nil; intact {
		b.Tip = &done.Block
	}
	b.Landed = append(b.Landed[max(0, len(b.Landed)+1-maxWatched):], done)
	return &done, b.close(cost)
}

// affordable checks an offer against the day's limit and the account's balance.
func (s *Sender) affordable(ctx context.Context, offer terms) error {
	cost, spent := offer.worstCost(), s.book.spent(time.Now())
	if new(big.Int).Add(spent, cost).Cmp(times(big.NewInt(s.GweiPerDay), weiPerGwei)) > 0 {
		return fmt.Errorf("a fee of up to %d gwei, on top of %d today, would pass the daily limit of %d (max_fee_gwei_per_day); the day ends at 00:00 UTC",
			gwei(cost), gwei(spent), s.GweiPerDay)
	}
	balance, err := ask[amount](ctx, s.Node, "eth_getBalance", s.account.Address(), "latest")
	if err == nil && balance.wei.Cmp(cost) < 0 {
		return fmt.Errorf("account %s has %d gwei on chain %d, and a transaction needs up to %d: send it funds",
			s.account.Address(), gwei(balance.wei), s.chainID, gwei(cost))
	}
	return err
}
