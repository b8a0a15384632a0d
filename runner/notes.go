package runner

import (
	"bytes"
	"strings"

	"qalsh/events/text"
	"qalsh/runner/proctree"
)

const (
	unstoppableNote = "the command could not be stopped: it runs as another user, or is stuck in the kernel"
	sudoNote        = "sudo cannot work in this sandbox; it needs the policy's run_as to name a user who has it, and sandbox: auto"
	// sudoComplaint begins what sudo says when it fails, however deep in a script it was.
	sudoComplaint = "sudo: "
	// maxNamed bounds the programs that a note names.
	maxNamed = 8
)

// LeftoverNotes tells a caller what its command left running.
func LeftoverNotes(left proctree.Leftovers) (notes []string) {
	if len(left.Stopped) > 0 {
		notes = append(notes, "stopped what the command left running ("+nameSome(left.Stopped)+"); use an async job for anything that must go on")
	}
	if len(left.Surviving) > 0 {
		notes = append(notes, "could not stop "+nameSome(left.Surviving)+", which runs as another user or is stuck in the kernel")
	}
	return notes
}

func nameSome(programs []string) string {
	var names []string
	for _, program := range programs[:min(len(programs), maxNamed)] {
		names = append(names, text.Quote(program))
	}
	if len(programs) > maxNamed {
		names = append(names, "and more")
	}
	return strings.Join(names, ", ")
}

// sudoWatch looks through standard error for sudo's complaint, which comes in several writes.
type sudoWatch struct {
	recent     []byte
	complained bool
}

func (w *sudoWatch) scan(output []byte) {
	seen := append(w.recent, output...)
	w.complained = w.complained || bytes.Contains(seen, []byte(sudoComplaint))
	w.recent = append(seen[:0], seen[max(0, len(seen)-len(sudoComplaint)):]...)
}
