package client

import (
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/text"
)

// Causes of refusal that only a client gives.
const (
	// CodeHost means that the agent's settings leave the device out.
	CodeHost events.Code = "host_not_allowed"
	// CodeDeclined means that Request.Confirm said no.
	CodeDeclined events.Code = "declined"
)

// Errors to test for with errors.Is. identity.ErrNotPinned is another.
var (
	// ErrKeyChanged means that a device's keys are not the pinned ones.
	ErrKeyChanged = errors.New("the device's key differs from its pin")
	// ErrUnreachable means that a device is down, or the link to it broke or went silent.
	ErrUnreachable = errors.New("the device is unreachable")
	// ErrOffline means that a device is not connected to its hub. Such an error also matches ErrUnreachable.
	ErrOffline = errors.New("the device is offline")
	// ErrReplaced means that a request with a chosen id was held back once, since the owner has just replaced its device.
	ErrReplaced = errors.New("the device has been replaced")
	// ErrNotAdmitted means that a device knows neither the agent nor the invite.
	ErrNotAdmitted = errors.New("the device does not admit this agent")
	// ErrUntrusted means that a device's answer failed verification.
	ErrUntrusted = errors.New("the device's answer cannot be trusted")
	// ErrDiverged means that a device's log was rolled back or forked.
	ErrDiverged = errors.New("the device's log was rolled back or forked")
	// ErrNotFound means that there is no such request, receipt, agent or account.
	ErrNotFound = errors.New("not found")
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("the client is closed")
	// ErrNoAgent means that a home has no agent at all.
	ErrNoAgent = errors.New("there is no agent")
	// ErrNoPrimary means that no device was named and none is the primary.
	ErrNoPrimary = errors.New("there is no primary device")
)

// Error is a request that has no result. Its message says whether it may have run.
type Error struct {
	Device string
	// ID is what to retry with: a device runs one id at most once.
	ID         string
	MayHaveRun bool
	Err        error

	isCopy bool
}

func (e *Error) Error() string {
	switch {
	case errors.Is(e.Err, ErrNotCosigned):
		return e.Err.Error()
	case !e.MayHaveRun:
		return fmt.Sprintf("%v; nothing ran", e.Err)
	case e.isCopy:
		return fmt.Sprintf("%v; the copy (request %s) may have run, and cannot be resumed: copy the file again", e.Err, e.ID)
	case errors.Is(e.Err, ErrUntrusted), errors.Is(e.Err, ErrDiverged):
		return fmt.Sprintf("%v; request %s may have run", e.Err, e.ID)
	}
	return fmt.Sprintf("%v; the request may have run: send it again with id %s to get its result without running it twice", e.Err, e.ID)
}

func (e *Error) Unwrap() error { return e.Err }

// RefusedError is a refusal of a call that has no Result to put it in, such as a quote.
type RefusedError struct{ *events.Refusal }

func (e *RefusedError) Error() string { return e.String() }

func refuse(stage events.Stage, code events.Code, format string, args ...any) error {
	return &RefusedError{events.Refuse(stage, code, format, args...)}
}

// explained is an error of a known kind whose message is its own.
type explained struct {
	kind, detail error
}

func (e *explained) Error() string   { return e.detail.Error() }
func (e *explained) Unwrap() []error { return []error{e.kind, e.detail} }

func explain(kind error, format string, args ...any) error {
	return &explained{kind: kind, detail: fmt.Errorf(format, args...)}
}

// maxForeignBytes bounds a message that a device or a plugin wrote.
const maxForeignBytes = 4096

// foreign makes such a message safe to show.
func foreign(message string) string { return text.Clip(text.SanitiseFile(message), maxForeignBytes) }

func (l *link) untrusted(format string, args ...any) error {
	return explain(ErrUntrusted, "the answer from %s cannot be trusted, and is not shown: %s", l.pin.Device, foreign(fmt.Sprintf(format, args...)))
}

func (l *link) diverged(evidence string) error {
	return explain(ErrDiverged, "THE LOG OF %s WAS ROLLED BACK OR FORKED: it does not extend what this agent has seen (%s). "+
		"Keep your receipts and ask its owner why. If it was restored from a backup, pair again with a new invite and `qalsh accept --replace`",
		l.pin.Device, foreign(evidence))
}

func (l *link) faulted(fault *events.Fault) error {
	fault.Message = foreign(fault.Message)
	switch fault.Kind {
	case events.FaultDiverged:
		return l.diverged(fault.Message)
	case events.FaultNotFound:
		return explain(ErrNotFound, "%s: %w", l.pin.Device, fault)
	default:
		return fmt.Errorf("%s: %w", l.pin.Device, fault)
	}
}

func isFault(err error, kind events.FaultKind) bool {
	fault, ok := errors.AsType[*events.Fault](err)
	return ok && fault.Kind == kind
}
