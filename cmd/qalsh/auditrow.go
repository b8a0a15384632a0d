package main

import (
	"fmt"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
)

// requestFields is a result, with who asked for what.
type requestFields struct {
	*events.Result
	Time   events.Time `json:"time"`
	Caller string      `json:"caller"`
	actionFields
	Rules    []string         `json:"rules,omitempty"`
	Approval *events.Approval `json:"approval,omitempty"`
}

func fieldsOfRequest(t *events.Transcript, result *events.Result) requestFields {
	return requestFields{result, t.Received, t.CallerName, fieldsOf(&t.Action), t.Rules, t.Approval}
}

func (c *cli) printRequest(t *events.Transcript, result *events.Result, paid bool) {
	if c.json {
		c.printJSON(struct {
			requestFields
			Paid bool `json:"paid"`
		}{fieldsOfRequest(t, result), paid})
		return
	}
	// These come before the command, where nothing that a caller writes can imitate them.
	var marks []string
	if !paid {
		marks = append(marks, "UNPAID")
	}
	if t.Refusal != nil {
		marks = append(marks, text.Quote(string(t.Refusal.Code)))
	}
	if t.Approval != nil {
		marks = append(marks, "approved by "+text.Quote(t.Approval.By))
	}
	if result.Anchor != nil && result.Anchor.State != events.Logged {
		marks = append(marks, text.Quote(string(result.Anchor.State)))
	}
	status := statusText(t.Status, t.Exit)
	if len(marks) > 0 {
		status += " (" + strings.Join(marks, ", ") + ")"
	}
	c.printf("%s  %-8s %-8s %-24s %5s  %-10s  %s\n",
		clock(t.Received), text.Quote(t.DeviceName), text.Quote(t.CallerName), text.Quote(result.ID), cents(t.Cost), status, &t.Action)
}

// printEvent adds, if timed, how long after its request's arrival the event came.
func (c *cli) printEvent(name string, row *events.EventRow, timed bool) {
	if c.json {
		c.printJSON(struct {
			Device string `json:"device"`
			*events.EventRow
		}{name, row})
		return
	}
	cell := func(word string) string {
		if word == "" {
			return "-"
		}
		return text.Quote(word)
	}
	when := clock(row.At)
	if timed {
		when += fmt.Sprintf(" %+12.3f ms", float64(row.Elapsed)/1000)
	}
	line := fmt.Sprintf("%s  %-8s %-8s %-24s %-9s %-13s %s",
		when, name, cell(row.Caller), cell(row.ID), cell(string(row.Stage)), cell(string(row.Kind)), text.Visible(row.Detail))
	c.printf("%s\n", strings.TrimRight(line, " "))
}
