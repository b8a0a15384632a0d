package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"qalsh/events"
	"qalsh/events/receipt"
)

// expectation is what the client knows of the request that an answer must be about.
type expectation struct {
	id string
	// header is what this call signed; nil when a request is asked about by its id.
	header *events.Signed[events.Header]
	// fresh says that the id has never been used, so no other header can have it.
	fresh bool
	// maxCost is the most that was agreed to under header.
	maxCost int64
	// unstored is for a receipt that has been stored and counted before.
	unstored bool
}

// verify checks an answer, counts its cost, stores its receipt, and only then presents it.
func (c *Client) verify(ctx context.Context, l *link, r *reply, want expectation) (*Receipt, error) {
	if r.Answer == nil {
		return nil, l.unexpected()
	}
	if r.logErr != nil {
		return nil, r.logErr
	}
	signed := &r.Answer.Receipt
	t := &signed.Transcript
	result, err := receipt.ResultIn(signed, l.key(), r.tree, want.header)
	if err != nil {
		return nil, l.untrusted("%v", err)
	}
	if err := c.checkSubject(l, t, want); err != nil {
		return nil, l.untrusted("%v", err)
	}
	// The request has ended, so its caller's giving up no longer changes anything.
	if err := l.proveLog(context.WithoutCancel(ctx), r); err != nil {
		return nil, err
	}

	verified := &Receipt{Receipt: *signed, DeviceKey: l.key(), Result: result}
	l.expectWitness(result)
	c.judgeAnchors(result)
	verified.Result.Replayed = r.Answer.Replayed || want.header != nil && want.header.Body != t.Request.Body
	if want.unstored {
		return verified, nil
	}
	// The result has been paid for, so a full disk here must not cost the caller it.
	if err := c.receipts.Append(time.Now(), append(verified.JSON(), '\n')); err != nil {
		note(verified.Result, "the receipt was verified but could not be stored: %v", err)
	}
	// An overcharge is checked last, so that its proof is kept.
	return verified, c.countCost(l, verified.Result, t, want)
}

func (c *Client) checkSubject(l *link, t *events.Transcript, want expectation) error {
	header := &t.Request.Body
	ours := want.header != nil && want.header.Body == *header
	switch {
	case !c.signedAs(header.Caller):
		return errors.New("its receipt is for another caller")
	case header.Device != l.key() || t.DeviceName != l.pin.Device:
		return errors.New("its receipt is for another device")
	case header.ID != want.id:
		return fmt.Errorf("its receipt is for request %.128q", header.ID)
	case want.header != nil && header.Shown != want.header.Body.Shown:
		return errors.New("its receipt is for another command")
	case !ours && (want.fresh || reusedID(&t.Outcome)):
		return errors.New("its receipt is for another request with the same id")
	}
	return nil
}

func reusedID(o *events.Outcome) bool {
	return o.Refusal != nil && o.Refusal.Code == events.CodeIDReused
}

func (c *Client) countCost(l *link, result *events.Result, t *events.Transcript, want expectation) error {
	header := &t.Request.Body
	ours := want.header != nil && want.header.Body == *header
	if ours && t.Cost > want.maxCost {
		return l.untrusted("it charged %d cents where %d were agreed; `qalsh receipt %s` is the proof", t.Cost, want.maxCost, header.ID)
	}
	// Any voucher for a reused id belongs to the request that has it.
	if reusedID(&t.Outcome) || want.fresh && want.maxCost == 0 {
		return nil
	}
	signed, err := c.spending.Settle(events.Now(), events.HoldKey{Payee: l.key(), ID: header.ID}, t.Cost)
	if err != nil {
		note(result, "its whole voucher still counts against the daily cap: %v", err)
	}
	if signed > 0 && t.Cost > signed {
		return l.untrusted("it charged %d cents against a voucher for %d; `qalsh receipt %s` is the proof", t.Cost, signed, header.ID)
	}
	return nil
}

// note adds the client's own remark to a result, leaving the receipt's notes as they are.
func note(result *events.Result, format string, args ...any) {
	result.Notes = append(result.Notes[:len(result.Notes):len(result.Notes)], foreign(fmt.Sprintf(format, args...)))
}

// checkJob refuses a job whose id or status could not be shown as they are.
func (l *link) checkJob(job *events.Job) error {
	switch job.Status {
	case events.Running, events.Pending, events.Exited, events.Signalled, events.TimedOut,
		events.OutputCap, events.Refused, events.Stopped, events.Cancelled, events.Unknown:
		if events.CheckID(job.ID) == nil {
			return nil
		}
	}
	return l.untrusted("it describes a job with id %.128q and status %.20q", job.ID, job.Status)
}

func unfinished(status events.Status) bool {
	return status == events.Running || status == events.Pending
}
