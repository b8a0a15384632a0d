package client

import (
	"context"
	"errors"
	"sync"

	"qalsh/bus/client/internal/store"
	"qalsh/events"
	"qalsh/events/identity"
)

// Quote asks for an action's verdict and price, and runs nothing. The offer's
// signature has been verified. A refusal is a *RefusedError.
func (c *Client) Quote(ctx context.Context, device string, action events.Action) (*events.Offer, error) {
	l, _, err := c.seek(ctx, device, action.Tool())
	if err != nil {
		return nil, err
	}
	if err := c.openForQuote(ctx, l, action.Chat); err != nil {
		return nil, err
	}
	if err := c.sending(ctx, &Sending{Device: l.pin.Device, Quote: true}, &action); err != nil {
		return nil, err
	}
	return c.askQuote(ctx, l, &action)
}

func (c *Client) askQuote(ctx context.Context, l *link, action *events.Action) (*events.Offer, error) {
	timeout := queryTimeout
	if action.Timeout > 0 {
		timeout = min(action.Timeout, events.MillisOf(timeout)).Duration()
	}
	r, err := l.ask(ctx, &events.Call{Quote: action}, timeout)
	if err != nil {
		return nil, err
	}
	if r.Quote == nil {
		return nil, l.unexpected()
	}
	return r.Quote, c.checkOffer(l, r.Quote, events.HashOf(action.Shown()))
}

func (c *Client) checkOffer(l *link, offer *events.Offer, shown events.Hash) error {
	quote := &offer.Quote.Body
	longest := events.MillisOf(events.MaxTimeLimit)
	switch {
	case !offer.Quote.SignedBy(l.key()):
		return l.untrusted("its quote is not signed by the pinned key")
	case quote.Device != l.key() || quote.Caller != c.secret.SignKey() || quote.Shown != shown:
		return l.untrusted("its quote is for another device, caller or command")
	case min(quote.Price.Flat, quote.Price.PerSecond) < 0, min(quote.Price.Limit, quote.Wait) < 0, max(quote.Price.Limit, quote.Wait) > longest:
		return l.untrusted("its quote has an impossible price or time")
	}
	return nil
}

// accept answers the quote with which a device met a Submit.
func (s *submission) accept(offer, confirmed *events.Offer) error {
	quote := &offer.Quote.Body
	if err := s.client.checkOffer(s.link, offer, s.header().Shown); err != nil {
		return err
	}
	if err := checkCeiling(quote.Price.Quoted(), s.header().MaxCents); err != nil {
		return err
	}
	if s.Confirm != nil && (confirmed == nil || confirmed.Quote.Body != *quote) {
		if err := s.confirm(offer); err != nil {
			return err
		}
	}
	s.client.quotes.remember(quote)
	return s.pay(quote)
}

func checkCeiling(price, ceiling int64) error {
	if price > ceiling {
		return refuse(events.StageQuote, events.CodeOverCeiling, "it may cost %d cents, and the ceiling is %d", price, ceiling)
	}
	return nil
}

func (s *submission) confirm(offer *events.Offer) error {
	shown := *offer // Confirm cannot change what is signed for
	if !s.Confirm(&shown) {
		return refuse(events.StageQuote, CodeDeclined, "the quote of %d cents was declined", offer.Quote.Body.Price.Quoted())
	}
	return nil
}

// pay signs the voucher for a quote, if the day has room for it.
func (s *submission) pay(quote *events.Quote) error {
	price := quote.Price.Quoted()
	if price == 0 {
		return nil
	}
	voucher := quote.Voucher(s.header())
	if s.share != nil {
		voucher.Cents = price // a margin would take room from the other devices
		if err := s.share.promise(price); err != nil {
			return err
		}
	}
	dailyCap := s.client.settings.DailyCapCents
	promise := store.Promise{Voucher: voucher, Least: price, Until: voucher.Deadline.Add(quote.Price.Limit.Duration() + events.HoldGrace)}
	cents, err := s.client.spending.Reserve(events.Now(), promise, dailyCap)
	if over, ok := errors.AsType[*store.OverCap](err); ok {
		return refuse(events.StageHold, events.CodeDailyCap, "it may cost %d cents, and agent %s has spent or promised %d of its own daily cap of %d: "+
			"the count starts again at midnight UTC", price, s.client.agent, over.Used, *dailyCap)
	}
	if err != nil {
		return err
	}
	voucher.Cents = cents
	signed := events.Sign(s.client.secret, voucher)
	s.voucher, s.maxCost = &signed, max(s.maxCost, price)
	return nil
}

// payRemembered saves a round trip where it can. Where it cannot, the device is asked for a quote.
func (s *submission) payRemembered() {
	quote, ok := s.client.quotes.recall(s.header())
	if ok && quote.Price.Quoted() <= s.header().MaxCents && s.pay(&quote) == nil && s.voucher != nil {
		// The price may have risen since, and the device takes any that the voucher covers.
		s.maxCost = s.voucher.Body.Cents
	}
}

// maxRemembered bounds the quotes that a client keeps.
const maxRemembered = 1024

type quoteKey struct {
	device identity.Key
	shown  events.Hash
}

// quoteMemory holds the last quote for each command.
type quoteMemory struct {
	mu     sync.Mutex
	quotes map[quoteKey]events.Quote
}

func (m *quoteMemory) remember(quote *events.Quote) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.quotes == nil || len(m.quotes) >= maxRemembered {
		m.quotes = map[quoteKey]events.Quote{}
	}
	m.quotes[quoteKey{quote.Device, quote.Shown}] = *quote
}

func (m *quoteMemory) recall(header *events.Header) (events.Quote, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	quote, ok := m.quotes[quoteKey{header.Device, header.Shown}]
	return quote, ok
}

// review forgets a quote that a receipt shows to be out of date.
func (m *quoteMemory) review(header *events.Header, price events.Price) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if key := (quoteKey{header.Device, header.Shown}); m.quotes[key].Price != price {
		delete(m.quotes, key)
	}
}
