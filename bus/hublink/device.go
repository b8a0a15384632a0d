package hublink

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/text"
)

// Device is a daemon's side of its link. The functions are called one at a
// time, from the link's goroutine, and must not wait for a call on the link.
//
// Each conversation goes: Apply until no notice is left, Holds, Joined, Apply
// for each notice that is pushed, Left. An error from Apply ends it, and the link tries again.
type Device struct {
	// Applied returns how many notices the device has applied.
	Applied func() int64
	// Apply gets the next notices, unchecked.
	Apply func([]fleet.Notice) error
	// Holds returns every hold that the device has asked for, is about to ask
	// for, or has yet to settle. The hub voids its others.
	Holds func() []events.HoldKey
	// Joined says that the device has every notice, and where the archive ends. It may serve.
	Joined func(*fleet.Joined)
	// Left says that notices no longer arrive, so the device's roll may go stale.
	Left func(cause error)
	// Failed, if set, says why an attempt did not get as far as Joined.
	Failed func(cause error)
}

// join does nothing for a link that is not a device's.
func (d *Device) join(ctx context.Context, x *exchange) error {
	if d == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	// Joining shows the device as online, so it catches up first.
	if err := d.catchUp(ctx, x); err != nil {
		return err
	}
	joined, err := ask(ctx, x.call, fleet.Call{Join: &fleet.Join{Holds: d.Holds()}}, func(r *fleet.Reply) *fleet.Joined { return r.Joined })
	if err == nil && joined.Notices > d.Applied() {
		err = d.catchUp(ctx, x)
	}
	if err == nil {
		d.Joined(joined)
	}
	return err
}

func (d *Device) catchUp(ctx context.Context, x *exchange) error {
	return readNotices(ctx, x.call, d.Applied(), d.Apply)
}

// attend returns when the conversation ends. A device applies notices meanwhile.
func (d *Device) attend(ctx context.Context, x *exchange) (err error) {
	news := x.news
	if d == nil {
		news = nil
	} else {
		defer func() { d.Left(err) }()
	}
	for err == nil {
		select {
		case <-news:
			bounded, cancel := context.WithTimeout(ctx, Patience)
			err = d.catchUp(bounded, x)
			cancel()
		case <-x.conversation.Done():
			err = x.conversation.Err()
		case <-ctx.Done():
			err = ErrClosed
		}
	}
	return err
}

// Hold reserves a voucher's money, or says why not. Asked again, it returns the
// same hold. After an error the hold may exist: void it, or it expires.
func (l *Link) Hold(ctx context.Context, hold fleet.Hold) (*events.Entry, *events.Refusal, error) {
	reply, err := l.call(ctx, fleet.Call{Hold: &hold})
	switch {
	case err != nil:
		return nil, nil, err
	case reply.Refusal != nil:
		return nil, events.Refuse(events.StageHold, reply.Refusal.Code, "%s", text.Sanitise(reply.Refusal.Message)), nil
	case reply.Entry == nil || reply.Entry.Hold != hold.Voucher.Body.Key() || reply.Entry.Cents < hold.Quoted:
		return nil, nil, errMalformed
	}
	return reply.Entry, nil, nil
}

// ErrForked means that a device's log is not the one that the hub has archived. It comes wrapped.
var ErrForked = errors.New("the log differs from its archive")

// Archive stores frames, settles holds and has a checkpoint cosigned, in one
// append. The batch must keep within the limits in package fleet. After
// ErrForked nothing of it was taken.
func (l *Link) Archive(ctx context.Context, batch *fleet.Batch) (*fleet.Archived, error) {
	archived, err := ask(ctx, l.call, fleet.Call{Archive: batch}, func(r *fleet.Reply) *fleet.Archived { return r.Archived })
	if fault, ok := errors.AsType[*events.Fault](err); ok && fault.Kind == events.FaultDiverged {
		return nil, fmt.Errorf("%w: %w", ErrForked, fault)
	}
	if err == nil && len(archived.Settlements) != len(batch.Claims)+len(batch.Voids) {
		return nil, errMalformed
	}
	return archived, err
}

// Guests replaces the keys that the hub admits to this device alone. A key
// whose reach changes is disconnected, and has the new reach when it connects again.
func (l *Link) Guests(ctx context.Context, guests []fleet.Guest) error {
	_, err := l.call(ctx, fleet.Call{Guests: &fleet.Guests{List: guests}})
	return err
}
