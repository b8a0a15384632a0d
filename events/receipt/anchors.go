package receipt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

const (
	// MaxAnchors bounds the anchorings of one receipt, and those that it awaits.
	MaxAnchors = 32
	// MaxNameBytes bounds an anchor's name.
	MaxNameBytes = 200
	// MaxReasonBytes bounds why an anchor is awaited.
	MaxReasonBytes = 1000

	txDigits = 64
)

// OpenAnchoring checks all of an anchoring that can be checked offline, and returns the tree
// that it covers. Anyone can make a witness's key, and nothing here shows that a transaction exists.
func OpenAnchoring(a *events.Anchoring, device identity.Key) (events.Tree, error) {
	tree, err := OpenCheckpoint(a.Checkpoint, device)
	if err != nil {
		return events.Tree{}, err
	}
	return tree, checkParty(a)
}

func checkParty(a *events.Anchoring) error {
	switch {
	case !isName(a.Name):
		return errors.New("its name is not plain text")
	case (a.Witness == "") == (a.Chain == nil):
		return errors.New("it must name either a witness or a transaction")
	case a.Chain != nil:
		digits, ok := strings.CutPrefix(a.Chain.Tx, "0x")
		if !ok || len(digits) != txDigits || strings.Trim(digits, "0123456789abcdef") != "" {
			return fmt.Errorf("its transaction is not 0x and %d hex digits", txDigits)
		}
		return nil
	}
	witness, err := ParseWitness(a.Witness)
	if err == nil {
		_, err = witness.Cosigned(a.Checkpoint)
	}
	return err
}

// checkAnchors verifies a receipt's anchorings, and fills in result.Anchor.
func checkAnchors(r *events.Receipt, device identity.Key, own events.Tree, result *events.Result) error {
	if len(r.Anchors) > MaxAnchors || len(r.Awaited) > MaxAnchors {
		return fmt.Errorf("a receipt has at most %d anchors", MaxAnchors)
	}
	anchor := result.Anchor
	for i := range r.Anchors {
		a := &r.Anchors[i]
		if err := checkCovers(a, r, device, own, *result.Transcript); err != nil {
			return fmt.Errorf("anchor %s: %w", text.Quote(text.Clip(a.Name, MaxNameBytes)), err)
		}
		anchor.Add(a)
	}
	for _, awaited := range r.Awaited {
		known := awaited.State == events.AnchorPending || awaited.State == events.AnchorFailed
		if !known || !isName(awaited.Name) || len(awaited.Reason) > MaxReasonBytes || strings.Contains(awaited.Reason, "\n") || !text.IsSanitised(awaited.Reason) {
			return errors.New("an awaited anchor must be pending or failed, with a name and a reason in plain text")
		}
		await(anchor, awaited)
	}
	return nil
}

func await(anchor *events.Anchor, awaited events.Awaited) {
	anchor.Awaited = append(anchor.Awaited, awaited)
	if anchor.State != events.AnchorFailed {
		anchor.State = awaited.State
	}
}

func checkCovers(a *events.Anchoring, r *events.Receipt, device identity.Key, own events.Tree, transcript events.Hash) (err error) {
	tree := own
	// The usual anchoring adds one line to the receipt's own checkpoint, whose signature need not be checked twice.
	if added, same := strings.CutPrefix(a.Checkpoint, r.Checkpoint); same && (added == "" || a.Witness != "" && isSignatureLine(added)) {
		err = checkParty(a)
	} else {
		tree, err = OpenAnchoring(a, device)
	}
	switch {
	case err != nil:
		return err
	case tree == own && len(a.Inclusion) == 0, includes(tree, r.Index, transcript, a.Inclusion):
		return nil
	}
	return fmt.Errorf("the transcript is not entry %d of the %d that it covers", r.Index, tree.Size)
}

func isSignatureLine(s string) bool {
	return strings.HasPrefix(s, "— ") && strings.Index(s, "\n") == len(s)-1 && len(s) <= maxCheckpointBytes && text.IsSanitised(s)
}

// Trust marks the cosigners that the user has pinned or named, and returns those that have not cosigned.
func Trust(anchor *events.Anchor, vkeys ...string) (missing []string) {
	for _, vkey := range vkeys {
		switch {
		case !slices.Contains(anchor.Cosigners, vkey):
			missing = append(missing, vkey)
		case !slices.Contains(anchor.Trusted, vkey):
			anchor.Trusted = append(anchor.Trusted, vkey)
		}
	}
	return missing
}

// Expect is Trust for a cosigner, such as a hub, that every receipt of a device
// should have. Without it the state is failed, whatever the device says.
func Expect(anchor *events.Anchor, vkey string) {
	if len(Trust(anchor, vkey)) == 0 {
		return
	}
	name, _, _ := strings.Cut(vkey, "+")
	explained := slices.ContainsFunc(anchor.Awaited, func(a events.Awaited) bool {
		return a.Name == name && a.State == events.AnchorFailed && a.Reason != ""
	})
	if !explained {
		await(anchor, events.Awaited{Name: name, State: events.AnchorFailed, Reason: "the receipt lacks its cosignature"})
	}
}
