package client

import (
	"errors"
	"slices"

	"qalsh/events"
)

// Skipped reports whether the fan-out stopped before it came to this device.
func (a *Answer) Skipped() bool { return a.Err != nil && errors.Is(a.Err, ErrSkipped) }

// Offline reports whether the device could not be reached, so that nothing ran there.
func (a *Answer) Offline() bool {
	return a.Err != nil && !a.Err.MayHaveRun && errors.Is(a.Err, ErrUnreachable)
}

// Group is the devices whose requests ended alike: in status, exit, refusal and output.
type Group struct {
	Devices []string
	// Result is the first device's.
	Result *events.Result
}

// Groups sorts the results into groups, the largest first. A device with no result is in none.
func (s *Spread) Groups() []Group {
	type likeness struct {
		status                  events.Status
		exit                    int
		refusal, stdout, stderr string
	}
	var groups []Group
	places := map[likeness]int{}
	for _, answer := range s.Answers {
		result := answer.Result
		if result == nil {
			continue
		}
		key := likeness{status: result.Status, exit: result.ExitStatus(), stdout: result.Stdout, stderr: result.Stderr}
		if result.Refusal != nil {
			key.refusal = result.Refusal.String()
		}
		place, known := places[key]
		if !known {
			place, places[key], groups = len(groups), len(groups), append(groups, Group{Result: result})
		}
		groups[place].Devices = append(groups[place].Devices, answer.Device)
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return len(b.Devices) - len(a.Devices) })
	return groups
}
