package stages

import (
	"fmt"

	"qalsh/events"
)

func fault(kind events.FaultKind, format string, args ...any) *events.Fault {
	return &events.Fault{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func cannotRecord(kind events.FaultKind, cause error) *events.Fault {
	return fault(kind, "the device cannot write its log, and does nothing that it cannot record: %v", cause)
}

var (
	faultStopping = fault(events.FaultRetry, "the device's daemon is stopping")
	faultTooMany  = fault(events.FaultRetry, "too many calls from this agent; slow down")
	faultDiverged = fault(events.FaultDiverged, "the device's log does not extend the checkpoint that this agent last saw")
)
