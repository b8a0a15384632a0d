package anchors

import (
	"slices"

	"qalsh/events"
	"qalsh/projections"
)

// Recorded tells an audit's rows which anchorings the log has of them, from any anchor that
// the device has ever had. Rows must come in the order of the tree, so that most need no look-up.
type Recorded struct {
	state *projections.State
	// covers has each anchor's anchoring of the latest row, until that anchor has no more.
	covers []*events.Cover
}

// NewRecorded starts before the first row.
func NewRecorded(state *projections.State) (*Recorded, error) {
	names, err := state.AnchorNames()
	r := &Recorded{state: state}
	for _, name := range names {
		r.covers = append(r.covers, &events.Cover{Anchoring: events.Anchoring{Name: name}})
	}
	return r, err
}

// Mark sets the row's Anchor, if anything covers it.
func (r *Recorded) Mark(row *events.Row) (err error) {
	for i, cover := range r.covers {
		if cover.Tree.Size <= row.Index && err == nil {
			r.covers[i], err = r.state.FirstCover(cover.Anchoring.Name, row.Index)
		}
	}
	if r.covers = slices.DeleteFunc(r.covers, func(cover *events.Cover) bool { return cover == nil }); len(r.covers) == 0 {
		return err
	}
	row.Anchor = &events.Anchor{Index: row.Index, TreeSize: row.TreeSize, Cosigners: []string{}}
	for _, cover := range r.covers {
		row.Anchor.Add(&cover.Anchoring)
	}
	return err
}
