package audit

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/checks"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections"
	"qalsh/projections/balances"
	"qalsh/projections/merkle"
)

// verifier rebuilds the projections from nothing, and checks each record against them.
type verifier struct {
	Log
	device   identity.Key
	execlog  projections.Execlog
	members  projections.Members
	fleet    fleetLog
	balances *balances.Balances
	tree     merkle.Frontier
	report   events.Report

	state  *projections.State // the live one, or else one that is rebuilt alongside
	covers covers
	queue  checks.Queue

	// These are about the record in hand. earlier is the weight of its request's earlier records.
	at       place
	deferred []func(*checks.Signatures) error
	earlier  int
}

// Verify checks every frame, signature, transcript, payment and anchoring, and that
// the tree which callers are shown is the log's. An error names the first bad entry.
func (l Log) Verify(ctx context.Context) (_ *events.Report, err error) {
	v := &verifier{Log: l, device: l.Key, balances: balances.Restore(balances.Snapshot{OnceByID: true}), report: events.Report{Device: l.Device}}
	if v.state = l.State; v.state == nil {
		if v.state, err = projections.Scratch(); err != nil {
			return nil, err
		}
		defer v.state.Close()
	}
	if err := v.queue.Wait(l.Commits(ctx, false, v.commit)); err != nil {
		return nil, err
	}
	rebuilt := v.tree.Head()
	if served, err := v.state.Tree.At(rebuilt.Size); err != nil || served != rebuilt {
		return nil, fmt.Errorf("the tree that receipts come from is not the log's at size %d: %s", rebuilt.Size, rebuildCache)
	}
	if v.report.Checkpoint, err = v.checkpoint(); err != nil {
		return nil, err
	}
	v.report.Open, v.report.Settling = int64(v.execlog.Open()), v.fleet.unanswered()
	v.report.Unpaid -= v.report.Settling
	return &v.report, v.askAnchors(ctx)
}

func (v *verifier) commit(commit *events.Commit) error {
	v.report.Frames = commit.Last.Seq
	for i := range commit.Records {
		record := &commit.Records[i]
		v.at, v.deferred, v.earlier = place{commit.First, record.Ref.ID}, nil, 0
		err := errors.Join(v.record(record), v.anchorings(record))
		if err == nil && v.State == nil {
			err = v.state.Apply(&events.Commit{First: commit.First, Last: commit.Last, Records: commit.Records[i : i+1]})
		}
		if err != nil {
			return v.at.locate(err)
		}
		if err := v.enqueue(record.Weight()); err != nil {
			return err
		}
	}
	return nil
}

// later sets aside a check that needs no other record, to run on any core.
func (v *verifier) later(check func(*checks.Signatures) error) {
	v.deferred = append(v.deferred, check)
}

func (v *verifier) enqueue(bytes int) error {
	deferred := v.deferred
	if len(deferred) == 0 {
		return nil
	}
	return v.queue.Add(checks.Check{Bytes: bytes + v.earlier, Locate: v.at.locate, Run: func(batch *checks.Signatures) error {
		for _, check := range deferred {
			if err := check(batch); err != nil {
				return err
			}
		}
		return nil
	}})
}

func (v *verifier) record(record *events.Record) error {
	request, err := v.execlog.Apply(record)
	if err != nil {
		return err
	}
	for i := range record.Events {
		e := &record.Events[i]
		v.members.Apply(e)
		if err := v.fleet.apply(e, &v.report); err != nil {
			return err
		}
		if e.Entry != nil {
			if err := v.balances.Apply(e.Entry); err != nil {
				return err
			}
		}
	}
	if request == nil || request.Leaf == nil {
		return nil
	}
	v.tree.Append(request.Leaf.Hash)
	if err := errors.Join(v.transcript(request), v.admission(request, record.Stray), v.payment(request), checkClaim(request, v.device)); err != nil {
		return err
	}
	v.report.Requests++
	v.report.Captured += request.Captured()
	if request.Outcome.Status == events.Refused {
		v.report.Refusals++
	}
	if !request.Paid() {
		v.report.Unpaid++
	}
	return nil
}

func (v *verifier) transcript(request *projections.Request) error {
	if request.Arrival.Request.Ref() != request.Ref {
		return errors.New("it is logged under another id or caller than the one that was signed")
	}
	v.earlier = request.Action().Weight()
	v.later(func(batch *checks.Signatures) error {
		transcript := request.Transcript()
		if transcript.Hash() != request.Leaf.Hash {
			return errors.New("its events do not add up to the transcript that was anchored")
		}
		if !request.Arrival.Request.Commits() {
			return errors.New("its action is not the one that its caller signed")
		}
		return receipt.CheckInBatch(transcript, v.device, batch)
	})
	return nil
}

func (v *verifier) admission(request *projections.Request, stray bool) error {
	if !v.members.EverPinned(request.Ref.Caller) && !v.fleet.everEnrolled(request.Ref.Caller) {
		return errors.New("its caller was never pinned")
	}
	if request.Started && (stray || request.Ruling == nil || !request.Held || request.Parking != nil && request.Approval == nil) {
		return errors.New("it started without passing every stage")
	}
	if stray {
		return nil
	}
	return v.once(request)
}

// once uses the index, which holds one leaf for each id, so that a second run of an id cannot match it.
func (v *verifier) once(request *projections.Request) error {
	check := func(*checks.Signatures) error {
		switch trail, err := v.state.Ended(request.Ref); {
		case err != nil:
			return err
		case trail == nil && v.State != nil:
			return errors.New("the index lacks it: " + rebuildCache)
		case trail != nil && trail.Index != request.Index:
			return fmt.Errorf("its id was honoured more than once: as entries %d and %d", min(trail.Index, request.Index), max(trail.Index, request.Index))
		}
		return nil
	}
	if v.State == nil { // the scratch index is about to take this record
		return check(nil)
	}
	v.later(check)
	return nil
}

var errNoVoucher = errors.New("its hold has no voucher from its caller")

func (v *verifier) payment(request *projections.Request) error {
	hold := request.Hold
	if hold == nil {
		return nil
	}
	key := events.HoldKey{Payer: request.Ref.Caller, Payee: v.device, ID: request.Ref.ID}
	voucher := hold.Voucher
	if voucher == nil || voucher.Body.Key() != key || voucher.Body.Cents < hold.Cents {
		return errNoVoucher
	}
	v.later(func(batch *checks.Signatures) error {
		batch.Expect(key.Payer, voucher.Message(), voucher.Signature, errNoVoucher)
		return nil
	})
	if request.Captured() == 0 {
		return nil
	}
	// The claim's own signature would add nothing: the same key signed the frame that holds it.
	want := events.Claim{Hold: key, Cents: request.Outcome.Cost, Transcript: request.Leaf.Hash}
	if claim := request.Settlement.Claim; claim == nil || claim.Body != want || !request.Paid() {
		return errors.New("what was captured is not the cost in its transcript")
	}
	return nil
}
