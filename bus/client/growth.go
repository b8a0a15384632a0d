package client

import (
	"context"
	"fmt"

	"qalsh/events"
	"qalsh/events/receipt"
)

// followLog opens an answer's checkpoint and advances the stored one to it. It
// runs in the order of arrival, in which each answer's proof starts where the last one ended.
func (c *conversation) followLog(r *reply) {
	l := c.link
	if l.seen == nil {
		return
	}
	if note := r.Answer.Receipt.Checkpoint; note != c.note || note == "" {
		tree, err := receipt.OpenCheckpoint(note, l.key())
		if err != nil {
			r.logErr = l.untrusted("%v", err)
			return
		}
		c.note, c.tree = note, tree
	}
	r.tree = c.tree
	var stored events.Tree
	stored, r.logErr = l.extend(r.tree, &r.Answer.Growth)
	r.proved = r.logErr == nil && stored == r.tree
}

// extend stores tree if growth leads to it from the stored tree, and returns what is stored afterwards.
func (l *link) extend(tree events.Tree, growth *events.Growth) (events.Tree, error) {
	stored, err := l.seen.Load()
	proof := growth.Hashes
	switch {
	case err != nil, stored == tree:
		return stored, err
	case stored.Size == 0, stored.Size == tree.Size:
		proof = nil
	case stored.Size > tree.Size, stored.Size != growth.From:
		return stored, nil
	}
	if err := l.checkGrowth(stored, tree, proof); err != nil {
		return stored, err
	}
	return l.seen.Advance(stored, tree)
}

func (l *link) checkGrowth(older, newer events.Tree, proof []events.Hash) error {
	if err := receipt.CheckGrowth(older, newer, proof); err != nil {
		return l.diverged(fmt.Sprintf("its checkpoints of %d and %d entries disagree: %v", older.Size, newer.Size, err))
	}
	return nil
}

// proveLog settles an answer that followLog could not, because another process
// moved the stored checkpoint. That only grows, so each round gets nearer the end.
func (l *link) proveLog(ctx context.Context, r *reply) error {
	if r.proved || r.logErr != nil {
		return r.logErr
	}
	growth := &r.Answer.Growth
	for {
		stored, err := l.extend(r.tree, growth)
		if err != nil || stored == r.tree {
			return err
		}
		if growth, err = l.askGrowth(ctx, min(stored.Size, r.tree.Size), max(stored.Size, r.tree.Size)); err != nil {
			return err
		}
		if stored.Size > r.tree.Size {
			return l.checkGrowth(r.tree, stored, growth.Hashes)
		}
	}
}

func (l *link) askGrowth(ctx context.Context, from, to int64) (*events.Growth, error) {
	// An answer waits on this proof, so a device that has just gone down is waited for.
	call := &events.Call{Prove: &events.ProveCall{From: from, To: to}}
	r, err := l.lastReply(ctx, &errand{call: fixed(call), deadline: after(queryTimeout), doubt: true})
	switch {
	case isFault(err, events.FaultInvalid), isFault(err, events.FaultNotFound):
		return nil, l.diverged(fmt.Sprintf("it cannot link its checkpoints of %d and %d entries: %v", from, to, err))
	case err != nil:
		return nil, err
	case r.Growth == nil || r.Growth.From != from && len(r.Growth.Hashes) > 0:
		return nil, l.unexpected()
	}
	return &events.Growth{From: from, Hashes: r.Growth.Hashes}, nil
}
