package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"qalsh/bus/client"
	"qalsh/events"
)

// showSpread prints the end of a fan-out, and gives its exit status.
func (c *cli) showSpread(spread *client.Spread) error {
	if c.json {
		for i := range spread.Answers {
			c.printAnswer(&spread.Answers[i])
		}
	} else {
		for _, group := range spread.Groups() {
			c.printGroup(group)
		}
	}
	c.sayRemarks(spread)
	c.say("%s", spreadSummary(spread))
	if err := c.flush(); err != nil {
		return fmt.Errorf("request %s has ended, but its results could not be written: %w", spread.ID, err)
	}
	status := 0
	for _, answer := range spread.Answers {
		switch {
		case answer.Result != nil:
			status = max(status, answer.Result.ExitStatus())
		case errors.Is(answer.Err, client.ErrKeyChanged):
			return exitStatus(exitKeyChanged)
		case !answer.Skipped() || spread.Failed == 0:
			status = exitFailure
		}
	}
	return exitWith(status)
}

// stateOf names what became of a device that has no result.
func stateOf(answer *client.Answer) string {
	switch {
	case answer.Skipped():
		return "SKIPPED"
	case answer.Offline():
		return "OFFLINE"
	case answer.Err.MayHaveRun:
		return string(events.Unknown)
	}
	return "FAILED"
}

func (c *cli) printAnswer(answer *client.Answer) {
	if answer.Result != nil {
		c.printJSON(answer.Result)
		return
	}
	c.printJSON(struct {
		ID         string `json:"req_id"`
		Device     string `json:"device"`
		Status     string `json:"status"`
		Exit       *int64 `json:"exit"`
		Error      string `json:"error"`
		MayHaveRun bool   `json:"may_have_run"`
	}{ID: answer.Err.ID, Device: answer.Device, Status: stateOf(answer), Error: answer.Err.Error(), MayHaveRun: answer.Err.MayHaveRun})
}

// printGroup puts all that a device wrote behind a margin, so that none of it can pass for a heading.
// On a terminal a long line could wrap to the left edge, so a heading is bold there, which output cannot be.
func (c *cli) printGroup(group client.Group) {
	result := group.Result
	heading := fmt.Sprintf("== %s (%s): %s", strings.Join(group.Devices, ","), counted(int64(len(group.Devices)), "device"), statusText(result.Status, result.Exit))
	if isTerminal(os.Stdout) {
		heading = "\x1b[1m" + heading + "\x1b[0m"
	}
	c.printf("%s\n", heading)
	behind := func(margin, lines string) {
		for line := range strings.Lines(lines) {
			c.printf("%s%s\n", margin, strings.TrimSuffix(line, "\n"))
		}
	}
	behind("  | ", result.Stdout)
	behind("  ! ", result.Stderr)
	if result.Refusal != nil {
		behind("  ? ", result.Refusal.String())
	}
}

// sayRemarks says each note or failure once, after the devices that it is true of.
func (c *cli) sayRemarks(spread *client.Spread) {
	var remarks []string
	devices := map[string][]string{}
	remark := func(device, about string) {
		if devices[about] == nil {
			remarks = append(remarks, about)
		}
		devices[about] = append(devices[about], device)
	}
	for _, answer := range spread.Answers {
		result := answer.Result
		switch {
		case result == nil && errors.Is(answer.Err, client.ErrOffline) && answer.Offline():
			remark(answer.Device, "OFFLINE; nothing ran")
		case result == nil:
			remark(answer.Device, stateOf(&answer)+": "+answer.Err.Error())
		default:
			notes := slices.Clone(result.Notes)
			if answer.Failed() {
				notes = append(notes, "failed: "+statusText(result.Status, result.Exit))
			}
			if result.Redacted {
				notes = append(notes, "redacted")
			}
			if result.Dropped > 0 {
				notes = append(notes, "some output was dropped")
			}
			for _, note := range notes {
				remark(answer.Device, note)
			}
		}
	}
	for _, about := range remarks {
		c.say("%s: %s", strings.Join(devices[about], ","), about)
	}
}

func spreadSummary(spread *client.Spread) string {
	var receipts, replayed int
	for _, answer := range spread.Answers {
		if result := answer.Result; result != nil && result.Transcript != nil {
			if receipts++; result.Replayed {
				replayed++
			}
		}
	}
	line := fmt.Sprintf("%s: %d ok", counted(int64(spread.Devices), "device"), spread.Ended-spread.Failed-spread.Skipped)
	more := func(count int, what string) {
		if count > 0 {
			line += fmt.Sprintf(", %d %s", count, what)
		}
	}
	more(spread.Failed-spread.Offline, "failed")
	more(spread.Offline, "offline")
	more(spread.Skipped, "skipped")
	line += fmt.Sprintf("; cost %s; %s verified", cents(spread.Cents), counted(int64(receipts), "receipt"))
	more(replayed, "replayed")
	return line + "; request " + spread.ID
}
