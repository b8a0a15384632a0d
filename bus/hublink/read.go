package hublink

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// maxListings bounds what a hub can make Directory keep in memory.
const maxListings = 1 << 18

// Standing returns the calling device's or agent's card, and an agent's grants.
func (l *Link) Standing(ctx context.Context) (*fleet.Standing, error) {
	return ask(ctx, l.call, fleet.Call{Standing: true}, func(r *fleet.Reply) *fleet.Standing { return r.Standing })
}

// Notices gives each page of the notices after the first so many to apply, which must verify them.
func (l *Link) Notices(ctx context.Context, after int64, apply func([]fleet.Notice) error) error {
	return readNotices(ctx, l.call, after, apply)
}

func readNotices(ctx context.Context, via caller, after int64, apply func([]fleet.Notice) error) error {
	for {
		page, err := ask(ctx, via, fleet.Call{Notices: &fleet.NoticesCall{After: after}}, func(r *fleet.Reply) *fleet.Notices { return r.Notices })
		switch {
		case err != nil:
			return err
		case page.Total < after:
			return &events.Fault{Kind: events.FaultDiverged, Message: fmt.Sprintf(
				"the hub has %d notices, and had %d before: its store has been rolled back", page.Total, after)}
		case page.Total == after:
			return nil
		case len(page.List) == 0:
			return errMalformed
		}
		if err := apply(page.List); err != nil {
			return err
		}
		if after += int64(len(page.List)); after == page.Total {
			return nil
		}
	}
}

// Directory lists the devices that a selector chooses, sorted by name. An agent
// gets those that it is granted. The owner may ask for retired keys too, which
// come before a name's present one.
func (l *Link) Directory(ctx context.Context, devices fleet.Selector, retired bool) ([]fleet.Listing, error) {
	var all []fleet.Listing
	for from := int64(0); ; {
		call := fleet.Call{Directory: &fleet.DirectoryCall{Devices: devices, Retired: retired, From: from}}
		page, err := ask(ctx, l.call, call, func(r *fleet.Reply) *fleet.Listings { return r.Listings })
		if err != nil {
			return nil, err
		}
		if all = append(all, page.List...); page.Next == 0 {
			break
		}
		if page.Next <= from || page.Next > maxListings || len(all) > maxListings {
			return nil, errMalformed
		}
		from = page.Next
	}
	slices.SortStableFunc(all, func(a, b fleet.Listing) int {
		return strings.Compare(a.Card.Enrolment.Body.Name, b.Card.Enrolment.Body.Name)
	})
	return all, nil
}

// Wallet returns an account's balance and latest postings. With no account it is the caller's own.
func (l *Link) Wallet(ctx context.Context, wallet events.Wallet) (*events.Passbook, error) {
	return ask(ctx, l.call, fleet.Call{Wallet: &wallet}, passbook)
}

func passbook(r *fleet.Reply) *events.Passbook { return r.Passbook }

// ReadArchive yields a device's stored frames after a sequence number, in order
// and unchecked, up to where the archive ended when the first page was read.
func (l *Link) ReadArchive(ctx context.Context, device identity.Key, after uint64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var end uint64
		for at := after; end == 0 || at < end; {
			page, err := ask(ctx, l.call, fleet.Call{Read: &fleet.ReadCall{Device: device, After: at}}, func(r *fleet.Reply) *fleet.Page { return r.Page })
			if err == nil && len(page.Frames) == 0 && at < max(end, page.Archive.Seq) {
				err = errMalformed
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if end == 0 {
				end = page.Archive.Seq
			}
			if at >= end {
				return
			}
			for _, frame := range page.Frames[:min(uint64(len(page.Frames)), end-at)] {
				if at++; !yield(frame, nil) {
					return
				}
			}
		}
	}
}

// Status describes the hub, to its owner or one of its nodes.
func (l *Link) Status(ctx context.Context) (*fleet.Status, error) {
	return ask(ctx, l.call, fleet.Call{Status: true}, func(r *fleet.Reply) *fleet.Status { return r.Status })
}

// Report tells the leader that a node is up, and where clients reach it. It returns the leader's last frame.
func (l *Link) Report(ctx context.Context, report fleet.NodeReport) (uint64, error) {
	reply, err := l.call(ctx, fleet.Call{Report: &report})
	if err != nil {
		return 0, err
	}
	return reply.Applied, nil
}
