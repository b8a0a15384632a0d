package anchors

import (
	"context"
	"time"

	"qalsh/events"
)

func (l *loop) await(ctx context.Context, leaf int64, began time.Time) {
	if l.Wait {
		l.catchUp(ctx, leaf, began)
	}
}

// catchUp returns once the anchor covers a leaf that was committed before began, or will not soon.
func (l *loop) catchUp(ctx context.Context, leaf int64, began time.Time) {
	for {
		l.mu.Lock()
		reached, failure, changed := l.reached, l.failure, l.changed
		l.mu.Unlock()
		patience := l.Timeout
		switch {
		case leaf < 0, reached != nil && reached.Tree.Size > leaf:
			return
		case failure != nil && (failure.slow || failure.began.After(began)):
			return
		case failure != nil:
			patience = min(patience, secondChance)
		}
		l.rouse()
		select {
		case <-changed:
		case <-time.After(time.Until(began.Add(patience))):
			l.overdue(changed, began)
			return
		case <-l.done:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (l *loop) failing() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure != nil
}

// overdue spares later calls the wait for an attempt that has already outlasted this one's patience.
func (l *loop) overdue(attempt chan struct{}, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed != attempt {
		return
	}
	late := failure{reason: l.lateness(), began: began}
	if l.failure != nil {
		late = *l.failure
	}
	late.slow = true
	l.failure = &late
}

// standing returns the earliest known anchoring of a leaf, or why there is none.
func (l *loop) standing(leaf int64) (*events.Cover, events.Awaited, error) {
	l.mu.Lock()
	reached, floor, failure := l.reached, l.floor, l.failure
	l.mu.Unlock()
	if leaf < floor || reached == nil {
		first, err := l.set.State.FirstCover(l.Name, leaf)
		if err != nil || first != nil && l.owns(first) {
			return first, events.Awaited{}, err
		}
	}
	if reached != nil && reached.Tree.Size > leaf {
		return reached, events.Awaited{}, nil
	}
	awaited := events.Awaited{Name: l.Name, State: events.AnchorPending}
	if l.Wait {
		awaited.State, awaited.Reason = events.AnchorFailed, "it has not answered yet"
	}
	if failure != nil {
		awaited.Reason = failure.reason
	}
	return nil, awaited, nil
}
