package events

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"qalsh/events/text"
)

// AuditOrder reads the log. With none of the first six set, it is answered by batches of Rows.
type AuditOrder struct {
	Events bool `json:"events,omitempty"` // batches of Events
	Totals bool `json:"totals,omitempty"` // batches of Totals
	Verify bool `json:"verify,omitempty"` // Progress, then a Report
	Export bool `json:"export,omitempty"` // Progress and batches of Exported
	Replay bool `json:"replay,omitempty"` // Progress and batches of Changes, then a Replayed
	// Find is trees that callers were shown. If the log never had one, the first such comes back as Absent.
	Find []Tree `json:"find,omitempty"`

	Follow bool   `json:"follow,omitempty"`
	Filter Filter `json:"filter,omitzero"`
	// Draft is a policy by which a replay also judges each request.
	Draft *PolicyChange `json:"draft,omitempty"`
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

// Progress says how many of a log's frames have been read.
type Progress struct {
	Done  uint64 `json:"done"`
	Total uint64 `json:"total"`
}

// Total sums the requests that one caller made of one command.
type Total struct {
	Caller   string `json:"caller"`
	Command  string `json:"command"`
	Requests int64  `json:"requests"`
	Refusals int64  `json:"refusals"`
	// Failures ran, and did not exit 0.
	Failures int64  `json:"failures"`
	Cents    int64  `json:"cost_cents"`
	Unpaid   int64  `json:"unpaid_cents"`
	Duration Millis `json:"duration_ms"`
}

// Recheck is what became of asking an anchor again about its latest anchoring.
type Recheck struct {
	Name    string `json:"name"`
	Entries int64  `json:"entries"` // how many it covers
	Checked bool   `json:"checked"`
	Reason  string `json:"reason,omitempty"` // why it is not
}

// ExportLine is one step through a device's tree, from its first leaf. Exactly one field is set.
type ExportLine struct {
	Transcript *Transcript `json:"transcript,omitempty"` // the next leaf
	Withheld   *Tree       `json:"withheld,omitempty"`   // the next leaves, as one complete subtree
	Anchor     *Anchoring  `json:"anchor,omitempty"`     // of the leaves so far
	Checkpoint string      `json:"checkpoint,omitempty"` // of the leaves so far, which are all
}

// Judgement is what a policy makes of a request.
type Judgement struct {
	Refused Code  `json:"refused,omitempty"`
	Price   Price `json:"price,omitzero"`
	Manual  bool  `json:"needs_approval,omitempty"`
}

func (j Judgement) String() string {
	if j.Refused != "" {
		return "refused (" + text.Quote(string(j.Refused)) + ")"
	}
	terms := fmt.Sprintf("admitted at %d¢", j.Price.Flat)
	if j.Price.PerSecond != 0 {
		terms += fmt.Sprintf(" + %d¢/s (%d¢ at most)", j.Price.PerSecond, j.Price.Quoted())
	}
	if j.Manual {
		terms += " with approval"
	}
	return terms
}

// Change is a past request that is judged otherwise than it was.
type Change struct {
	ID       string    `json:"req_id"`
	Caller   string    `json:"caller"`
	Received Time      `json:"time"`
	Action   Action    `json:"action"` // the shown form, without a file's content
	Was      Judgement `json:"was"`
	Now      Judgement `json:"now"`
	// ByDraft says that Now is the draft's. Otherwise it is that of the request's own policy, and Doubt is set.
	ByDraft bool `json:"by_draft"`
	// Doubt is what Now depends on that the log does not hold.
	Doubt string `json:"doubt,omitempty"`
}

// Replayed is what a replay of a whole log found in order.
type Replayed struct {
	Frames   uint64 `json:"frames"`
	Policies int64  `json:"policies"`
	// Compared names the projections that equal the live ones. It is empty where there is no device.
	Compared []string `json:"projections_equal"`
	// Each ended request is counted in one of the next three.
	Followed  int64 `json:"decisions_followed"`
	Undecided int64 `json:"decisions_in_doubt"`
	Unjudged  int64 `json:"not_for_the_policy"`
	Changed   int64 `json:"changed_by_draft"`
}
