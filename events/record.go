package events

// Record is events that are committed together or not at all: those of one
// request, or, with no Ref, of the device.
type Record struct {
	Ref Ref `json:"ref"`
	// Stray marks the refusal of an id that belongs to an earlier request.
	Stray  bool    `json:"stray,omitempty"`
	Events []Event `json:"events"`
}

// Leaves returns the transcript hashes that the record adds to the tree.
func (r *Record) Leaves() []Hash {
	var leaves []Hash
	for i := range r.Events {
		if leaf := r.Events[i].Leaf; leaf != nil {
			leaves = append(leaves, leaf.Hash)
		}
	}
	return leaves
}

// eventOverhead is about what an event's fixed fields take in a frame.
const eventOverhead = 200

// Weight estimates the bytes that the record adds to the log, without encoding it.
func (r *Record) Weight() int {
	weight := eventOverhead * len(r.Events)
	for i := range r.Events {
		switch e := &r.Events[i]; {
		case e.Arrival != nil:
			weight += e.Arrival.Request.Action.Weight() + e.Arrival.Shown.Weight()
		case e.Output != nil:
			weight += len(e.Output.Stdout) + len(e.Output.Stderr)
		case e.Parking != nil:
			weight += totalLength(e.Parking.Shell.Env) + len(e.Parking.Shell.Dir) + len(e.Parking.Shell.Previous)
		case e.Ruling != nil:
			weight += totalLength(e.Ruling.Rules) + len(e.Ruling.Dir)
		case e.Outcome != nil:
			weight += e.Outcome.weight()
		case e.Policy != nil:
			weight += len(e.Policy.Text)
		default:
			weight += totalLength(e.Argv)
		}
	}
	return weight
}

// Weight is the length of all the text in an action.
func (a *Action) Weight() int {
	if a == nil {
		return 0
	}
	weight := totalLength(a.Argv) + len(a.Line) + len(a.Chat) + len(a.Stdin)
	if op := a.File; op != nil {
		weight += totalLength([]string{string(op.Verb), op.Path, op.Content, op.OldText, op.NewText, op.Hash, op.Name})
	}
	return weight
}

func (o *Outcome) weight() int {
	weight := totalLength(o.Notes) + len(o.Cwd)
	if o.Refusal != nil {
		weight += len(o.Refusal.Message)
	}
	if o.File != nil {
		weight += len(o.File.Path)
	}
	return weight
}

func totalLength(words []string) int {
	total := len(words)
	for _, word := range words {
		total += len(word)
	}
	return total
}

// Position is a place in a journal: a frame's sequence number and its hash.
type Position struct {
	Seq  uint64 `json:"seq"`
	Hash Hash   `json:"hash"`
}

// Commit is the records that became durable together. It is one frame, or
// several where a record is too large for one.
type Commit struct {
	First   uint64   // the sequence number of its first frame, by which it can be read again
	Last    Position // its last frame
	Records []Record
}
