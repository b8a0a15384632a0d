package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"qalsh/bus/client/internal/store"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

// Receipt is a verified receipt. No middleware has touched it.
type Receipt struct {
	events.Receipt
	// DeviceKey signed it. The agent's own signature in the receipt names that key.
	DeviceKey identity.Key
	Result    *events.Result
}

// JSON is the receipt in its file format: one line, with no newline.
func (r *Receipt) JSON() []byte { return receipt.Marshal(&r.Receipt, r.DeviceKey) }

// Receipt returns the latest stored receipt for an id, or ErrNotFound. The
// refusal of a reused id is returned only if the request that has the id is not stored.
func (c *Client) Receipt(id string) (*Receipt, error) { return c.ReceiptFrom("", id) }

// ReceiptFrom is Receipt among those of one device, for an id that a fan-out sent to many. "" is any device.
func (c *Client) ReceiptFrom(device, id string) (*Receipt, error) {
	if err := events.CheckID(id); err != nil {
		return nil, err
	}
	paths, err := c.receipts.Files()
	if err != nil {
		return nil, err
	}
	var found *Receipt
	for _, path := range slices.Backward(paths) {
		for r, err := range c.readReceipts(path, []byte(`{"req_id":"`+id+`"`)) {
			if err != nil {
				return nil, err
			}
			if (device == "" || r.Result.Device == device) && (found == nil || !reusedID(&r.Result.Outcome)) {
				found = r
			}
		}
		if found != nil && !reusedID(&found.Result.Outcome) {
			break
		}
	}
	if found == nil {
		return nil, explain(ErrNotFound, "agent %s has no receipt for %s: `qalsh audit` lists those that it has", c.agent, id)
	}
	return found, nil
}

// FetchReceipt asks a device for the receipt of a request that has ended, and stores it.
func (c *Client) FetchReceipt(ctx context.Context, device, id string) (*Receipt, error) {
	return c.fetchReceipt(ctx, device, expectation{id: id})
}

func (c *Client) fetchReceipt(ctx context.Context, device string, want expectation) (*Receipt, error) {
	id := want.id
	l, err := c.reachJob(device, id)
	if err != nil {
		return nil, err
	}
	var last *reply
	err = l.run(ctx, &errand{call: l.jobCall(events.JobWait, id), deadline: after(queryTimeout), each: func(_ *exchange, r *reply) error {
		if last = r; r.More {
			return fmt.Errorf("request %s has not ended, so it has no receipt yet: `qalsh job wait %s %s` waits for it", id, l.pin.Device, id)
		}
		return r.refused()
	}})
	if err != nil {
		return nil, err
	}
	verified, err := c.verify(ctx, l, last, want)
	if err != nil {
		return nil, err
	}
	return verified, nil
}

