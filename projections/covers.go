package projections

import (
	"qalsh/events"
	"qalsh/events/codec"
)

const coversKind = "a"

func coversPrefix(anchor string) string { return coversKind + anchor + "\x00" }

// foldCover indexes an anchoring by the size of its tree. One that was undone keeps only its tree and name.
func (s *State) foldCover(e *events.Event) {
	kept := e.Cover
	if e.Kind == events.Uncovered {
		kept = &events.Cover{Tree: e.Cover.Tree, Anchoring: events.Anchoring{Name: e.Cover.Anchoring.Name}}
	}
	s.index.put(numbered(coversPrefix(e.Cover.Anchoring.Name), uint64(e.Cover.Tree.Size)), codec.Encode(kept))
}

// LastCover returns the largest tree that an anchor has taken, or nil. It has no checkpoint if it was undone.
func (s *State) LastCover(anchor string) (*events.Cover, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values, err := s.index.last(coversPrefix(anchor), 1)
	if len(values) == 0 {
		return nil, err
	}
	return codec.Decode[events.Cover](values[0])
}

// FirstCover returns an anchor's earliest standing anchoring of a leaf, or nil.
func (s *State) FirstCover(anchor string, leaf int64) (*events.Cover, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for prefix := coversPrefix(anchor); ; {
		_, value, err := s.index.first(prefix, numbered(prefix, uint64(leaf+1)))
		if value == nil {
			return nil, err
		}
		cover, err := codec.Decode[events.Cover](value)
		if err != nil || cover.Anchoring.Checkpoint != "" {
			return cover, err
		}
		leaf = cover.Tree.Size
	}
}

// AnchorNames lists the anchors that the log has any anchoring from.
func (s *State) AnchorNames() (names []string, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for from := coversKind; ; {
		_, value, err := s.index.first(coversKind, from)
		if value == nil {
			return names, err
		}
		cover, err := codec.Decode[events.Cover](value)
		if err != nil {
			return nil, err
		}
		names, from = append(names, cover.Anchoring.Name), coversKind+cover.Anchoring.Name+"\x01"
	}
}
