package mcp

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

// reply is a tool's result. Its JSON is the structured form, and describe gives the same as text.
type reply struct {
	// These two hide the Result's own, so that a failure can have them as well.
	ID     string `json:"req_id,omitempty"`
	Device string `json:"device,omitempty"`
	*events.Result
	// Error is why there is no result.
	Error string `json:"error,omitempty"`

	Shell string `json:"shell_id,omitempty"`
	JobID string `json:"job_id,omitempty"`
	// Content is a file's numbered lines, which Stdout then does not repeat.
	Content string `json:"content,omitempty"`
	Hash    string `json:"hash,omitempty"`
	Next    *int64 `json:"next_offset,omitempty"`

	Hosts    []client.Host `json:"hosts,omitzero"`
	MaxCents *int64        `json:"max_cents,omitempty"`
	Jobs     []listedJob   `json:"jobs,omitzero"`
	Ended    []*reply      `json:"ended_jobs,omitempty"`

	isError bool
}

// listedJob leaves out the job's shell, which may be another chat's.
type listedJob struct {
	ID       string        `json:"job_id"`
	Status   events.Status `json:"status"`
	Exit     *int64        `json:"exit"`
	Command  string        `json:"command"`
	Received events.Time   `json:"received"`
}

func failure(err error) *reply {
	r := &reply{Error: text.Sanitise(err.Error()), isError: true}
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		r.Result = &events.Result{Outcome: events.Outcome{Status: events.Refused, Refusal: refused.Refusal}}
	} else if lost, ok := errors.AsType[*client.Error](err); ok && lost.MayHaveRun {
		// The error's own advice is to send its id again, which as a request_id would name another request.
		return unknown(fmt.Errorf("%w; it may have run, so ask ssh_job to wait for job_id %s before you send it again", lost.Err, lost.ID))
	}
	return r
}

// unknown is a failure after which a request may have run.
func unknown(err error) *reply {
	return &reply{Error: text.Sanitise(err.Error()), isError: true, Result: &events.Result{Outcome: events.Outcome{Status: events.Unknown}}}
}

func replyOf(given *events.Result, err error) *reply {
	if err != nil {
		return failure(err)
	}
	result := *given
	result.Enforced = nil // the receipt has them, and a model has no use for them
	r := &reply{ID: result.ID, Device: result.Device, Result: &result}
	r.isError = result.Status == events.Refused || result.Status == events.Stopped || result.Status == events.Unknown
	if underWay(result.Status) {
		r.JobID = result.ID
		r.note("it has not ended: do not send it again, and use ssh_job to wait for it, read its output or cancel it")
	}
	if file := result.File; file != nil {
		r.Hash = file.Hash
		if file.Next > 0 {
			r.Next = &file.Next
		}
		if isRead := file.Hash != "" && file.Count > 0; isRead {
			r.Content, result.Stdout = numbered(result.Stdout, file.First), ""
		}
	}
	return r
}

func (r *reply) note(note string) {
	if r.Result != nil {
		r.Notes = append(slices.Clip(r.Notes), note)
	}
}

func numbered(lines string, first int64) string {
	out := make([]byte, 0, len(lines)+len(lines)/4)
	for line := range strings.Lines(lines) {
		out = append(append(strconv.AppendInt(out, first, 10), '\t'), line...)
		first++
	}
	return string(out)
}

func (r *reply) result() *sdk.CallToolResult {
	var p page
	p.describe(r)
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: strings.TrimSuffix(p.String(), "\n")}}, StructuredContent: r, IsError: r.isError}
}
