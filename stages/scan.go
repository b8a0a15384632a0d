package stages

import "qalsh/events"

// scan checks the request's form: its sizes, an argv's characters, a line's grammar.
func (p *Pipeline) scan(r *request) *events.Refusal {
	script, refusal := r.version.Policy.Scan(r.Action())
	if refusal != nil {
		return refusal
	}
	r.script = script
	r.note(events.Event{Kind: events.Scanned})
	return nil
}
