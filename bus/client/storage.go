package client

import (
	"context"

	"qalsh/events"
)

// Frames hands each of the log's frames to each, from the first, sealed and unchecked.
// It is not sent again after a broken link, since it would start over.
func (o *Operator) Frames(ctx context.Context, each func(stored []byte) error) error {
	return o.link.run(ctx, &errand{
		call: fixed(&events.Call{Order: &events.Order{Frames: true}}),
		once: true,
		each: func(_ *exchange, r *reply) error {
			if err := r.refused(); err != nil {
				return err
			}
			return forEach(r.Frames, func(stored *[]byte) error { return each(*stored) })
		},
	})
}

// Archive has the device move its log so far to compressed files, and describes all of those.
func (o *Operator) Archive(ctx context.Context) (*events.Archive, error) {
	r, err := o.link.ask(ctx, &events.Call{Order: &events.Order{Archive: true}}, 0)
	if err != nil {
		return nil, err
	}
	if r.Archive == nil {
		return nil, o.link.unexpected()
	}
	return r.Archive, nil
}
