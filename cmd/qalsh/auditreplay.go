package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"qalsh/events"
	"qalsh/events/text"
)

// maxDraftBytes leaves room in a call for the rest of the order.
const maxDraftBytes = events.MaxCallBytes / 2

func (c *cli) replayLogs(ctx context.Context, names []string, order *events.AuditOrder, draftPath string) error {
	if draft := order.Draft; draft != nil {
		data, err := readInput(ctx, draftPath, maxDraftBytes, "it is not a policy")
		if err != nil {
			return err
		}
		draft.Text = string(data)
		if draft.Path, err = filepath.Abs(draftPath); err != nil {
			return err
		}
	}
	return c.checkLogs(ctx, names, func(log auditLog) error {
		var found *events.Replayed
		err := c.withProgress(ctx, log, order, func(reply *events.Reply) error {
			for i := range reply.Changes {
				c.printChange(log.name, &reply.Changes[i])
			}
			found = cmp.Or(reply.Replayed, found)
			return c.flush()
		})
		if err != nil || found == nil {
			return cmp.Or(err, log.unfinished())
		}
		c.printReplayed(log.name, found, order.Draft != nil)
		return nil
	})
}

func (c *cli) printChange(device string, change *events.Change) {
	outcome := fmt.Sprintf("was %s, would be %s", change.Was, change.Now)
	switch {
	case !change.ByDraft:
		outcome = fmt.Sprintf("IN DOUBT: was %s, which depended on %s", change.Was, text.Visible(change.Doubt))
	case change.Doubt != "":
		outcome += ", depending on " + text.Visible(change.Doubt)
	}
	c.report(struct {
		Device string `json:"device"`
		*events.Change
		Action *struct{} `json:"action,omitempty"` // hides the Change's, which the next field spells as a request's line does
		actionFields
	}{device, change, nil, fieldsOf(&change.Action)},
		"%s  %-8s %-8s %-24s %s:  %s", clock(change.Received), device, text.Quote(change.Caller), text.Quote(change.ID), outcome, &change.Action)
}

func (c *cli) printReplayed(device string, found *events.Replayed, drafted bool) {
	found.Compared = listOf(found.Compared)
	if c.json {
		c.printJSON(struct {
			OK     bool   `json:"ok"`
			Device string `json:"device"`
			*events.Replayed
		}{true, device, found})
		return
	}
	if len(found.Compared) == 0 {
		c.printf("%s: replayed %s; there is no live state to compare with\n", device, counted(int64(found.Frames), "frame"))
	} else {
		c.printf("%s: replayed %s, and the result equals live state: %s\n", device, counted(int64(found.Frames), "frame"), visibleList(found.Compared))
	}
	c.printf("%s: %s followed from the policy of the time (%s); %d in doubt; %d ended before the policy had a say\n",
		device, counted(found.Followed, "decision"), counted(found.Policies, "version"), found.Undecided, found.Unjudged)
	if drafted {
		c.printf("%s: the new policy would judge %s differently\n", device, counted(found.Changed, "request"))
	}
}