// Receipts yields each stored receipt once, oldest first, verifying it again. A
// damaged one yields an error that names its file and line, and the rest follow.
func (c *Client) Receipts() iter.Seq2[*Receipt, error] {
	return func(yield func(*Receipt, error) bool) {
		seen := map[events.Hash]bool{}
		for r, err := range c.allReceipts() {
			if err == nil {
				if seen[*r.Result.Transcript] {
					continue
				}
				seen[*r.Result.Transcript] = true
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (c *Client) allReceipts() iter.Seq2[*Receipt, error] {
	return func(yield func(*Receipt, error) bool) {
		paths, err := c.receipts.Files()
		if err != nil {
			yield(nil, err)
		}
		for _, path := range paths {
			for r, err := range c.readReceipts(path, nil) {
				if !yield(r, err) {
					return
				}
			}
		}
	}
}

// readReceipts verifies the lines of a file that start with prefix.
func (c *Client) readReceipts(path string, prefix []byte) iter.Seq2[*Receipt, error] {
	return func(yield func(*Receipt, error) bool) {
		for line, err := range store.Lines(path) {
			var r *Receipt
			if err == nil {
				whole := bytes.Trim(line.Text, "\x00") // a power cut can leave zeros
				if !bytes.HasPrefix(whole, prefix) {
					continue
				}
				if r, err = c.parseReceipt(whole); err != nil {
					if torn(whole) {
						continue
					}
					err = fmt.Errorf("%s, line %d: %s", line.Path, line.Number, describe(err))
				}
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

// torn reports whether a line is the start of a JSON value, and no more.
func torn(line []byte) bool {
	err := json.NewDecoder(bytes.NewReader(line)).Decode(new(json.RawMessage))
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func (c *Client) parseReceipt(line []byte) (*Receipt, error) {
	parsed, device, err := receipt.Parse(line)
	if err != nil {
		return nil, err
	}
	result, err := receipt.Verify(parsed, device)
	if err != nil {
		return nil, err
	}
	if header := &parsed.Transcript.Request.Body; !c.signedAs(header.Caller) || header.Device != device {
		return nil, fmt.Errorf("it is not a receipt for a request that agent %s made of its signer", c.agent)
	}
	if l, err := c.link(result.Device); err == nil && l.key() == device {
		l.expectWitness(result)
	}
	receipt.Trust(result.Anchor, c.cosigners...)
	return &Receipt{Receipt: *parsed, DeviceKey: device, Result: result}, nil
}

// ReceiptReport is what VerifyReceipts found in order for one device.
type ReceiptReport struct {
	Device string `json:"device"`
	ID     string `json:"id"` // its key's fingerprint
	// Pinned is false for a key that has been forgotten or replaced since.
	Pinned   bool  `json:"pinned"`
	Receipts int64 `json:"receipts"`
	Refusals int64 `json:"refusals"`
	Cents    int64 `json:"cost_cents"`
	TreeSize int64 `json:"tree_size"`
}

// VerifyReceipts verifies every stored receipt, offline, and reports by device.
// If a device signed two entries for one place in its log, or two roots for one
// size, the error is ErrDiverged.
func (c *Client) VerifyReceipts() ([]ReceiptReport, error) {
	logs := map[identity.Key]*loggedSoFar{}
	for r, err := range c.allReceipts() {
		if err != nil {
			return nil, err
		}
		log := logs[r.DeviceKey]
		if log == nil {
			pin, err := c.home.Pin(c.agent, r.Result.Device)
			log = &loggedSoFar{leaves: map[int64]events.Hash{}, roots: map[int64]events.Hash{}}
			log.report = ReceiptReport{Device: r.Result.Device, ID: r.DeviceKey.Fingerprint(), Pinned: err == nil && pin.Keys.Sign == r.DeviceKey}
			logs[r.DeviceKey] = log
		}
		if err := log.add(r); err != nil {
			return nil, err
		}
	}
	reports := make([]ReceiptReport, 0, len(logs))
	for _, log := range logs {
		reports = append(reports, log.report)
	}
	slices.SortFunc(reports, func(a, b ReceiptReport) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.ID, b.ID)) })
	return reports, nil
}

// loggedSoFar is what the receipts read so far say of one device's log.
type loggedSoFar struct {
	report ReceiptReport
	leaves map[int64]events.Hash
	roots  map[int64]events.Hash
}

func (l *loggedSoFar) add(r *Receipt) error {
	tree, err := receipt.OpenCheckpoint(r.Checkpoint, r.DeviceKey)
	if err != nil {
		return err
	}
	leaf, repeated := l.leaves[r.Index]
	if root, known := l.roots[tree.Size]; known && root != tree.Root || repeated && leaf != *r.Result.Transcript {
		return explain(ErrDiverged, "the log of %s was rolled back or forked: the receipt for %s (entry %d of %d) contradicts an earlier one",
			l.report.Device, r.Result.ID, r.Index, tree.Size)
	}
	l.leaves[r.Index], l.roots[tree.Size] = *r.Result.Transcript, tree.Root
	l.report.TreeSize = max(l.report.TreeSize, tree.Size)
	if !repeated {
		l.report.Receipts++
		l.report.Cents += r.Result.Cost
		if r.Result.Status == events.Refused {
			l.report.Refusals++
		}
	}
	return nil
}
