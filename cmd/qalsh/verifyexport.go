package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/events/text"
	"qalsh/stages/anchors/endpoint"
)

// verify tells a receipt, which is read whole, from an export, which is checked as it is read.
func (c *cli) verify(ctx context.Context, path string, given []string) error {
	for _, address := range c.chainURLs {
		if err := endpoint.URL(address).Check(); err != nil {
			return fmt.Errorf("--chain: %w", err)
		}
	}
	finish, err := useInput(ctx, path, func(source io.Reader, name string) (func() error, error) {
		file := bufio.NewReader(source)
		if head, _ := file.Peek(receipt.ExportHeadBytes); !receipt.IsExport(head) { // an error comes again with the next read
			data, err := readUpTo(file, name, receipt.MaxFileBytes, "it is not a receipt")
			return func() error { return c.verifyReceipt(ctx, data, given) }, err
		}
		found, err := receipt.VerifyExport(file)
		return func() error {
			if err != nil {
				return c.checkFailed(exitCheckFailed, fmt.Errorf("the export does not verify: %w", err))
			}
			return c.judgeExport(ctx, found, given)
		}, nil
	})
	if err != nil {
		return err
	}
	return finish()
}

func isKey(key identity.Key, given string) bool {
	return given == key.String() || given == key.Fingerprint()
}

// givenFor picks the --key that names a key, or else one that does not. It is "" if there are none.
func givenFor(key identity.Key, given []string) string {
	return optional(given, max(0, slices.IndexFunc(given, func(one string) bool { return isKey(key, one) })))
}

// exportVerdict is what `verify` can say of one device in an export.
type exportVerdict struct {
	OK bool `json:"ok"`
	receipt.Exported
	DeviceID string          `json:"device_id"`
	Trust    trust           `json:"key_trust"`
	Verdicts []anchorVerdict `json:"anchors"`
}

// judgeExport prints nothing of an export unless all its keys and anchors pass.
func (c *cli) judgeExport(ctx context.Context, found []receipt.Exported, given []string) error {
	verdicts := make([]exportVerdict, len(found))
	for i, exported := range found {
		why, err := trustIn(exported.Key, exported.Device, givenFor(exported.Key, given))
		if errors.Is(err, client.ErrKeyChanged) {
			return c.checkFailed(exitKeyChanged, err)
		}
		if err != nil {
			return err
		}
		var anchor events.Anchor
		for j := range exported.Anchors {
			anchor.Add(&exported.Anchors[j])
		}
		anchors, err := c.judgeAnchors(ctx, &events.Receipt{Anchors: exported.Anchors}, exported.Key, &anchor)
		if err != nil {
			return c.checkFailed(exitCheckFailed, fmt.Errorf("the entry that ends the period, for device %s: %w", exported.Key.Fingerprint(), err))
		}
		verdicts[i] = exportVerdict{true, exported, exported.Key.Fingerprint(), why, listOf(anchors)}
	}
	for _, one := range given {
		if !slices.ContainsFunc(found, func(e receipt.Exported) bool { return isKey(e.Key, one) }) {
			return c.checkFailed(exitCheckFailed, fmt.Errorf("the export has nothing of the device with --key %s", one))
		}
	}
	for i := range verdicts {
		if c.json {
			c.printJSON(&verdicts[i])
			continue
		}
		if i > 0 {
			c.printf("\n")
		}
		c.printTable(verdicts[i].rows())
	}
	return nil
}

func (v *exportVerdict) rows() [][]string {
	from, to := "the start of the log", "the checkpoint"
	if v.Since != 0 {
		from = clock(v.Since)
	}
	if v.Closed {
		to = clock(v.Until)
	} else if v.Until != 0 {
		to = clock(v.Until) + ", or the checkpoint if that was earlier"
	}
	state := events.Logged
	if len(v.Verdicts) > 0 {
		state = events.AnchorDone
	}
	entries := "no entries"
	if v.End > 0 {
		entries = fmt.Sprintf("entries %d to %d of %d with none missing", v.First, v.End-1, v.TreeSize)
	}
	if v.Late > 0 {
		entries += fmt.Sprintf(", and %d that ended later", v.Late)
	}
	return append([][]string{
		{"export", fmt.Sprintf("%s verified (%d refused), %s in all, and %d from outside the period", counted(v.Requests, "request"), v.Refusals, cents(v.Cents), v.Outside)},
		{"signed by", fmt.Sprintf("%s, id %s", text.Quote(cmp.Or(v.Device, "unnamed")), v.DeviceID)},
		{"key", v.Trust.explain()},
		{"period", "from " + from + " to " + to},
		{"log", entries + ", " + stateText(state, v.Verdicts)},
	}, anchorRows(v.Verdicts, nil)...)
}
