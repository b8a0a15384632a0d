package client

import (
	"context"
	"sync"
	"time"

	"qalsh/events"
)

// CodeOverTotal means that a fan-out's total had no room for a request.
const CodeOverTotal events.Code = "over_total"

// roomTimeout is how long a request waits for others to cost less than they were quoted. It keeps its stamp good.
const roomTimeout = events.MaxClockSkew / 5

// budget is the ceiling on a fan-out. What has been spent, plus every voucher that is out, never passes it.
type budget struct {
	limit int64

	mu sync.Mutex
	// spent has a voucher's full amount where no receipt says that it cost less.
	spent, promised int64
	settled         chan struct{} // closed and replaced when promised falls
}

// share is one request's part of a budget. A nil one has no limit.
type share struct {
	budget   *budget
	ctx      context.Context
	promised int64
}

func (b *budget) share(ctx context.Context) *share {
	if b == nil {
		return nil
	}
	return &share{budget: b, ctx: ctx}
}

// promise makes room for a voucher before it is signed. Those of one request count once, as the largest.
func (s *share) promise(cents int64) error {
	b, timeout := s.budget, time.After(roomTimeout)
	for late := false; ; {
		b.mu.Lock()
		more, used, settled := max(cents-s.promised, 0), b.spent+b.promised, b.settled
		fits, never := used+more <= b.limit, b.spent+cents > b.limit
		if fits {
			b.promised, s.promised = b.promised+more, s.promised+more
		}
		b.mu.Unlock()
		switch {
		case fits:
			return nil
		case never || late:
			return refuse(events.StageQuote, CodeOverTotal, "it may cost %d cents, and the total of %d for all devices has no room for that", cents, b.limit)
		}
		select {
		case <-settled:
		case <-timeout:
			late = true
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
}

// settle ends a share. Only a receipt for the request itself frees any of a voucher that was signed.
func (s *share) settle(signed bool, result *events.Result) {
	if s == nil || s.promised == 0 {
		return
	}
	cost := s.promised
	if !signed {
		cost = 0
	} else if result != nil && result.Transcript != nil && !reusedID(&result.Outcome) {
		cost = min(result.Cost, cost)
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent, b.promised = b.spent+cost, b.promised-s.promised
	close(b.settled)
	b.settled = make(chan struct{})
}
