package anchors

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"qalsh/events"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
	// secondChance is the longest that a call waits for an anchor whose last attempt failed.
	// If that attempt took longer than this to fail, the call does not wait at all.
	secondChance = 2 * time.Second
	// recordEvery spares the log a frame for each cosignature. One that a crash loses is asked for again.
	recordEvery = time.Second
	// reviewEvery is how often a chain is checked for a reorganisation while nothing else happens.
	reviewEvery = 5 * time.Second
)

// loop keeps one anchor up to date with the tree.
type loop struct {
	Spec
	set    *Set
	anchor Anchor
	wake   chan struct{}
	stop   context.CancelFunc
	done   chan struct{}

	// The loop's own goroutine alone uses these.
	recorded   int64 // the largest tree that the log has an anchoring of
	recordedAt time.Time
	unrecorded *events.Cover

	mu      sync.Mutex
	reached *events.Cover
	// floor is the first leaf that has no earlier anchoring in the log than reached.
	floor   int64
	failure *failure      // nil if the last attempt worked
	changed chan struct{} // closed and replaced after each attempt
}

type failure struct {
	reason string
	began  time.Time
	slow   bool
}

// start runs a loop, once the one that it replaces has ended.
func (s *Set) start(anchor Anchor, spec Spec, replaced *loop) *loop {
	ctx, stop := context.WithCancel(context.Background())
	l := &loop{Spec: spec, set: s, anchor: anchor, wake: make(chan struct{}, 1), stop: stop, done: make(chan struct{}), changed: make(chan struct{})}
	l.recall()
	s.running.Go(func() {
		defer close(l.done)
		if replaced != nil {
			<-replaced.done
		}
		l.run(ctx)
		l.record()
	})
	return l
}

// recall takes up what the log says that the anchor had reached.
func (l *loop) recall() {
	last, err := l.set.State.LastCover(l.Name)
	if err != nil {
		l.set.Log.Warn("cannot read what was anchored; anchoring again", "anchor", l.Name, "error", err)
	}
	if last == nil {
		return
	}
	l.recorded, l.floor = last.Tree.Size, last.Tree.Size
	if l.owns(last) {
		l.reached = last
	}
}

// owns reports whether a logged anchoring still stands, and is not of another key that had the name.
func (l *loop) owns(cover *events.Cover) bool {
	return cover.Anchoring.Checkpoint != "" && (l.URL == "" || cover.Anchoring.Witness == l.Key)
}

func (l *loop) rouse() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *loop) run(ctx context.Context) {
	retry := firstRetry
	for ctx.Err() == nil {
		began := time.Now()
		worked, err := l.step(ctx)
		if ctx.Err() != nil {
			return
		}
		l.conclude(err, began)
		if time.Since(l.recordedAt) >= recordEvery {
			l.record()
		}
		var rest <-chan time.Time
		wake := l.wake
		switch _, reviews := l.anchor.(reviewer); {
		case err != nil:
			rest, retry = time.After(retry), min(2*retry, lastRetry)
			if !l.Wait {
				wake = nil // nobody waits, so the back-off holds
			}
		case worked && l.Interval > 0:
			rest, retry, wake = time.After(l.Interval), firstRetry, nil
		case worked:
			retry = firstRetry
			continue
		case l.unrecorded != nil:
			rest = time.After(recordEvery)
		case reviews:
			rest = time.After(reviewEvery)
		}
		select {
		case <-rest:
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// step anchors the tree if it has grown, and reports whether it did.
func (l *loop) step(ctx context.Context) (worked bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	select {
	case <-l.wake: // this step serves whoever asked
	default:
	}
	if r, ok := l.anchor.(reviewer); ok {
		if err := r.review(ctx, l.lose); err != nil {
			return false, err
		}
	}
	if size := l.set.State.Tree.Head().Size; size == 0 || l.reached != nil && l.reached.Tree.Size >= size {
		return false, nil
	}
	tree, checkpoint := l.set.Sign()
	anchoring, err := l.anchor.Anchor(ctx, tree, checkpoint, func(from int64) ([]events.Hash, error) {
		return l.set.State.Tree.Growth(from, tree.Size)
	})
	if err != nil {
		return false, err
	}
	anchoring.Name = l.Name
	if !strings.HasPrefix(anchoring.Checkpoint, checkpoint) {
		if tree, err = l.treeOf(&anchoring); err != nil {
			return false, err
		}
	}
	l.reach(&events.Cover{Tree: tree, Anchoring: anchoring})
	return true, nil
}

func (l *loop) treeOf(anchoring *events.Anchoring) (events.Tree, error) {
	tree, err := receipt.OpenAnchoring(anchoring, l.set.Device)
	if err != nil {
		return tree, err
	}
	if ours, err := l.set.State.Tree.At(tree.Size); err != nil || ours != tree {
		return tree, fmt.Errorf("it took a checkpoint of %d entries that this log does not hold", tree.Size)
	}
	return tree, nil
}

func (l *loop) reach(cover *events.Cover) {
	floor := l.recorded
	if l.unrecorded = cover; cover.Anchoring.Chain != nil {
		l.record() // it was paid for
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reached, l.floor = cover, floor
}

// record logs the latest anchoring. That adds no leaf, so it calls for no further one.
func (l *loop) record() {
	cover := l.unrecorded
	if cover == nil {
		return
	}
	l.unrecorded, l.recordedAt = nil, time.Now()
	if err := l.set.Record(events.Event{Kind: events.Covered, Cover: cover}); err != nil {
		l.set.Log.Warn("cannot record an anchoring", "anchor", l.Name, "error", err)
		return
	}
	l.recorded = max(l.recorded, cover.Tree.Size)
}

// lose logs that an anchoring has come undone. What it covered falls to a later one.
func (l *loop) lose(anchoring events.Anchoring) error {
	anchoring.Name = l.Name
	tree, err := receipt.OpenAnchoring(&anchoring, l.set.Device)
	if err != nil {
		return err
	}
	l.set.Log.Warn("the chain has lost a transaction for good; anchoring again", "anchor", l.Name, "tx", anchoring.Chain.Tx)
	if err := l.set.Record(events.Event{Kind: events.Uncovered, Cover: &events.Cover{Tree: tree, Anchoring: anchoring}}); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reached != nil && l.reached.Tree == tree {
		l.reached = nil
	}
	return nil
}

// conclude tells those who wait how a step ended.
func (l *loop) conclude(err error, began time.Time) {
	var next *failure
	if err != nil {
		reason := strings.ReplaceAll(err.Error(), context.DeadlineExceeded.Error(), l.lateness())
		reason = text.Clip(strings.Join(strings.Fields(text.SanitiseFile(reason)), " "), receipt.MaxReasonBytes)
		next = &failure{reason: reason, began: began, slow: time.Since(began) >= min(secondChance, l.Timeout)}
	}
	l.mu.Lock()
	last := l.failure
	l.failure = next
	close(l.changed)
	l.changed = make(chan struct{})
	l.mu.Unlock()
	switch {
	case next != nil && (last == nil || last.reason != next.reason):
		l.set.Log.Error("an anchor fails; runs are logged, and it will catch up", "anchor", l.Name, "error", next.reason)
	case next == nil && last != nil:
		l.set.Log.Info("an anchor works again", "anchor", l.Name)
	}
}

func (l *loop) lateness() string { return fmt.Sprintf("no answer within %s", l.Timeout) }
