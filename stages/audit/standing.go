package audit

import (
	"context"

	"qalsh/events"
	"qalsh/stages/anchors"
)

// standing returns what tells a batch of rows which anchorings the log has of them.
func (l Log) standing(ctx context.Context) (mark func([]events.Row) error, err error) {
	if l.State != nil {
		return l.markFromIndex, nil
	}
	// An anchoring comes after what it covers, so a log with no index is read once beforehand.
	found, err := l.survey(ctx)
	return func(rows []events.Row) error {
		for i := range rows {
			for _, cover := range found.covers {
				if row := &rows[i]; cover.Tree.Size > row.Index {
					if row.TreeSize = found.tree.Size; row.Anchor == nil {
						row.Anchor = &events.Anchor{Index: row.Index, TreeSize: row.TreeSize, Cosigners: []string{}}
					}
					row.Anchor.Add(&cover.Anchoring)
				}
			}
		}
		return nil
	}, err
}

// markFromIndex starts afresh with each batch, since a log that is followed gains anchorings.
func (l Log) markFromIndex(rows []events.Row) error {
	recorded, err := anchors.NewRecorded(l.State)
	for i := 0; i < len(rows) && err == nil; i++ {
		err = recorded.Mark(&rows[i])
	}
	return err
}
