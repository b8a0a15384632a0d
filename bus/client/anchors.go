package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"qalsh/events"
	"qalsh/events/receipt"
)

// ErrNotCosigned means that a receipt is sound, and lacks a cosignature that the agent demands.
var ErrNotCosigned = errors.New("a demanded cosigner has not cosigned")

func checkCosigner(vkey string) error {
	_, err := receipt.ParseWitness(vkey)
	return err
}

// demand makes cosigners those of the settings and those given.
func (c *Client) demand(given []string) error {
	for _, vkey := range given {
		if err := checkCosigner(vkey); err != nil {
			return err
		}
	}
	c.cosigners = slices.Concat(c.settings.Cosigners, given)
	return nil
}

// judgeAnchors marks the cosigners that the agent trusts, and notes each anchor that is in trouble.
func (c *Client) judgeAnchors(result *events.Result) {
	receipt.Trust(result.Anchor, c.cosigners...)
	for _, warning := range result.Anchor.Warnings() {
		note(result, "%s", warning)
	}
}

// checkCosigned is the last check before a result is shown. Its error holds none of the output.
func (c *Client) checkCosigned(result *events.Result) error {
	missing := receipt.Trust(result.Anchor, c.cosigners...)
	if len(missing) == 0 {
		return nil
	}
	fate := fmt.Sprintf("the command has run (request %s, cost %d¢)", result.ID, result.Cost)
	if result.Status == events.Refused {
		fate = fmt.Sprintf("%s says that it refused request %s", result.Device, result.ID)
	}
	var causes strings.Builder
	for _, awaited := range result.Anchor.Awaited {
		fmt.Fprintf(&causes, " (%s is %s)", awaited.Name, strings.TrimSuffix(string(awaited.State)+": "+awaited.Reason, ": "))
	}
	return explain(ErrNotCosigned, "%s, but its result is not shown: the receipt lacks the cosignature of %s%s. Once it has that, `qalsh job wait %s %s` shows the result",
		fate, strings.Join(missing, " and "), &causes, result.Device, result.ID)
}

// UpdateReceipt asks a stored receipt's device for the anchors that have covered it since, and
// stores and returns the receipt with them. It is stored itself if there is nothing new.
func (c *Client) UpdateReceipt(ctx context.Context, stored *Receipt) (*Receipt, error) {
	if reusedID(&stored.Result.Outcome) {
		return stored, nil // on the device, its id finds another request
	}
	fresh, err := c.fetchReceipt(ctx, stored.Result.Device, expectation{id: stored.Result.ID, unstored: true})
	if err != nil {
		return nil, err
	}
	if *fresh.Result.Transcript != *stored.Result.Transcript || fresh.Index != stored.Index {
		return nil, explain(ErrDiverged, "%s now has another account of request %s: keep this receipt", stored.Result.Device, stored.Result.ID)
	}
	merged := &Receipt{Receipt: withAnchorsOf(stored.Receipt, &fresh.Receipt), DeviceKey: stored.DeviceKey}
	line := merged.JSON()
	if bytes.Equal(line, stored.JSON()) {
		return stored, nil
	}
	if merged, err = c.parseReceipt(line); err != nil {
		return nil, err
	}
	return merged, c.receipts.Append(time.Now(), append(line, '\n'))
}

// withAnchorsOf keeps r's own anchorings, which are the earliest, even if the device has dropped their
// anchors. The exception is a transaction that the device has replaced, as it does after a reorganisation.
func withAnchorsOf(r events.Receipt, fresh *events.Receipt) events.Receipt {
	r.Anchors = slices.DeleteFunc(slices.Clone(r.Anchors), func(old events.Anchoring) bool {
		return old.Chain != nil && (slices.ContainsFunc(fresh.Awaited, func(a events.Awaited) bool { return a.Name == old.Name }) ||
			slices.ContainsFunc(fresh.Anchors, func(a events.Anchoring) bool { return a.Name == old.Name && a.Chain != nil && *a.Chain != *old.Chain }))
	})
	for _, a := range fresh.Anchors {
		if slices.ContainsFunc(r.Anchors, func(old events.Anchoring) bool { return old.Name == a.Name && old.Witness == a.Witness }) {
			continue
		}
		if strings.HasPrefix(a.Checkpoint, fresh.Checkpoint) && fresh.Checkpoint != r.Checkpoint {
			a.Inclusion = fresh.Inclusion
		}
		r.Anchors = append(r.Anchors, a)
	}
	r.Awaited = slices.DeleteFunc(slices.Clone(fresh.Awaited), func(a events.Awaited) bool {
		return slices.ContainsFunc(r.Anchors, func(has events.Anchoring) bool { return has.Name == a.Name })
	})
	return r
}
