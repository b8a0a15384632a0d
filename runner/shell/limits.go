package shell

import "qalsh/events"

// What all the expansions of one line may use together.
const (
	// MaxExpandedBytes bounds the words, values and here-documents after expansion.
	MaxExpandedBytes = 2 << 20
	// MaxFields bounds the words after expansion, and the paths that globs pass through.
	MaxFields = 1 << 15
	// MaxDirectoryReads bounds the folders that globs read or resolve.
	MaxDirectoryReads = 1 << 12
	// MaxMatchSteps bounds the work of globs: a pattern's length times a name's, summed.
	MaxMatchSteps = 1 << 26
)

// What a shell may hold, beyond the variables that it started with.
const (
	// MaxStateBytes bounds the names and values together.
	MaxStateBytes = 128 << 10
	// MaxVariables bounds their number.
	MaxVariables = 1 << 10
)

// budget is what is left of one limit.
type budget struct {
	left, limit int
	unit        string
}

func newBudget(limit int, unit string) budget { return budget{limit, limit, unit} }

// spend takes n from the budget, or refuses the word that needs it.
func (b *budget) spend(n int, written string) *events.Refusal {
	if b.left -= n; b.left >= 0 {
		return nil
	}
	return events.Refuse(events.StageRun, events.CodeExpansion,
		"expanding %s takes the line past its limit of %d %s: use a narrower glob or shorter values, or send several lines", show(written), b.limit, b.unit)
}
