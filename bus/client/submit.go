package client

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
)

// maxQuotes is how many prices one request may be offered.
const maxQuotes = 4

// submission is a signed request, and what has been agreed and sent for it.
type submission struct {
	*task
	client  *Client
	link    *link
	request *events.Request
	voucher *events.Signed[events.Voucher]
	maxCost int64
	share   *share
	// sent says that a voucher may have reached the device.
	sent   bool
	doubt  bool
	parked events.Time // the end of the wait that OnWait was last told of
}

func (c *Client) submit(ctx context.Context, l *link, t *task) (*events.Result, error) {
	s := &submission{task: t, client: c, link: l, share: t.budget.share(ctx)}
	result, err := s.see(ctx)
	s.share.settle(s.voucher != nil, result)
	if err == nil {
		return result, nil
	}
	if s.voucher != nil && !s.sent && s.fresh {
		// A voucher that has left counts until a receipt says otherwise; this one has not.
		_, released := c.spending.Settle(events.Now(), s.voucher.Body.Key(), 0)
		err = errors.Join(err, released)
	}
	switch {
	case !s.doubt:
		return nil, err
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		if result, err = s.cancel(ctx); err == nil {
			return result, nil
		}
		if !errors.Is(err, ErrNotCosigned) {
			err = fmt.Errorf("it could not be cancelled: %w", err)
		}
	case errors.Is(err, errLocalCopy):
		_, _ = s.cancel(ctx) // only to keep the receipt: leaving has stopped the copy
	}
	return nil, t.failure(err, true)
}

// see takes the request to its end, through as many quotes as that needs.
func (s *submission) see(ctx context.Context) (*events.Result, error) {
	ceiling := s.client.settings.Ceiling(s.MaxCents)
	var confirmed *events.Offer
	if s.Confirm != nil {
		// Before the request is stamped, since a person may take longer than a device's clock allows.
		offer, err := s.client.askQuote(ctx, s.link, &s.Action)
		if err != nil {
			return nil, err
		}
		if offer.Quote.Body.Price.Quoted() <= ceiling { // else the device refuses it, with a receipt
			if err := s.confirm(offer); err != nil {
				return nil, err
			}
			confirmed = offer
		}
	}
	s.request = events.NewRequest(s.client.secret, s.link.key(), s.ID, events.Now(), ceiling, s.Action)
	if confirmed != nil && s.fresh {
		if err := s.pay(&confirmed.Quote.Body); err != nil {
			return nil, err
		}
	} else if s.Confirm == nil && s.fresh {
		s.payRemembered()
	}

	for range maxQuotes {
		r, err := s.send(ctx)
		if err != nil {
			return nil, err
		}
		if r.Quote == nil || r.Answer != nil {
			return s.conclude(ctx, r)
		}
		if err := s.accept(r.Quote, confirmed); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s changed its price %d times for one request", s.Device, maxQuotes)
}

func (s *submission) header() *events.Header { return &s.request.Header.Body }

// send submits the request as it stands, and returns the last reply.
func (s *submission) send(ctx context.Context) (*reply, error) {
	var last *reply
	e := &errand{deadline: after(min(s.Action.Timeout, events.MillisOf(events.MaxTimeLimit)).Duration()), once: s.transfer != nil, doubt: s.doubt}
	e.call = func() (*events.Call, error) {
		seen, err := s.link.seen.Load()
		s.sent = s.sent || err == nil && s.voucher != nil
		return &events.Call{Submit: &events.Submit{Request: *s.request, Voucher: s.voucher, Seen: seen}}, err
	}
	e.each = func(x *exchange, r *reply) error {
		switch {
		case r.Refusal != nil && r.Refusal.Code == events.CodeRate && e.doubt:
			// This says nothing about the attempt that was lost.
			return s.link.faulted(&events.Fault{Kind: events.FaultRetry, Message: r.Refusal.Message})
		case !r.More:
			last = r
			return nil
		case r.Job != nil:
			return s.waits(e, r.Job)
		case s.transfer != nil:
			return s.transfer.take(x, r)
		}
		return s.link.unexpected()
	}
	err := s.link.run(ctx, e)
	s.doubt = e.doubt
	return last, err
}

func (s *submission) waits(e *errand, job *events.Job) error {
	if job.ID != s.ID || !unfinished(job.Status) {
		return s.link.unexpected()
	}
	if job.Status == events.Pending {
		e.deadline = after(0) // its clock starts only once it is approved
		if s.OnWait != nil && (job.Until != s.parked || job.Until == 0) {
			s.OnWait(*job)
		}
		s.parked = job.Until
	}
	return nil
}

func (s *submission) conclude(ctx context.Context, r *reply) (*events.Result, error) {
	switch {
	case r.Answer != nil:
		return s.answered(ctx, r)
	case r.Refusal != nil && r.Refusal.Code == events.CodeRate:
		return nil, r.refused()
	case r.Refusal != nil:
		return nil, s.link.untrusted("it refused the request without a receipt")
	case r.Job != nil && s.Action.Async && r.Job.ID == s.ID && unfinished(r.Job.Status):
		return s.result(r.Job.Status), nil
	}
	return nil, s.link.unexpected()
}

func (s *submission) answered(ctx context.Context, r *reply) (*events.Result, error) {
	verified, err := s.client.verify(ctx, s.link, r, expectation{id: s.ID, header: &s.request.Header, fresh: s.fresh, maxCost: s.maxCost})
	if err != nil {
		return nil, err
	}
	s.client.quotes.review(s.header(), verified.Transcript.Price)
	if err := s.client.checkCosigned(verified.Result); err != nil {
		return nil, err
	}
	if s.transfer != nil && succeeded(verified.Result) {
		err = s.transfer.check(s.link, verified.Result)
	}
	return verified.Result, err
}

// cancel stops a request that the device may have.
func (s *submission) cancel(ctx context.Context) (*events.Result, error) {
	ctx = context.WithoutCancel(ctx)
	r, err := s.client.cancel(ctx, s.link, s.ID)
	switch {
	case errors.Is(err, ErrNotFound):
		return s.cancelledUnseen(), nil
	case err != nil:
		return nil, err
	}
	return s.answered(ctx, r)
}
