package receipt

import (
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/checks"
	"qalsh/events/identity"
	"qalsh/events/text"
)

const (
	maxExit   = 255
	maxSignal = 127
)

var errNotSigned = errors.New("the transcript's request is not signed by its caller")

// CheckTranscript checks all that a transcript can prove alone: that its caller
// signed this action for this device, that what the device wrote is safe to
// show, and that its status and cost are possible.
func CheckTranscript(t *events.Transcript, device identity.Key) error {
	err := checkUnsigned(t, device)
	if err == nil && !t.Request.SignedBy(t.Request.Body.Caller) {
		return errNotSigned
	}
	return err
}

// CheckInBatch is CheckTranscript for one of many, and leaves the signature to the batch.
func CheckInBatch(t *events.Transcript, device identity.Key, batch *checks.Signatures) error {
	err := checkUnsigned(t, device)
	if err == nil {
		batch.Expect(t.Request.Body.Caller, t.Request.Message(), t.Request.Signature, errNotSigned)
	}
	return err
}

func checkUnsigned(t *events.Transcript, device identity.Key) error {
	for _, version := range []int64{t.Version, t.Request.Body.Version} {
		if version != events.Version {
			return fmt.Errorf("the transcript has format version %d and this release reads %d: upgrade qalsh if a later release wrote it", version, events.Version)
		}
	}
	// Text comes first, because later errors quote it.
	for _, check := range []func(*events.Transcript) error{checkText, checkTimes, checkStatus, checkCost} {
		if err := check(t); err != nil {
			return err
		}
	}
	return checkRequest(t, device)
}

func checkRequest(t *events.Transcript, device identity.Key) error {
	header := &t.Request.Body
	if err := events.CheckID(header.ID); err != nil {
		return err
	}
	// Auth may turn a misaddressed request away for another cause before it reads the address.
	turnedAway := t.Status == events.Refused && t.Refusal.Stage == events.StageAuth
	switch {
	case header.Device != device && !turnedAway:
		return fmt.Errorf("the request was addressed to device %s, not %s", header.Device.Fingerprint(), device.Fingerprint())
	case header.Shown != events.HashOf(&t.Action):
		return errors.New("the transcript's action is not the one that its caller signed")
	}
	return nil
}

// checkText covers every string but those of the request, which are the caller's own.
func checkText(t *events.Transcript) error {
	var err error
	check := func(field string, values ...string) {
		for _, value := range values {
			if err == nil && !text.IsSanitised(value) {
				err = fmt.Errorf("the device did not sanitise the transcript's %s, so it is unsafe to show", field)
			}
		}
	}
	check("names", t.CallerName, t.DeviceName)
	check("status", string(t.Status))
	check("rules", t.Rules...)
	check("notes", t.Notes...)
	check("controls", t.Enforced...)
	check("directory", t.Cwd)
	check("stdout", t.Stdout)
	check("stderr", t.Stderr)
	if t.Approval != nil {
		check("approver", t.Approval.By)
	}
	if t.Refusal != nil {
		check("refusal", string(t.Refusal.Stage), string(t.Refusal.Code), t.Refusal.Message)
	}
	if t.File != nil {
		check("file", t.File.Path, t.File.Hash, t.File.Before)
	}
	return err
}

// checkTimes refuses what RFC 3339 cannot spell, so that every receipt that verifies can be saved.
func checkTimes(t *events.Transcript) error {
	times := []events.Time{t.Request.Body.Time, t.Received}
	if t.Approval != nil {
		times = append(times, t.Approval.At)
	}
	for _, at := range times {
		if year := at.Std().Year(); year < 0 || year > 9999 {
			return fmt.Errorf("the transcript holds a time in the year %d", year)
		}
	}
	return nil
}

func checkStatus(t *events.Transcript) error {
	var exits, refuses bool
	var leastSignal, mostSignal int64
	switch t.Status {
	case events.Exited:
		exits = true
	case events.Signalled:
		leastSignal, mostSignal = 1, maxSignal
	case events.TimedOut, events.OutputCap, events.Cancelled:
		mostSignal = maxSignal
	case events.Refused, events.Stopped:
		refuses = true
	case events.Unknown:
	default:
		return fmt.Errorf("the transcript's status %.40q is not one in which a request ends", t.Status)
	}
	var field string
	switch {
	case exits != (t.Exit != nil), exits && (*t.Exit < 0 || *t.Exit > maxExit):
		field = "exit status"
	case t.Signal < leastSignal, t.Signal > mostSignal:
		field = "signal"
	case refuses != (t.Refusal != nil):
		field = "refusal"
	case t.Duration < 0, t.Dropped < 0:
		return errors.New("the transcript's duration or count of dropped bytes is negative")
	default:
		return nil
	}
	return fmt.Errorf("the transcript's %s does not agree with its status, %s", field, t.Status)
}

// checkCost lets any request be free: only the device knows whether anything
// started, and a charge that it waives harms no caller.
func checkCost(t *events.Transcript) error {
	ceiling := min(t.Request.Body.MaxCents, events.MaxCents)
	switch {
	case min(t.Cost, t.Held, t.Price.Flat, t.Price.PerSecond, int64(t.Price.Limit)) < 0:
		return errors.New("the transcript holds a negative cost, hold or price")
	case t.Held > max(ceiling, 0):
		return fmt.Errorf("the device held %d cents, above the caller's ceiling of %d", t.Held, ceiling)
	case t.Cost == 0:
		return nil
	case t.Status == events.Refused, t.Status == events.Unknown:
		return fmt.Errorf("the device charged %d cents for a request that ended %s, which is free", t.Cost, t.Status)
	case t.Cost != t.Price.Cost(t.Duration):
		return fmt.Errorf("the device charged %d cents where its price comes to %d", t.Cost, t.Price.Cost(t.Duration))
	case t.Cost > t.Held:
		return fmt.Errorf("the device charged %d cents, above its hold of %d", t.Cost, t.Held)
	}
	return nil
}
