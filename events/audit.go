package events

import (
	"path"
	"slices"
	"strings"
)

// AuditOrder reads the log. With none of the first five set, it is answered by batches of Rows.
type AuditOrder struct {
	Events bool `json:"events,omitempty"` // batches of Events
	Totals bool `json:"totals,omitempty"` // batches of Totals
	Verify bool `json:"verify,omitempty"` // Progress, then a Report
	Export bool `json:"export,omitempty"` // Progress and Exported, the last of which has the Seal
	Replay bool `json:"replay,omitempty"` // Progress and batches of Changes, then a Replayed

	Follow bool   `json:"follow,omitempty"`
	Filter Filter `json:"filter,omitzero"`
	// Draft is a policy by which a replay also judges each request.
	Draft *PolicyChange `json:"draft,omitempty"`
	// Seen are trees that callers were shown. A verification finds each in the log.
	Seen []Tree `json:"seen,omitempty"`
}

// Period is the times from Since up to, and not including, Until. Zero leaves that end open.
type Period struct {
	Since Time `json:"since,omitzero"`
	Until Time `json:"until,omitzero"`
}

// Holds reports whether a time is in the period.
func (p Period) Holds(at Time) bool {
	return (p.Since == 0 || at >= p.Since) && (p.Until == 0 || at < p.Until)
}

// Filter picks requests. Each field that is set must match, and a list matches by any of its items.
type Filter struct {
	Period            // of a request's arrival
	ID       string   `json:"req_id,omitempty"`
	Callers  []string `json:"callers,omitempty"`
	Statuses []Status `json:"statuses,omitempty"`
	Programs []string `json:"programs,omitempty"`
	Unpaid   bool     `json:"unpaid,omitempty"`
}

// NamesProgram reports whether the filter names a program, by its whole word or by the last part of its path.
func (f *Filter) NamesProgram(program string) bool {
	return slices.Contains(f.Programs, program) || strings.Contains(program, "/") && slices.Contains(f.Programs, path.Base(program))
}
