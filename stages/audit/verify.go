package audit

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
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
}

// Verify checks every frame, signature, transcript and payment, and that the
// tree which callers are shown is the log's. An error names the first bad entry.
func (l Log) Verify(ctx context.Context) (*events.Report, error) {
	v := &verifier{Log: l, device: l.Key, balances: balances.New(), report: events.Report{Device: l.Device}}
	if err := l.Commits(ctx, false, v.commit); err != nil {
		return nil, err
	}
	rebuilt := v.tree.Head()
	if l.State == nil {
		v.report.Open, v.report.Checkpoint = int64(v.execlog.Open()), l.Checkpoint
		return &v.report, nil
	}
	served, err := l.State.Tree.At(rebuilt.Size)
	if err != nil || served != rebuilt {
		return nil, fmt.Errorf("the tree that receipts come from is not the log's at size %d: stop the daemon and delete the device's cache folder", rebuilt.Size)
	}
	v.report.Open, v.report.Checkpoint = int64(v.execlog.Open()), receipt.SignCheckpoint(l.Secret, rebuilt)
	return &v.report, nil
}

func (v *verifier) commit(commit *events.Commit) error {
	v.report.Frames = commit.Last.Seq
	for i := range commit.Records {
		record := &commit.Records[i]
		if err := v.record(record); err != nil {
			if record.Ref.ID != "" {
				return fmt.Errorf("frame %d, request %s: %w", commit.First, record.Ref.ID, err)
			}
			return fmt.Errorf("frame %d: %w", commit.First, err)
		}
	}
	return nil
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
	transcript := request.Transcript()
	if transcript.Hash() != request.Leaf.Hash {
		return errors.New("its events do not add up to the transcript that was anchored")
	}
	if signed := &request.Arrival.Request; signed.Ref() != request.Ref || !signed.Commits() {
		return errors.New("its action is not the one that its caller signed")
	}
	return receipt.CheckTranscript(transcript, v.device)
}

func (v *verifier) admission(request *projections.Request, stray bool) error {
	if !v.members.EverPinned(request.Ref.Caller) && !v.fleet.everEnrolled(request.Ref.Caller) {
		return errors.New("its caller was never pinned")
	}
	if request.Started && (stray || request.Ruling == nil || !request.Held || request.Parking != nil && request.Approval == nil) {
		return errors.New("it started without passing every stage")
	}
	if stray || v.State == nil {
		return nil
	}
	// The index holds one leaf for each id, so a second run of an id cannot match it.
	trail, err := v.State.Ended(request.Ref)
	if err == nil && (trail == nil || trail.Index != request.Index) {
		return errors.New("its id was honoured more than once")
	}
	return err
}

func (v *verifier) payment(request *projections.Request) error {
	hold := request.Hold
	if hold == nil {
		return nil
	}
	key := events.HoldKey{Payer: request.Ref.Caller, Payee: v.device, ID: request.Ref.ID}
	if voucher := hold.Voucher; voucher == nil || voucher.Body.Key() != key || voucher.Body.Cents < hold.Cents || !voucher.SignedBy(key.Payer) {
		return errors.New("its hold has no voucher from its caller")
	}
	if request.Captured() == 0 {
		return nil
	}
	want := events.Claim{Hold: key, Cents: request.Outcome.Cost, Transcript: request.Leaf.Hash}
	if claim := request.Settlement.Claim; claim == nil || claim.Body != want || !request.Paid() || !claim.SignedBy(v.device) {
		return errors.New("what was captured is not the cost in its transcript")
	}
	return nil
}
