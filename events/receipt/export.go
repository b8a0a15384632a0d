package receipt

import (
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/checks"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// Leaves are in the order in which requests ended. So a transcript that ended
// before a period shows that all before it did too, and one that arrived after
// the period shows that all after it ended later. An export may withhold leaves
// only beyond those two.

// Precedes reports whether a transcript shows that it ended before a period.
// One that was turned away after a wait, or lost in a crash, does not say when it ended.
func Precedes(t *events.Transcript, period events.Period) bool {
	waited := t.Status == events.Refused && t.Refusal != nil && (t.Refusal.Stage == events.StageHold || t.Refusal.Stage == events.StageRun)
	began := t.Received
	if t.Approval != nil {
		began = max(began, t.Approval.At)
	}
	return period.Since != 0 && !waited && t.Status != events.Unknown && began < period.Since &&
		t.Duration < events.Millis((period.Since-began)/1000)
}

// Follows reports whether a request arrived after a period.
func Follows(received events.Time, period events.Period) bool {
	return period.Until != 0 && received >= period.Until
}

// Exported is what an export proves of one device.
type Exported struct {
	// Device is the name in its last transcript, if it has any.
	Device string       `json:"device"`
	Key    identity.Key `json:"device_key"`
	events.Period
	// These count the transcripts that arrived in the period, and Outside the others.
	Requests int64 `json:"requests"`
	Refusals int64 `json:"refusals"`
	Cents    int64 `json:"cost_cents"`
	Outside  int64 `json:"outside_period"`
	// The entries from First up to, and not including, End are all there, and Late more after them.
	First int64 `json:"first_index"`
	End   int64 `json:"end_index"`
	Late  int64 `json:"late"`
	// Closed says that a transcript from after the period shows where it ends. Otherwise the checkpoint does.
	Closed   bool  `json:"closed"`
	TreeSize int64 `json:"tree_size"`
	// Anchors are the anchorings that cover every request of the period, and the entry that closes it.
	Anchors []events.Anchoring `json:"-"`
}

// section checks one device's lines, in order.
type section struct {
	Exported
	leaves     Span
	shown      bool
	anchorings int
	sealed     bool
}

// add checks what needs the lines before, and returns the rest of the check. hash is that of its transcript.
func (s *section) add(line *events.ExportLine, hash events.Hash) (rest func(*checks.Signatures) error, err error) {
	switch {
	case line.Transcript != nil:
		return s.transcript(line.Transcript, hash)
	case line.Withheld != nil:
		if s.shown && !s.Closed {
			return nil, fmt.Errorf("entry %d is withheld, and nothing shows that the period has ended", s.leaves.End)
		}
		return nil, s.leaves.add(*line.Withheld)
	case line.Anchor != nil:
		if s.anchorings++; s.anchorings > MaxAnchors {
			return nil, fmt.Errorf("a device has at most %d anchors", MaxAnchors)
		}
		s.Anchors = append(s.Anchors, *line.Anchor)
		if err := s.agrees(OpenAnchoring(line.Anchor, s.Key)); err != nil {
			return nil, fmt.Errorf("anchor %s: %w", text.Quote(text.Clip(line.Anchor.Name, MaxNameBytes)), err)
		}
		return nil, nil
	case !s.shown && s.leaves.End > 0:
		return nil, errors.New("every entry is withheld, so nothing shows where the period lies")
	}
	s.sealed, s.TreeSize = true, s.leaves.End
	return nil, s.agrees(OpenCheckpoint(line.Checkpoint, s.Key))
}

func (s *section) agrees(signed events.Tree, err error) error {
	switch {
	case err != nil:
		return err
	case signed.Size != s.leaves.End:
		return fmt.Errorf("the device signed %d entries and the export accounts for %d: some were dropped or added", signed.Size, s.leaves.End)
	case signed != s.leaves.head():
		return fmt.Errorf("these are not the %d entries that the device signed: they were altered or reordered, or are from a fork", signed.Size)
	}
	return nil
}

func (s *section) transcript(t *events.Transcript, hash events.Hash) (rest func(*checks.Signatures) error, err error) {
	if !s.shown {
		if s.shown, s.First = true, s.leaves.End; s.First > 0 && !Precedes(t, s.Period) {
			return nil, fmt.Errorf("the entries before %d are withheld, and that one does not show that they ended before the period", s.First)
		}
	}
	if s.leaves.End >= maxTreeSize {
		return nil, checkSize(events.Tree{Size: s.leaves.End + 1})
	}
	s.leaves.AddLeaf(hash)
	// Whoever can make up the entry that closes the period can drop all between it and an earlier anchoring.
	if !s.Closed || s.Holds(t.Received) {
		s.Anchors = nil
	}
	if s.Device = t.DeviceName; s.Closed {
		s.Late++
	} else {
		s.End, s.Closed = s.leaves.End, Follows(t.Received, s.Period)
	}
	if s.Holds(t.Received) {
		s.Requests, s.Cents = s.Requests+1, s.Cents+t.Cost
		if t.Status == events.Refused {
			s.Refusals++
		}
	} else {
		s.Outside++
	}
	key := s.Key
	return func(batch *checks.Signatures) error { return CheckInBatch(t, key, batch) }, nil
}
