package stages

import "qalsh/events"

// codeLost ends a request as UNKNOWN although this log never saw it start. No transcript holds it.
const codeLost events.Code = "lost"

// lostToRestore is for a request whose run may have been in the part of the log that a restore lacks.
var lostToRestore = events.Refuse(events.StageAuth, codeLost, "the device's log was restored from an older copy after this request was made")

// predatesRestore reports whether the device may have had the request before its log was last restored.
func (p *Pipeline) predatesRestore(header *events.Header) bool {
	restored := p.State.Restored()
	return restored != 0 && header.Time < restored && header.Device == p.Self.SignKey()
}
